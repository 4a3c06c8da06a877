package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/internal/adminclient"
	"fleetidentity/internal/protocol"
	"fleetidentity/simtest/must"
)

// These tests need what no real host sends, or a clock that moves. The sessions
// in simtest/blackbox cover the rest.

// fleetctl runs a command that must succeed, and returns its standard output.
func fleetctl(t *testing.T, b *brokertest.Broker, args ...string) string {
	t.Helper()
	out, err := attempt(t, b, args...)
	if err != nil {
		t.Fatalf("%v: %v", args, err)
	}
	return out
}

func attempt(t *testing.T, b *brokertest.Broker, args ...string) (string, error) {
	var out bytes.Buffer
	a := &app{out: bufio.NewWriter(&out), errs: t.Output()}
	root := a.root()
	root.SetArgs(append(args, "--url", b.AdminURL, "--creds", b.CredsDir))
	err := errors.Join(root.ExecuteContext(t.Context()), a.out.Flush())
	return out.String(), err
}

func TestAFilterFindsALabelThatLooksLikeSeveral(t *testing.T) {
	b := brokertest.Start(t, brokertest.Options{})
	approve := []string{"approve", must.Get(b.NewHost().Request()).Fingerprint, "--name", "studio-7", "--label"}
	if _, err := attempt(t, b, append(approve, "dn=OU=lab,DC=org")...); err == nil {
		t.Fatal("it was stored unquoted")
	}
	fleetctl(t, b, append(approve, `dn="OU=lab,DC=org"`)...)
	for _, label := range []string{"dn=OU=lab,DC=org", `dn="OU=lab,DC=org"`} {
		if out := fleetctl(t, b, "hosts", "--label", label); !strings.Contains(out, "studio-7") {
			t.Errorf("%s found %q", label, out)
		}
	}
}

func TestAHostsTextStaysText(t *testing.T) {
	b := brokertest.Start(t, brokertest.Options{})
	const text = "=1+1\x1b[2J\u202e\r\nforged\trow"
	host := b.NewHost()
	host.Context.Serial, host.Context.Model = text, text
	request := must.Get(host.Request())
	show := func(args ...string) {
		t.Helper()
		out := fleetctl(t, b, args...)
		if !strings.Contains(out, "forged") || strings.ContainsAny(out, "\x1b\u202e\r\t") || strings.Contains(out, "\nforged") || strings.Contains(out, ",=1") {
			t.Errorf("%v printed %q", args, out)
		}
	}
	show("pending")
	show("approve", request.Fingerprint, "--dry-run")
	fleetctl(t, b, "approve", request.Fingerprint, "--name", "ws")
	must.Get(host.CheckIn(protocol.CheckIn{Alert: &protocol.Alert{Code: "dot1x-refused", Message: text}}))
	show("hosts", "--alert")
	show("hosts", "--csv")
	show("hosts", "ws")
	show("audit", "--type", "alert")
}

func TestAuditPicksByTime(t *testing.T) {
	b := brokertest.Start(t, brokertest.Options{})
	var dates []string
	for _, name := range []string{"a", "b", "c"} {
		b.Enrol(name)
		var host protocol.Host
		if err := b.Admin(protocol.AdminHost, nil, &host, name); err != nil {
			t.Fatal(err)
		}
		dates = append(dates, host.ApprovedAt.Local().Format(time.DateOnly))
		b.Advance(48 * time.Hour)
	}
	for flags, want := range map[string]string{
		"--since " + dates[1]:                          "bc",
		"--until " + dates[1]:                          "ab",
		"--since " + dates[1] + " --until " + dates[1]: "b",
		"--last 2":   "bc",
		"--until 3d": "",
	} {
		var events []protocol.Event
		if err := json.Unmarshal([]byte(fleetctl(t, b, strings.Fields("audit --json --type approved "+flags)...)), &events); err != nil {
			t.Fatal(err)
		}
		got := ""
		for _, e := range events {
			got += e.Host.Name
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", flags, got, want)
		}
	}
}

