package scenario

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"fleetidentity/broker/brokertest"
	"fleetidentity/broker/internal/issuer"
	"fleetidentity/broker/internal/statedir"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
	"fleetidentity/simtest/must"
)

func as(t *testing.T, b *broker, admin protocol.Admin) *brokertest.Client {
	creds, c := filepath.Join(t.TempDir(), "creds"), *b.Client
	ok(t, statedir.WriteCredential(b.Dir, creds, admin))
	ok(t, c.Use(creds))
	return &c
}

func TestAHostCertificateIsNoCredential(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	h := b.Enrol("admin")
	config := b.AdminHTTP().Transport.(*http.Transport).TLSClientConfig.Clone()
	for _, cert := range []*tls.Certificate{{}, {Certificate: [][]byte{h.Cert}, PrivateKey: h.Key}} {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return cert, nil }
		resp, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: config.Clone()}}).Get(b.AdminURL + "/enrol/pending")
		if err == nil {
			resp.Body.Close()
			t.Fatalf("the admin listener answered %s", resp.Status)
		}
	}
}

func TestAddingAndRemovingAdmins(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	request := protocol.CertificateRequest{Name: "second", CSR: issuer.NewCSR(issuer.NewKey()).Raw}
	ok(t, b.Admin(protocol.AdminAddAdmin, request, nil))
	refused(t, b.Admin(protocol.AdminAddAdmin, request, nil), protocol.CodeConflict)
	third := as(t, b, protocol.Admin{Name: "third", Role: protocol.RoleAdmin})
	ok(t, third.Admin(protocol.AdminPending, nil, nil))
	equal(t, "admins", len(get[[]protocol.Admin](b, protocol.AdminAdmins)), 3)

	ok(t, b.Admin(protocol.AdminRemoveAdmin, nil, nil, "third"))
	refused(t, third.Admin(protocol.AdminPending, nil, nil), protocol.CodeForbidden) // on its open connection
	third.CloseIdle()
	b.Restart()
	refused(t, third.Admin(protocol.AdminHealth, nil, nil), protocol.CodeForbidden)
	refused(t, b.Admin(protocol.AdminRemoveAdmin, nil, nil, "admin"), protocol.CodeNotFound)
}

func TestOnlyAManagerNamesTheApprover(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	manager := as(t, b, protocol.Admin{Name: "console", Role: protocol.RoleManager})
	answer := must.Get(b.NewHost().Request())
	approve := func(c *brokertest.Client) error {
		_, _, err := brokertest.Do(c.AdminHTTP(), http.MethodPost, b.AdminURL+"/enrol/approve/"+answer.EnrolID,
			http.Header{protocol.HeaderApprover: {"night+shift"}}, []byte(`{"words":"`+answer.Fingerprint+`"}`), nil)
		return err
	}
	refused(t, approve(b.Client), protocol.CodeForbidden)
	ok(t, approve(manager))
	e := eventsOf(b, protocol.EventApproved)[0]
	equal(t, "approver", e.Host.Approver+" via "+e.Via, "night shift via console")
	refused(t, manager.Admin(protocol.AdminAdmins, nil, nil), protocol.CodeForbidden)
}

func TestAServiceGetsOnlyItsOwnNames(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	service := as(t, b, protocol.Admin{Name: "web", Role: protocol.RoleService, ServerNames: []string{"boot.example"}})
	ask := func(c *brokertest.Client, name string) (out protocol.Certificate, err error) {
		err = c.Admin(protocol.AdminCertificate, protocol.CertificateRequest{CSR: issuer.NewCSR(issuer.NewKey()).Raw, ServerNames: []string{name}}, &out)
		return out, err
	}
	leaf := must.Get(trust.DecodePEM([]byte(must.Get(ask(service, "boot.example")).PEM)))[0]
	ok(t, errOf(b.Bundle.Verify(leaf, x509.ExtKeyUsageServerAuth, b.Now())))
	equal(t, "URIs", len(leaf.URIs), 0)
	if _, err := b.Bundle.Verify(leaf, x509.ExtKeyUsageClientAuth, b.Now()); err == nil {
		t.Fatal("a server could pass as a host")
	}
	refused(t, errOf(ask(service, "radius.example")), protocol.CodeForbidden)
	refused(t, errOf(ask(b.Client, trust.BrokerURI)), protocol.CodeBadRequest)
	refused(t, service.Admin(protocol.AdminPending, nil, nil), protocol.CodeForbidden)
	refused(t, service.Admin(protocol.AdminAct, nil, nil, "x", protocol.ActRevoke), protocol.CodeForbidden)
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	b.Enrol("")
	text := string(get[[]byte](b, protocol.AdminMetrics))
	for _, want := range []string{
		`fleet_hosts{state="active"} 1` + "\n", "fleet_problems 0\n",
		"\nfleet_ca_expiry_seconds 630", "\nfleet_crl_expiry_seconds 181", "\nfleet_soonest_host_expiry_seconds 259",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}
