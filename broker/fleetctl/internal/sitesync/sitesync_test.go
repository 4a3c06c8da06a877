package sitesync

import (
	"bytes"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"fleetidentity/broker/internal/issuer"
	"fleetidentity/internal/protocol"
	"fleetidentity/simtest/must"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newCA returns a CA's bundle, and a function that dates CRLs of it.
func newCA(t *testing.T) ([]byte, func(time.Time) []byte) {
	dir := filepath.Join(t.TempDir(), "ca")
	check(t, issuer.Create(dir, "Test CA", time.Now(), time.Now().Add(time.Hour)))
	ca := must.Get(issuer.LoadOne(dir))
	return issuer.BundlePEM([]*issuer.CA{ca}), func(at time.Time) []byte {
		der := must.Get(ca.CRL(t.Context(), at, nil))
		return pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: der})
	}
}

func names(t *testing.T, dir string) (names []string) {
	entries := must.Get(os.ReadDir(dir))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestAGoodCRLIsNeverReplacedByAWorse(t *testing.T) {
	now, dir := time.Now(), t.TempDir()
	ca, crl := newCA(t)
	other, otherCRL := newCA(t)
	good := crl(now)
	for _, want := range []bool{true, false} {
		if changed, err := WriteCRL(dir, ca, good, now); err != nil || changed != want {
			t.Fatalf("changed %v, %v", changed, err)
		}
	}
	for _, test := range []struct {
		cas, crls []byte
		want      string
	}{
		{ca, nil, "no CRL"},
		{nil, good, "no PEM certificate"},
		{ca, good[:len(good)/2], "no CRL"},
		{ca, otherCRL(now), "no CRL"},
		{slices.Concat(ca, other), good, "no CRL"},
		{ca, slices.Concat(good, otherCRL(now)), "none of the fleet's CAs"},
		{ca, crl(now.Add(-time.Hour)), "older"},
		{ca, crl(now.Add(-30 * 24 * time.Hour)), "stale"},
		{ca, crl(now.Add(time.Hour)), "future"},
	} {
		_, err := WriteCRL(dir, test.cas, test.crls, now)
		kept, _ := os.ReadFile(filepath.Join(dir, CRLFile))
		if err == nil || !strings.Contains(err.Error(), test.want) || !bytes.Equal(kept, slices.Concat(ca, good)) || len(names(t, dir)) != 3 {
			t.Errorf("got %v, want %q and no change", err, test.want)
		}
	}

	// After a change-over the old CA's files go, and a stranger's stay.
	before := names(t, dir)
	check(t, os.WriteFile(filepath.Join(dir, "0badc0de.0"), nil, 0o600))
	must.Get(WriteCRL(dir, other, otherCRL(now), now))
	after := names(t, dir)
	if len(after) != 4 || !slices.Contains(after, "0badc0de.0") || slices.ContainsFunc(before, func(name string) bool { return name != CRLFile && slices.Contains(after, name) }) {
		t.Errorf("%v became %v", before, after)
	}
}

func TestNameHashIsOpenSSLs(t *testing.T) {
	name := must.Get(asn1.Marshal(pkix.Name{Country: []string{"CH"}, Organization: []string{" Zürich  ÄG "}, CommonName: "Fleet CA"}.ToRDNSequence()))
	// From openssl x509 -subject_hash.
	if got, err := nameHash(name); err != nil || got != 0xce4b7094 {
		t.Errorf("got %08x, %v", got, err)
	}
}

func TestAllowedHosts(t *testing.T) {
	target := Target{Root: t.TempDir(), Prefix: "nqn.x"}
	links := filepath.Join(target.Root, "subsystems/root/allowed_hosts")
	check(t, errors.Join(os.MkdirAll(links, 0o755), os.Mkdir(filepath.Join(target.Root, "hosts"), 0o755), os.Symlink("x", filepath.Join(links, "nqn.other"))))
	allow := func(want Change, allowed string, states ...string) {
		t.Helper()
		var hosts []protocol.HostRef
		for i, state := range states {
			hosts = append(hosts, protocol.HostRef{ID: string(rune('a' + i)), State: state})
		}
		want.Subsystem = "root"
		got, err := target.Allow("root", hosts)
		if have := strings.ReplaceAll(strings.Join(names(t, links), " "), "nqn.x:host-", ""); err != nil || got != want || have != allowed {
			t.Errorf("%v: got %+v and %q, %v", states, got, have, err)
		}
	}
	allow(Change{Added: 3}, "nqn.other a b c", "active", "expired", "active", "revoked", "unknown")
	allow(Change{Unknown: 3}, "nqn.other a b c")
	allow(Change{Removed: 2, Unknown: 1}, "nqn.other c", "revoked", "retired", "unknown")

	mistyped := Target{Root: target.Root, Prefix: "nqn.y"}
	if _, err := mistyped.Allow("root", []protocol.HostRef{{ID: "c", Name: "ws", State: "revoked"}}); err == nil || !strings.Contains(err.Error(), "revoked host ws under the prefix nqn.x") {
		t.Errorf("under a mistyped prefix: got %v", err)
	}

	check(t, os.WriteFile(filepath.Join(links, "../attr_allow_any_host"), []byte("1\n"), 0o600))
	for subsystem, want := range map[string]string{"root": "open to any host", "typo": "no subsystem typo", "../x": "slash"} {
		if _, err := target.Allow(subsystem, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", subsystem, err)
		}
	}
}
