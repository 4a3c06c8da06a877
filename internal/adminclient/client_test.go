package adminclient_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"fleetidentity/broker/brokertest"
	"fleetidentity/internal/adminclient"
	"fleetidentity/internal/protocol"
	"fleetidentity/simtest/must"
)

func connect(t *testing.T, b *brokertest.Broker, creds string) *adminclient.Client {
	t.Helper()
	c := must.Get(adminclient.New(b.AdminURL, creds))
	t.Cleanup(c.Close)
	return c
}

func start(t *testing.T, opts brokertest.Options) (*brokertest.Broker, *adminclient.Client) {
	t.Parallel()
	b := brokertest.Start(t, opts)
	return b, connect(t, b, b.CredsDir)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func discard([]adminclient.Record) error { return nil }

// credential has the broker sign a new one, and returns its folder.
func credential(t *testing.T, b *brokertest.Broker, c *adminclient.Client, req protocol.CertificateRequest) string {
	t.Helper()
	key, csr, err := adminclient.NewKey()
	check(t, err)
	req.CSR = csr
	cert := must.Get(c.AddAdmin(t.Context(), req))
	ca := must.Get(os.ReadFile(filepath.Join(b.CredsDir, protocol.CredsCA)))
	dir := t.TempDir()
	for name, data := range map[string][]byte{protocol.CredsCA: ca, protocol.CredsKey: key, protocol.CredsCert: []byte(cert.PEM)} {
		check(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	return dir
}

func TestManagerActsForAHuman(t *testing.T) {
	b, admin := start(t, brokertest.Options{})
	manager := connect(t, b, credential(t, b, admin, protocol.CertificateRequest{Name: "manager", Role: protocol.RoleManager}))
	request := must.Get(b.NewHost().Request())
	const human = "Zoë O'Neil+1"
	host, err := manager.As(human).Approve(t.Context(), request.EnrolID, protocol.Approval{Words: request.Fingerprint})
	if check(t, err); !strings.Contains(host.Approver, human) {
		t.Errorf("approved by %q", host.Approver)
	}
}

func TestAURLWithAPathIsRefused(t *testing.T) {
	if _, err := adminclient.New("https://broker.example.org:8444/enrol", ""); err == nil || !strings.Contains(err.Error(), "https://HOST:PORT") {
		t.Errorf("got %v", err)
	}
}

func TestANameStaysOnePathSegment(t *testing.T) {
	b, c := start(t, brokertest.Options{})
	b.Enrol("desk 1")
	if _, err := c.Host(t.Context(), "desk 1"); err != nil {
		t.Error(err)
	}
	for _, name := range []string{"", "..", "desk 1/revoke", "desk 1?x"} {
		if _, err := c.Act(t.Context(), name, protocol.ActRevoke, ""); protocol.CodeOf(err) == "" {
			t.Errorf("%q: got %v, want a refusal", name, err)
		}
	}
}

func TestFollowWakesAndResumes(t *testing.T) {
	b, c := start(t, brokertest.Options{})
	b.Enrol("ws-0")
	at := must.Get(c.CatchUp(t.Context(), adminclient.Cursor{}, discard))
	ctx, cancel := context.WithCancel(t.Context())
	events, done := make(chan protocol.Event, 8), make(chan adminclient.Cursor)
	go func() {
		end, _ := c.Follow(ctx, at, func(batch []adminclient.Record) error {
			for _, record := range batch {
				events <- record.Event
			}
			return nil
		})
		done <- end
	}()
	host := b.Enrol("ws-1")
	if e := <-events; e.Type != protocol.EventApproved || e.HostID != host.ID || e.Seq != at.Seq+1 {
		t.Errorf("got %+v", e)
	}
	cancel()
	at = <-done

	b.Enrol("ws-2")
	refused := errors.New("the disk is full")
	if end, err := c.CatchUp(t.Context(), at, func([]adminclient.Record) error { return refused }); end != at || !errors.Is(err, refused) {
		t.Errorf("a batch that was not applied moved the cursor to %v (%v)", end, err)
	}
	b.Stop()
	if _, err := c.CatchUp(t.Context(), at, discard); !errors.Is(err, adminclient.ErrUnreachable) {
		t.Errorf("got %v", err)
	}
}

func TestForkIsReportedAtAnyLength(t *testing.T) {
	b, c := start(t, brokertest.Options{})
	b.Enrol("ws-1")
	b.Stop()
	old := filepath.Join(t.TempDir(), "old")
	check(t, os.CopyFS(old, os.DirFS(b.Dir)))
	b.Restart()
	b.Enrol("ws-2")
	b.Enrol("ws-3")
	at := must.Get(c.CatchUp(t.Context(), adminclient.Cursor{}, discard))

	b.Dir = old
	b.Restart()
	c = connect(t, b, b.CredsDir)
	for _, length := range []string{"two shorter", "one shorter", "equal", "longer"} {
		if _, err := c.CatchUp(t.Context(), at, discard); !errors.Is(err, adminclient.ErrFork) {
			t.Errorf("%s: got %v", length, err)
		}
		b.Enrol("")
	}
}

func TestRefreshCertificate(t *testing.T) {
	b, admin := start(t, brokertest.Options{})
	names := []string{"radius.example.org", "192.0.2.1"}
	c := connect(t, b, credential(t, b, admin, protocol.CertificateRequest{Name: "radius", Role: protocol.RoleService, ServerNames: names}))
	path := filepath.Join(t.TempDir(), "server.pem")
	refresh := func(when string, names []string, want bool) {
		t.Helper()
		if pair, renewed, err := c.RefreshCertificate(t.Context(), path, names); err != nil || pair == nil || renewed != want {
			t.Fatalf("%s: renewed %v, %v", when, renewed, err)
		}
	}
	refresh("missing", names[:1], true)
	refresh("fresh", names[:1], false)
	refresh("short of a name", names, true)

	if pair, _, err := c.RefreshCertificate(t.Context(), path, []string{"other.example.org"}); protocol.CodeOf(err) != protocol.CodeForbidden || pair == nil {
		t.Errorf("another's name: %v", err)
	}
	b.Stop()
	if pair, _, err := c.RefreshCertificate(t.Context(), path, names); err == nil || pair == nil {
		t.Errorf("with the broker down: %v, %v", pair, err)
	}
}
