package registry

import (
	"context"
	"crypto/x509"
	"errors"
	"log/slog"
	"testing"
	"time"

	"fleetidentity/broker/internal/attest"
	"fleetidentity/broker/internal/issuer"
	"fleetidentity/broker/internal/statedir"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
	"fleetidentity/simtest/must"
)

// Package scenario has most of the registry's tests. These need to act in the middle of a signature.

// interrupted runs a function once, while the next certificate is being signed.
type interrupted struct {
	issuer.Issuer
	during func() error
	last   *x509.Certificate
}

func (i *interrupted) Sign(ctx context.Context, r issuer.Request) (_ *x509.Certificate, err error) {
	if during := i.during; during != nil {
		if i.during, err = nil, during(); err != nil {
			return nil, err
		}
	}
	i.last, err = i.Issuer.Sign(ctx, r)
	return i.last, err
}

func open(t *testing.T) (*Registry, *interrupted) {
	dir := t.TempDir()
	must.Get(statedir.Init(dir, []string{"localhost"}, time.Now()))
	cas := must.Get(issuer.Load(dir))
	ca := &interrupted{Issuer: cas[0].Issuer}
	cas[0].Issuer = ca
	r := must.Get(Open(Options{Dir: dir, CAs: cas, Verifier: &attest.Verifier{}, Now: time.Now, Log: slog.New(slog.DiscardHandler)}))
	t.Cleanup(func() { r.Close() })
	return r, ca
}

var admin = Actor{Name: "admin"}

func queued(r *Registry) (c Caller, approve func() (protocol.Host, error)) {
	c = Caller{CSR: issuer.NewCSR(issuer.NewKey()), Challenge: 1}
	answer := must.Get(r.Request(c, &protocol.EnrolRequest{}, func() bool { return true }))
	return c, func() (protocol.Host, error) {
		return r.Approve(context.Background(), admin, answer.EnrolID, protocol.Approval{Words: answer.Fingerprint})
	}
}

func TestARevocationDuringARenewalWins(t *testing.T) {
	r, ca := open(t)
	c, approve := queued(r)
	id := must.Get(approve()).ID
	ca.during = func() error { must.Get(r.Act(admin, id, protocol.ActRevoke, "")); return nil }
	_, err := r.CheckIn(t.Context(), c, &protocol.CheckIn{Force: true})
	if _, listed := r.revoked[trust.Serial(ca.last)]; protocol.CodeOf(err) != protocol.CodeRevoked || !listed || len(r.revoked) != 2 {
		t.Fatalf("%v; revoked: %v", err, r.revoked)
	}
}

func TestADenialDuringAnApprovalWins(t *testing.T) {
	r, ca := open(t)
	c, approve := queued(r)
	ca.during = func() error { must.Get(r.Deny(admin, []string{c.Key()}, "")); return nil }
	if _, err := approve(); err == nil || len(r.hosts) != 0 || len(r.revoked) != 1 {
		t.Fatalf("%v; %d hosts; revoked: %v", err, len(r.hosts), r.revoked)
	}
}

func TestACAThatIsDownLosesNothing(t *testing.T) {
	r, ca := open(t)
	_, approve := queued(r)
	ca.during = func() error { return errors.New("connection refused") }
	if _, err := approve(); protocol.CodeOf(err) != protocol.CodeCADown || len(must.Get(r.Pending(""))) != 1 {
		t.Fatal(err)
	}
	must.Get(approve())
}

func TestImplausibleClocks(t *testing.T) {
	for name, c := range map[string]struct {
		wall, monotonic time.Duration
		want            bool
	}{
		"an NTP step back":     {-time.Minute, time.Second, false},
		"down for two months":  {60 * day, 60 * day, false},
		"a leap while running": {2 * day, time.Second, true},
		"yesterday":            {-day, time.Second, true},
		"next year":            {365 * day, 365 * day, true},
	} {
		if got := implausible(c.wall, c.monotonic); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestReadersShareOneCRL(t *testing.T) {
	r, _ := open(t)
	if first, second := r.CRL(t.Context()).PEM, r.CRL(t.Context()).PEM; &first[0] != &second[0] {
		t.Error("each reader has a copy")
	}
}
