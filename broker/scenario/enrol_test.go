package scenario

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/internal/fingerprint"
	"fleetidentity/internal/protocol"
	"fleetidentity/simtest/must"
)

func unsigned(csr string, context protocol.Context) []byte {
	return must.Get(json.Marshal(protocol.EnrolRequest{CSR: csr, Context: context}))
}

func csrPEM(der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}))
}

func TestCeremony(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	h := b.NewHost()
	answer := must.Get(h.Request())
	equal(t, "words", answer.Fingerprint, fingerprint.Of(h.CSR.RawSubjectPublicKeyInfo, answer.Nonce))
	woken := make(chan protocol.Status)
	go func() { woken <- must.Get(h.Status(50)) }()

	other := must.Get(b.NewHost().Request())
	refused(t, b.Admin(protocol.AdminApprove, protocol.Approval{Words: other.Fingerprint}, nil, answer.EnrolID), protocol.CodeWrongWords)
	refused(t, b.Admin(protocol.AdminApprove, nil, nil, answer.EnrolID), protocol.CodeWrongWords)
	refused(t, b.Admin(protocol.AdminApprove, protocol.Approval{Invited: true}, nil, answer.EnrolID), protocol.CodeUnproved)
	equal(t, "hosts", len(get[[]protocol.Host](b, protocol.AdminHosts)), 0)

	short := regexp.MustCompile(`(\w{4})\w*`).ReplaceAllString(strings.ToUpper(answer.Fingerprint), "$1")
	ok(t, b.Admin(protocol.AdminApprove, protocol.Approval{Words: short, AssetTag: "A-1"}, nil, answer.EnrolID))
	equal(t, "status", (<-woken).Status, protocol.StatusApproved)
	stored := record(b, h.ID)
	equal(t, "host ID", h.ID, serial(h))
	equal(t, "name", h.Leaf().Subject.CommonName, stored.Name)
	equal(t, "approver", stored.Approver, "admin")
	equal(t, "asset tag", stored.AssetTag, "A-1")
	ok(t, errOf(b.Bundle.Verify(h.Leaf(), x509.ExtKeyUsageClientAuth, b.Now())))
	if _, err := b.Bundle.Verify(h.Leaf(), x509.ExtKeyUsageServerAuth, b.Now()); err == nil {
		t.Fatal("a host could pose as a server")
	}
	b.Restart()
	equal(t, "status after a restart", must.Get(h.Request()).Status, protocol.StatusApproved)
}

func TestOnlyTheKeyOfACSRCounts(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	h := b.NewHost()
	h.CSR = must.Get(x509.ParseCertificateRequest(must.Get(x509.CreateCertificateRequest(rand.Reader,
		&x509.CertificateRequest{Subject: pkix.Name{CommonName: "radius"}, DNSNames: []string{"radius.example"}}, h.Key))))
	ok(t, h.Enrol(named("ws-1")))
	equal(t, "subject", h.Leaf().Subject.String(), "CN=ws-1")
	equal(t, "DNS names", len(h.Leaf().DNSNames), 0)
}

func TestBadRequestsNameTheirCause(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	p384 := must.Get(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, must.Get(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))))
	forged := slices.Clone(b.NewHost().CSR.Raw)
	forged[len(forged)-1] ^= 1
	for cause, body := range map[string][]byte{
		"not ECDSA P-256":   unsigned(csrPEM(p384), protocol.Context{}),
		"does not verify":   unsigned(csrPEM(forged), protocol.Context{}),
		"cannot be parsed":  unsigned(csrPEM([]byte("junk")), protocol.Context{}),
		"not a PEM":         unsigned("junk", protocol.Context{}),
		"the expected JSON": []byte(`{"csr": 1}`),
		"larger than":       make([]byte, protocol.MaxBody+1),
	} {
		err := post(b, protocol.RouteRequest, nil, body, nil)
		if protocol.CodeOf(err).HTTPStatus()/100 != 4 || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want a 4xx that says %q", err, cause)
		}
	}
	refused(t, post(b, "/enrol/approve/x", nil, nil, nil), protocol.CodeNotFound)
	equal(t, "queue", len(get[[]protocol.Pending](b, protocol.AdminPending)), 0)
}

