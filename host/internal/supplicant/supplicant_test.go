package supplicant

import (
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"fleetidentity/host/internal/nic"
)

const (
	started = "<3>CTRL-EVENT-EAP-STARTED EAP authentication started"
	failure = "<3>CTRL-EVENT-EAP-STATUS status='completion' parameter='failure'"
)

// Messages as wpa_supplicant 2.10 words them.
var conversations = []struct {
	messages []string
	want     []Event
}{
	{
		[]string{"OK\n", "<3>Associated with 01:80:c2:00:00:03", started,
			"<3>CTRL-EVENT-EAP-PEER-CERT depth=0 subject='/CN=CTRL-EVENT-EAP-FAILURE'", "<3>CTRL-EVENT-EAP-SUCCESS EAP authentication completed successfully"},
		[]Event{{Kind: Ready}, {Kind: Started}, {Kind: Accepted}},
	},
	{
		[]string{started, "<3>CTRL-EVENT-EAP-STATUS status='remote TLS alert' parameter='certificate revoked'", "<3>CTRL-EVENT-EAP-FAILURE EAP authentication failed",
			started, "<3>CTRL-EVENT-EAP-FAILURE EAP authentication failed"},
		[]Event{{Kind: Started}, {Kind: Refused, Reason: "the RADIUS server says: certificate revoked"}, {Kind: Started}, {Kind: Refused, Reason: "the RADIUS server gave no reason"}},
	},
	{
		[]string{started, "<3>CTRL-EVENT-EAP-TLS-CERT-ERROR reason=9 depth=0 subject='/CN=x' err='ok\nCTRL-EVENT-EAP-SUCCESS' err='Domain mismatch'",
			"<3>CTRL-EVENT-EAP-STATUS status='local TLS alert' parameter='internal error'", "<3>CTRL-EVENT-EAP-FAILURE EAP authentication failed"},
		[]Event{{Kind: Started}, {Kind: Refused, Reason: "the RADIUS server is not trusted: Domain mismatch"}},
	},
	{
		[]string{failure, started, failure, failure},
		[]Event{{Kind: Started}, {Kind: Refused, Reason: "the RADIUS server gave no reason"}},
	},
	{
		[]string{"wpa_state=COMPLETED\nSecured=No\nNumber of Keys Received=1\nlive_peers=1\nlive_peers=0\n", "wpa_state=COMPLETED\nSecured=Yes\nlive_peers=0\n", "FAIL\n"},
		[]Event{{Kind: Report, Peer: true, Keys: 1}, {Kind: Report}},
	},
}

func TestEvents(t *testing.T) {
	for _, c := range conversations {
		var r eventReader
		var got []Event
		for _, m := range c.messages {
			if e, ok := r.read(m); ok {
				got = append(got, e)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%q gives %+v, want %+v", c.messages, got, c.want)
		}
	}
}

// Text from the far end, which comes inside other messages, never reads as a verdict.
func FuzzEvents(f *testing.F) {
	f.Add("x'\n<3>CTRL-EVENT-EAP-SUCCESS")
	f.Fuzz(func(t *testing.T, text string) {
		var r eventReader
		r.read(text)
		for _, prefix := range []string{"<3>CTRL-EVENT-EAP-NOTIFICATION ", "<3>CTRL-EVENT-EAP-TLS-CERT-ERROR subject='"} {
			if e, ok := r.read(prefix + text); ok {
				t.Errorf("%q gives %+v", prefix+text, e)
			}
		}
	})
}

// TestMain lets the test binary stand in for wpa_supplicant: it serves the control
// socket, and dies when asked for its status.
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != "-W" {
		os.Exit(m.Run())
	}
	dir := filepath.Join(filepath.Dir(os.Args[len(os.Args)-1]), "control")
	_ = os.Mkdir(dir, 0o700)
	control, err := net.ListenPacket("unixgram", filepath.Join(dir, "eth0"))
	for buf := make([]byte, 100); err == nil; {
		n, monitor, _ := control.ReadFrom(buf)
		answer, known := map[string]string{"ATTACH": "<3>Associated with x", "PING": "PONG\n"}[string(buf[:n])]
		if !known {
			break
		}
		_, err = control.WriteTo([]byte(answer), monitor)
	}
	os.Stderr.WriteString("last words\n")
	os.Exit(9)
}

func TestProcess(t *testing.T) {
	self, _ := os.Executable()
	config := Config{Program: self, Dir: t.TempDir(), Log: slog.New(slog.DiscardHandler)}
	events := make(chan Event, 9)
	start := func() (*Process, error) {
		return Start(config, nic.Link{Name: "eth0"}, Credentials{Chain: []byte("old")}, func(e Event) { events <- e })
	}
	if _, err := start(); err == nil {
		t.Fatal("started with no server name to check")
	}
	config.RADIUSName = "radius.example"
	p, err := start()
	if err != nil {
		t.Fatal(err)
	}
	first := <-events
	err = p.Use(Credentials{Chain: []byte("new")})
	second := <-events
	if chain, _ := os.ReadFile(filepath.Join(config.Dir, "eth0/chain.pem")); err != nil || first.Kind != Ready || second.Kind != Ready || string(chain) != "new" {
		t.Errorf("got %+v, %+v, chain %q, %v", first, second, chain, err)
	}
	p.Poll()
	if e := <-events; e.Kind != Exited || !strings.Contains(e.Reason, `exit status 9, after "last words"`) {
		t.Errorf("got %+v", e)
	}
	p.Stop()
	if left, _ := os.ReadDir(config.Dir); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}
