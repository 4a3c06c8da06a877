package scenario

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/x509"
	"encoding/base64"
	"net/http"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/broker/internal/issuer"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
	"fleetidentity/simtest/must"
)

func TestRenewalFollowsTheBrokersClock(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	h := b.Enrol("ws-1")
	id, first := h.ID, h.Cert
	b.Advance(14 * day)
	must.Get(h.CheckIn(plain))
	equal(t, "serial before half-life", serial(h), id)
	b.Advance(4*day + time.Minute)
	must.Get(h.CheckIn(plain))
	if serial(h) == id || trust.HostID(h.Leaf()) != id || onCRL(b, first) {
		t.Fatalf("renewal gave serial %s for host %s", serial(h), trust.HostID(h.Leaf()))
	}
	// A host that lost the answer gets the same certificate.
	second := serial(h)
	h.Cert = first
	must.Get(h.CheckIn(plain))
	equal(t, "serial", serial(h), second)
}

func TestRenewalsSpreadOut(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	hours := map[time.Duration]bool{}
	for range 30 {
		wait := must.Get(b.Enrol("").CheckIn(plain)).RenewAt.Sub(b.Now()).Round(time.Hour)
		if hours[wait] = true; wait < 15*day || wait > 18*day {
			t.Fatalf("due in %v", wait)
		}
	}
	if len(hours) < 10 {
		t.Fatalf("30 hosts are due in only %d different hours", len(hours))
	}
}

func TestMintingIsBounded(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	h := b.Enrol("")
	var wg sync.WaitGroup
	for range 8 {
		twin := *h
		wg.Go(func() {
			for range 20 {
				_, _ = twin.CheckIn(forced) // some lose the race for a challenge
			}
		})
	}
	wg.Wait()
	b.Restart()
	refused(t, errOf(h.CheckIn(forced)), protocol.CodeTooManyCerts)
	equal(t, "renewals", len(eventsOf(b, protocol.EventRenewed)), 9)
	must.Get(h.CheckIn(plain))
	b.Advance(day)
	must.Get(h.CheckIn(forced))
}

func TestCheckInsCannotBeReplayedOrAltered(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	h := b.Enrol("")
	signed, _, err := h.Hello(false)
	ok(t, err)
	in := protocol.CheckIn{Signed: signed, CSR: h.CSR.Raw}
	header, body := h.Sign(protocol.RouteRenew, in)
	refused(t, post(b, protocol.RouteRenew, header, bytes.Replace(body, []byte("{"), []byte(`{"force":true,`), 1), nil), protocol.CodeBadSignature)
	otherRoute, _ := h.Sign(protocol.RouteRequest, in)
	refused(t, post(b, protocol.RouteRenew, otherRoute, body, nil), protocol.CodeBadSignature)
	otherKey, _ := b.NewHost().Sign(protocol.RouteRenew, in)
	refused(t, post(b, protocol.RouteRenew, otherKey, body, nil), protocol.CodeBadSignature)

	got, answer, err := brokertest.Do(b.Public, http.MethodPost, b.URL+protocol.RouteRenew, header, body, nil)
	ok(t, err)
	decode := func(name string) []byte { return must.Get(base64.StdEncoding.DecodeString(got.Get(name))) }
	signer := must.Get(x509.ParseCertificate(decode(protocol.HeaderSigner)))
	ok(t, errOf(b.Bundle.Verify(signer, x509.ExtKeyUsageServerAuth, b.Now())))
	equal(t, "signer", signer.URIs[0].String(), trust.BrokerURI)
	digest := protocol.AnswerDigest(body, got.Get(protocol.HeaderTime), answer)
	equal(t, "answer's signature", ecdsa.VerifyASN1(signer.PublicKey.(*ecdsa.PublicKey), digest, decode(protocol.HeaderSignature)), true)

	refused(t, post(b, protocol.RouteRenew, header, body, nil), protocol.CodeChallenge)
	b.Restart()
	refused(t, post(b, protocol.RouteRenew, header, body, nil), protocol.CodeChallenge)
	refused(t, errOf(b.NewHost().CheckIn(plain)), protocol.CodeUnknownHost)
}

func TestGracePeriod(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	early, late := b.Enrol("early"), b.Enrol("late")
	b.Advance(209 * day) // across many of the broker's own certificates
	b.CloseIdle()
	equal(t, "expired hosts", len(get[[]protocol.Host](b, protocol.AdminHosts+"?state=expired")), 2)
	ref := get[[]map[string]string](b, protocol.AdminHosts+"?refs=1")[0]
	equal(t, "a reference's fields", len(ref), 3)
	equal(t, "its state", ref["state"], protocol.StateExpired)
	must.Get(early.CheckIn(plain))
	b.Advance(2 * day)
	refused(t, errOf(late.CheckIn(plain)), protocol.CodeGraceOver)
	must.Get(act(b, "late", protocol.ActAllow))
	must.Get(late.CheckIn(plain))
	ok(t, errOf(b.Bundle.Verify(late.Leaf(), x509.ExtKeyUsageClientAuth, b.Now())))
	equal(t, "allowed again", record(b, "late").Allowed, false)
	equal(t, "CRL's life", must.Get(crls(b))[0].NextUpdate.Sub(b.Now()) > 14*day, true)
}