func TestOnlyAFreshSignatureChangesTheContext(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	h := b.NewHost()
	port := func() string { return get[[]protocol.Pending](b, protocol.AdminPending)[0].Context.Port }
	ok(t, post(b, protocol.RouteRequest, nil, unsigned(h.CSRPEM(), protocol.Context{Port: "first\x1b[2J\u202e\n" + strings.Repeat("x", 999)}), nil))
	ok(t, post(b, protocol.RouteRequest, nil, unsigned(h.CSRPEM(), protocol.Context{Port: "copied"}), nil))
	equal(t, "port", port(), "first [2J "+strings.Repeat("x", protocol.MaxText-10))

	signed, _, err := h.Hello(false)
	ok(t, err)
	header, body := h.Sign(protocol.RouteRequest, protocol.EnrolRequest{Signed: signed, CSR: h.CSRPEM(), Context: protocol.Context{Port: "old"}})
	ok(t, post(b, protocol.RouteRequest, header, body, nil))
	h.Context.Port = "new"
	must.Get(h.Request())
	refused(t, post(b, protocol.RouteRequest, header, body, nil), protocol.CodeChallenge)
	equal(t, "port", port(), "new")
}

func TestWordsOutliveARestartAndAnExpiry(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	h := b.NewHost()
	first := must.Get(h.Request())
	b.Restart()
	refused(t, errOf(h.Status(0)), protocol.CodeNotFound)
	equal(t, "words", must.Get(h.Request()).Fingerprint, first.Fingerprint)
	b.Advance(30*time.Minute + time.Second)
	equal(t, "status", must.Get(h.Status(0)).Status, protocol.StatusExpired)
	refused(t, b.Admin(protocol.AdminApprove, protocol.Approval{Words: first.Fingerprint}, nil, first.EnrolID), protocol.CodeNotFound)
	equal(t, "status", must.Get(h.Request()).Status, protocol.StatusPending)
}

func TestExpiryWakesAPoll(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{RequestTTL: time.Second})
	h := b.NewHost()
	must.Get(h.Request())
	equal(t, "status", must.Get(h.Status(50)).Status, protocol.StatusExpired)
}

func TestDenialIsKeptAndLapses(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	h := b.NewHost()
	answer := must.Get(h.Request())
	ok(t, b.Admin(protocol.AdminDeny, nil, nil, answer.EnrolID))
	b.Restart()
	equal(t, "status", must.Get(h.Request()).Status, protocol.StatusDenied)
	refused(t, b.Admin(protocol.AdminApprove, protocol.Approval{Words: answer.Fingerprint}, nil, answer.EnrolID), protocol.CodeNotFound)
	equal(t, "audited context", eventsOf(b, protocol.EventDenied)[0].Denied[0].Context, h.Context)
	b.Advance(11 * time.Minute)
	ok(t, h.Enrol(named("")))
}

func TestConcurrentApprovalsMakeOneHost(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	answer := must.Get(b.NewHost().Request())
	var wg sync.WaitGroup
	hosts := make([]protocol.Host, 8)
	for i := range hosts {
		wg.Go(func() {
			must.Get(0, b.Admin(protocol.AdminApprove, protocol.Approval{Words: answer.Fingerprint}, &hosts[i], answer.EnrolID))
		})
	}
	wg.Wait()
	approvals := eventsOf(b, protocol.EventApproved)
	equal(t, "approvals", len(approvals), 1)
	for _, h := range hosts {
		equal(t, "host ID", h.ID, approvals[0].HostID)
	}
}

func TestNames(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	first := b.Enrol("Büro 12")
	refused(t, b.NewHost().Enrol(named("bÜro 12")), protocol.CodeConflict)
	for _, name := range []string{"=cmd()", `a"b`, strings.Repeat("n", 65), first.ID} {
		refused(t, b.NewHost().Enrol(named(name)), protocol.CodeBadRequest)
	}
	must.Get(act(b, "BÜRO 12", protocol.ActRetire))
	equal(t, "retired host by name", record(b, "Büro 12").ID, first.ID)
	equal(t, "reused name", b.Enrol("Büro 12").ID, record(b, "Büro 12").ID)
}