func TestAuditFollowsEveryHostThatHadAName(t *testing.T) {
	b := brokertest.Start(t, brokertest.Options{})
	for _, name := range []string{"Büro 1", "Büro 10", "Büro 1"} {
		must.Get(b.Enrol(name).CheckIn(protocol.CheckIn{Force: true}))
		fleetctl(t, b, "retire", name)
	}
	var events []protocol.Event
	if err := json.Unmarshal([]byte(fleetctl(t, b, "audit", "--json", "--host", "BÜRO 1")), &events); err != nil || len(events) != 6 {
		t.Fatalf("got %d events, want an approval, a renewal and a retirement of two hosts (%v)", len(events), err)
	}
	if out := fleetctl(t, b, "audit", "--host", events[0].HostID); strings.Count(out, "Büro 1 ") != 3 {
		t.Errorf("by host ID:\n%s", out)
	}
}

func TestAnInterruptedReplayIsNotResumed(t *testing.T) {
	b, file, dir := brokertest.Start(t, brokertest.Options{}), filepath.Join(t.TempDir(), "backup"), t.TempDir()
	fleetctl(t, b, "health")
	fleetctl(t, b, "backup", file, "--dir", b.Dir)
	before := fleetctl(t, b, "feed")
	b.Enrol("stolen")
	half := strings.TrimPrefix(fleetctl(t, b, "feed"), before)
	fleetctl(t, b, "revoke", "stolen")
	fleetctl(t, b, "feed", "--out", file+".feed")

	fleetctl(t, b, "restore", file, "--dir", dir)
	restored := brokertest.Start(t, brokertest.Options{Dir: dir})
	must.Get(must.Get(adminclient.New(restored.AdminURL, restored.CredsDir)).Replay(t.Context(), []byte(half)))
	if _, err := attempt(t, restored, "resume"); protocol.CodeOf(err) != protocol.CodeHeld {
		t.Fatalf("half a replay was resumed: %v", err)
	}
	fleetctl(t, restored, "resume", "--replay", file+".feed")
	if out := fleetctl(t, restored, "hosts", "--state", "revoked"); !strings.Contains(out, "stolen") {
		t.Errorf("the revocation was lost:\n%s", out)
	}
}

func TestANameThatMayBeAnothersIsNotUsed(t *testing.T) {
	desk := protocol.Binding{Name: "desk"}
	if _, err := pickUnknown([]protocol.Host{{ID: "a", Binding: desk}, {ID: "b", Binding: desk}}, "desk"); err == nil {
		t.Error("one of two unknown hosts was picked by their name")
	}
	err := missingChoice(&protocol.Pending{Was: &protocol.HostRef{ID: "a", Name: "desk", State: protocol.StateRetired}}, protocol.Approval{})
	if err == nil || !strings.Contains(err.Error(), "--replace a ") {
		t.Errorf("for a retired host's TPM: %v", err)
	}
}

func TestAListOfActsStopsOnlyWhenTheBrokerIsGone(t *testing.T) {
	var screen bytes.Buffer
	a, tried := &app{out: bufio.NewWriter(&screen)}, 0
	err := a.inTurn([]error{nil, errors.New("refused"), adminclient.ErrUnreachable, nil, nil}, func(outcome error) error {
		if screen.Len() != tried {
			t.Errorf("after %d acts the screen shows %d", tried, screen.Len())
		}
		tried++
		_ = a.out.WriteByte('.')
		return outcome
	})
	if tried != 3 || exitCode(err) != 3 || !strings.Contains(err.Error(), "refused") || !strings.Contains(err.Error(), "2 of 5 were not tried") {
		t.Errorf("%d were tried: %v", tried, err)
	}
}

func TestACredentialThatCannotBeWrittenIsWithdrawn(t *testing.T) {
	b := brokertest.Start(t, brokertest.Options{})
	t.Chdir(t.TempDir())
	// The working directory passes for an empty folder, and cannot be replaced.
	if _, err := attempt(t, b, "admin", "add", "desk", "--out", "."); err == nil {
		t.Fatal("it was written")
	}
	fleetctl(t, b, "admin", "add", "desk", "--out", "desk")
}

func TestAuditByTypeStillNamesHosts(t *testing.T) {
	b := brokertest.Start(t, brokertest.Options{})
	must.Get(b.Enrol("ws-1").CheckIn(protocol.CheckIn{Force: true}))
	if out := fleetctl(t, b, "audit", "--type", "renewed"); strings.Count(out, "\n") != 2 || !strings.Contains(out, " ws-1 ") {
		t.Errorf("got:\n%s", out)
	}
}
