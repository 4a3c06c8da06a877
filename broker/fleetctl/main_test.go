package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/internal/protocol"
)

// These tests need what no real host sends, or a clock that moves. The sessions
// in simtest/blackbox cover the rest.

// fleetctl runs a command that must succeed, and returns its standard output.
func fleetctl(t *testing.T, b *brokertest.Broker, args ...string) string {
	t.Helper()
	var out bytes.Buffer
	a := &app{out: bufio.NewWriter(&out), errs: t.Output()}
	root := a.root()
	root.SetArgs(append(args, "--url", b.AdminURL, "--creds", b.CredsDir))
	if err := root.ExecuteContext(t.Context()); err != nil || a.out.Flush() != nil {
		t.Fatalf("%v: %v", args, err)
	}
	return out.String()
}

func TestAHostsTextStaysText(t *testing.T) {
	b := brokertest.Start(t, brokertest.Options{})
	const text = "=1+1\x1b[2J\u202e\r\nforged\trow"
	host := b.NewHost()
	host.Context.Serial, host.Context.Model = text, text
	request, err := host.Request()
	if err != nil {
		t.Fatal(err)
	}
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
	if _, err := host.CheckIn(protocol.CheckIn{Alert: &protocol.Alert{Code: "dot1x-refused", Message: text}}); err != nil {
		t.Fatal(err)
	}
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
		b.Advance(2 * day)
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
