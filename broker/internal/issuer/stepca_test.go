package issuer

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"math/big"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"fleetidentity/internal/trust"
)

// selfSigned returns a CA with the given name.
func selfSigned(name string) *Builtin {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	return &Builtin{Key: key, Cert: must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))))}
}

// standIn returns a client of ca, whose answers come from handler.
func standIn(t *testing.T, ca *Builtin, handler http.HandlerFunc) *stepCA {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return &stepCA{url: server.URL, key: ca.Key, cert: ca.Cert, client: server.Client()}
}

func TestAFirstCertificateLeavesRoomForItsRenewals(t *testing.T) {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	csr := must(x509.ParseCertificateRequest(must(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key))))
	first := Request{CSR: csr, Name: "ws-1", Now: time.Now(), Lifetime: time.Hour}
	renewal := first
	renewal.URI = trust.HostURIPrefix + strings.Repeat("0", 32)
	accepted, refused := 0, 0
	for length := 450; length < 750; length += 10 {
		ca := selfSigned(strings.Repeat("x", length))
		_, err := standIn(t, ca, func(w http.ResponseWriter, r *http.Request) {
			_ = json.NewEncoder(w).Encode(object{"crt": string(trust.EncodePEM(must(ca.Sign(r.Context(), first)).Raw))})
		}).Sign(t.Context(), first)
		switch size := len(must(ca.Sign(t.Context(), renewal)).Raw); {
		case err == nil && size <= maxHostCertificate:
			accepted++
		case err != nil && strings.Contains(err.Error(), "its TPM holds") && size > maxHostCertificate-16:
			refused++
		default:
			t.Errorf("renewals of %d bytes: %v", size, err)
		}
	}
	if accepted == 0 || refused == 0 {
		t.Errorf("%d accepted, %d refused", accepted, refused)
	}
}

func TestRevokingStopsWhenStepCAGivesNoAnswer(t *testing.T) {
	ca := selfSigned("CA")
	var tries atomic.Int32
	step := standIn(t, ca, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			tries.Add(1)
			panic(http.ErrAbortHandler)
		}
		_, _ = w.Write(must(ca.CRL(r.Context(), time.Now(), nil)))
	})
	der, err := step.CRL(t.Context(), time.Now(), []x509.RevocationListEntry{{SerialNumber: big.NewInt(1)}, {SerialNumber: big.NewInt(2)}})
	if err == nil || der == nil || tries.Load() != 1 {
		t.Errorf("%d tries, a list of %d bytes, %v", tries.Load(), len(der), err)
	}
}

func TestAnotherIssuersCRLIsNotPassedOn(t *testing.T) {
	der, err := standIn(t, selfSigned("CA"), func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write(must(selfSigned("CA").CRL(r.Context(), time.Now(), nil)))
	}).CRL(t.Context(), time.Now(), nil)
	if err == nil || der != nil {
		t.Errorf("a list of %d bytes, %v", len(der), err)
	}
}

func TestANewIntermediatesLeafIsRefused(t *testing.T) {
	r := Request{CSR: NewCSR(NewKey()), Name: "ws-1", Now: time.Now(), Lifetime: time.Hour}
	_, err := standIn(t, selfSigned("CA"), func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(object{"crt": string(trust.EncodePEM(must(selfSigned("CA").Sign(t.Context(), r)).Raw))})
	}).Sign(t.Context(), r)
	if err == nil || !strings.Contains(err.Error(), "something other than was asked") {
		t.Errorf("got %v", err)
	}
}
