// Package scenario tests the broker through its two listeners, one file a subject.
package scenario

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"testing"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
	"fleetidentity/simtest/must"
)

const day = 24 * time.Hour

type (
	broker  = brokertest.Broker
	host    = brokertest.Host
	options = brokertest.Options
)

var (
	plain  = protocol.CheckIn{}
	forced = protocol.CheckIn{Force: true}
)

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func errOf[T any](_ T, err error) error { return err }

func refused(t testing.TB, err error, want protocol.Code) {
	t.Helper()
	if protocol.CodeOf(err) != want {
		t.Fatalf("got %q (%v), want %q", protocol.CodeOf(err), err, want)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func get[T any](b *broker, pattern string, values ...string) (out T) {
	must.Get(0, b.Admin(pattern, nil, &out, values...))
	return out
}

func record(b *broker, name string) protocol.Host {
	return get[protocol.Host](b, protocol.AdminHost, name)
}

func act(b *broker, name, what string) (out protocol.Outcome, err error) {
	err = b.Admin(protocol.AdminAct, protocol.Act{Reason: "test"}, &out, name, what)
	return out, err
}

func named(name string) protocol.Approval {
	return protocol.Approval{Name: name}
}

func post(b *broker, route string, header http.Header, body []byte, out any) error {
	_, _, err := brokertest.Do(b.Public, http.MethodPost, b.URL+route, header, body, out)
	return err
}

// feed returns the whole feed from a cursor, as lines and as events.
func feed(c *brokertest.Client, after uint64) (lines []byte, events []protocol.Event) {
	for {
		var part []byte
		must.Get(0, c.Admin(protocol.AdminFeed+"?after="+string(must.Get(json.Marshal(after))), nil, &part))
		if len(part) == 0 {
			return lines, events
		}
		lines = append(lines, part...)
		for line := range bytes.Lines(part) {
			var r struct{ Event protocol.Event }
			must.Get(0, json.Unmarshal(line, &r))
			events, after = append(events, r.Event), r.Event.Seq
		}
	}
}

func eventsOf(b *broker, kind string) (out []protocol.Event) {
	_, events := feed(b.Client, 0)
	for _, e := range events {
		if e.Type == kind {
			out = append(out, e)
		}
	}
	return out
}

func crls(b *broker) (lists []*x509.RevocationList, err error) {
	var data []byte
	_, _, err = brokertest.Do(b.Public, http.MethodGet, b.URL+protocol.RouteCRL, nil, nil, &data)
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		lists = append(lists, must.Get(x509.ParseRevocationList(block.Bytes)))
	}
	return lists, err
}

// onCRL reports whether a list that the certificate's issuer signed holds its serial.
func onCRL(b *broker, der []byte) bool {
	leaf := must.Get(x509.ParseCertificate(der))
	chain := must.Get(b.Bundle.Verify(leaf, x509.ExtKeyUsageClientAuth, leaf.NotAfter))
	for _, list := range must.Get(crls(b)) {
		for _, entry := range list.RevokedCertificateEntries {
			if list.CheckSignatureFrom(chain[1]) == nil && entry.SerialNumber.Cmp(leaf.SerialNumber) == 0 {
				return true
			}
		}
	}
	return false
}

func serial(h *host) string { return trust.Serial(h.Leaf()) }
