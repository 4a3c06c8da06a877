package cafolder

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"math/big"
	"strings"
	"testing"
	"time"

	"fleetidentity/internal/trust"
)

func TestIssuerWhoseSignaturesDoNotFitATPM(t *testing.T) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	root := &x509.Certificate{
		Subject: pkix.Name{CommonName: "root"}, NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	issue := func(template *x509.Certificate, public any) []byte {
		der, err := x509.CreateCertificate(rand.Reader, template, root, public, key)
		if err != nil {
			t.Fatal(err)
		}
		return der
	}
	issuing := *root
	issuing.Subject.CommonName = "issuing"
	for bits, fits := range map[int]bool{3072: true, 4096: false} {
		public := &rsa.PublicKey{N: new(big.Int).SetBit(big.NewInt(1), bits-1, 1), E: 65537}
		_, err := ParseChain(trust.EncodePEM(issue(&issuing, public), issue(root, key.Public())))
		if (err == nil) != fits || err != nil && !strings.Contains(err.Error(), "do not fit") {
			t.Errorf("%d bits: %v", bits, err)
		}
	}
}
