package cafolder

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"math/big"
	"net/url"
	"strings"
	"testing"
	"time"

	"fleetidentity/broker/internal/issuer"
	"fleetidentity/internal/trust"
	"fleetidentity/simtest/must"
)

var key = issuer.NewKey()

func template(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour), PublicKey: key.Public(),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
}

func issue(cert, parent *x509.Certificate) []byte {
	return must.Get(x509.CreateCertificate(rand.Reader, cert, parent, cert.PublicKey, key))
}

func TestAChainThatCannotServeAFleetIsRefused(t *testing.T) {
	rsaKey := func(bits int) *rsa.PublicKey {
		return &rsa.PublicKey{N: new(big.Int).SetBit(big.NewInt(1), bits-1, 1), E: 65537}
	}
	type cert = *x509.Certificate
	for _, test := range []struct {
		change func(issuing, root cert)
		want   string
	}{
		{func(c, _ cert) { c.PublicKey = rsaKey(3072) }, ""},
		{func(c, _ cert) { c.PublicKey = rsaKey(4096) }, "do not fit"},
		{func(c, _ cert) { c.KeyUsage = x509.KeyUsageCertSign }, "both certificates and CRLs"},
		{func(c, _ cert) {
			c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth}
		}, ""},
		{func(c, _ cert) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth} }, "must allow both"},
		{func(c, _ cert) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth} }, "must allow both"},
		{func(c, _ cert) { c.PermittedDNSDomains = []string{"example.org"} }, "CN=issuing has name constraints"},
		{func(_, c cert) { c.ExcludedDNSDomains = []string{"example.org"} }, "CN=root has name constraints"},
	} {
		issuing, root := template("issuing"), template("root")
		test.change(issuing, root)
		_, err := ParseChain(trust.EncodePEM(issue(issuing, root), issue(root, root)))
		if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}

// If this fails, crypto/x509 has changed, and [ParseChain] may admit constraints on DNS names.
func TestAHostsURNDoesNotVerifyUnderNameConstraints(t *testing.T) {
	root, leaf := template("root"), template("host")
	root.PermittedDNSDomains = []string{"example.org"}
	bundle := must.Get(trust.Parse(trust.EncodePEM(issue(root, root))))
	for _, uris := range [][]*url.URL{nil, {must.Get(url.Parse("urn:fleet:host:0a"))}} {
		leaf.URIs = uris
		if _, err := bundle.Verify(must.Get(x509.ParseCertificate(issue(leaf, root))), x509.ExtKeyUsageClientAuth, time.Now()); (err == nil) != (uris == nil) {
			t.Errorf("with the URIs %v: %v", uris, err)
		}
	}
}