func TestAlerts(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	h := b.Enrol("ws-1")
	b.Enrol("quiet")
	alert := protocol.CheckIn{Alert: &protocol.Alert{Code: "dot1x-refused", Message: "unknown\x1b CA"}}
	must.Get(h.CheckIn(alert))
	must.Get(h.CheckIn(alert))
	equal(t, "events", len(eventsOf(b, protocol.EventAlert)), 1)
	alerting := get[[]protocol.Host](b, protocol.AdminHosts+"?alert=1")
	equal(t, "alerting hosts", len(alerting), 1)
	equal(t, "message", alerting[0].Alert.Message, "unknown CA")
	must.Get(h.CheckIn(plain))
	equal(t, "alert", record(b, "ws-1").Alert, nil)
	for range 50 {
		must.Get(h.CheckIn(alert))
		must.Get(h.CheckIn(plain))
	}
	if n := len(eventsOf(b, protocol.EventAlert)); n > 24 { // twice the cap, in case midnight passes
		t.Fatalf("a flapping host wrote %d alerts", n)
	}
}

func TestLastSeenOutlivesARestart(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	h := b.Enrol("awake")
	b.Enrol("asleep")
	b.Advance(2 * day)
	must.Get(h.CheckIn(plain))
	b.Restart()
	yesterday := b.Now().Add(-day).UTC().Format(time.RFC3339)
	for filter, want := range map[string]string{"seen_before": "asleep", "seen_after": "awake"} {
		list := get[[]protocol.Host](b, protocol.AdminHosts+"?"+filter+"="+yesterday)
		equal(t, filter, len(list), 1)
		equal(t, filter, list[0].Name, want)
	}
}

func TestRevocationCoversEverySerialAndWinsARace(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	good := b.Enrol("")
	for range 20 {
		h := b.Enrol("")
		id, certs := h.ID, [][]byte{h.Cert}
		certs = append(certs, must.Get(h.CheckIn(forced)).Certificate)
		var wg sync.WaitGroup
		wg.Go(func() { must.Get(act(b, id, protocol.ActRevoke)) })
		var raced [][]byte
		for answer, err := h.CheckIn(forced); err == nil; answer, err = h.CheckIn(forced) {
			raced = append(raced, answer.Certificate)
		}
		wg.Wait()
		for _, der := range append(raced, certs...) {
			equal(t, "on the CRL", onCRL(b, der), true)
		}
		refused(t, errOf(h.CheckIn(plain)), protocol.CodeRevoked)
		refused(t, errOf(h.Request()), protocol.CodeRevoked)
		refused(t, errOf(h.Status(0)), protocol.CodeRevoked)
	}
	equal(t, "a good host on the CRL", onCRL(b, good.Cert), false)
}

func TestCAChangeOver(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	h := b.Enrol("ws-1")
	id, old := h.ID, h.Cert
	ok(t, issuer.Create(filepath.Join(b.Dir, "ca", "2"), "Second", b.Now(), b.Now().Add(10*day)))
	ok(t, issuer.WriteBundle(b.Dir))
	b.Restart()
	must.Get(h.CheckIn(plain))
	equal(t, "serial on the old image", serial(h), id)

	h.Trusts = b.NewHost().Trusts
	answer := must.Get(h.CheckIn(plain))
	ok(t, h.Leaf().CheckSignatureFrom(b.Bundle.Certificates[1]))
	equal(t, "host ID", trust.HostID(h.Leaf()), id)
	equal(t, "due within the CA's life", answer.RenewAt.Before(b.Now().Add(7*day)), true)
	must.Get(act(b, id, protocol.ActRevoke))
	equal(t, "on both CRLs", onCRL(b, old) && onCRL(b, h.Cert), true)
}

func TestAWildClockStopsSigning(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	h := b.Enrol("")
	b.Clock = nil // hosts keep the right time
	for _, jump := range []time.Duration{70 * 365 * day, -50 * 365 * day} {
		b.Jump(jump)
		b.Restart()
		refused(t, errOf(h.CheckIn(forced)), protocol.CodeHeld)
		refused(t, errOf(crls(b)), protocol.CodeHeld)
		refused(t, b.Admin(protocol.AdminResume, nil, nil), protocol.CodeHeld)
		b.Jump(-jump)
		must.Get(h.CheckIn(forced))
	}
	b.Clock = b.Now
	b.Jump(100 * day)
	ok(t, b.Admin(protocol.AdminResume, protocol.Act{AcceptGap: true}, nil))
	b.Restart()
	must.Get(h.CheckIn(plain))
}

func TestAClockThatWasAheadHidesNoSerial(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	revoked, renewed := b.Enrol("revoked"), b.Enrol("renewed")
	first := renewed.Cert
	b.Jump(60 * day) // plausible, as time spent down
	must.Get(act(b, "revoked", protocol.ActRevoke))
	must.Get(renewed.CheckIn(plain))
	b.Jump(-60 * day)
	ok(t, b.Admin(protocol.AdminResume, protocol.Act{AcceptGap: true}, nil))
	equal(t, "on the CRL", onCRL(b, revoked.Cert), true)
	must.Get(renewed.CheckIn(plain))
	ok(t, errOf(b.Bundle.Verify(renewed.Leaf(), x509.ExtKeyUsageClientAuth, b.Now())))
	must.Get(act(b, "renewed", protocol.ActRevoke))
	equal(t, "the first certificate on the CRL", onCRL(b, first), true)
}
