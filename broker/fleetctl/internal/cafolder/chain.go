package cafolder

import (
	"crypto/rsa"
	"crypto/x509"
	"fmt"

	"fleetidentity/internal/trust"
)

// ParseChain returns the path from the first certificate in PEM text, which must be
// a CA that can sign CRLs, to a root among the others.
func ParseChain(text []byte) ([]*x509.Certificate, error) {
	bundle, err := trust.Parse(text)
	if err != nil {
		return nil, err
	}
	first := bundle.Certificates[0]
	if usage := x509.KeyUsageCertSign | x509.KeyUsageCRLSign; !first.IsCA || first.KeyUsage&usage != usage {
		return nil, fmt.Errorf("%s may not sign both certificates and CRLs", first.Subject)
	}
	if key, ok := first.PublicKey.(*rsa.PublicKey); ok && key.N.BitLen() > 3072 {
		return nil, fmt.Errorf("%s has an RSA key of %d bits, whose certificates do not fit a host's TPM; use an EC key, or at most 3072 bits", first.Subject, key.N.BitLen())
	}
	chains, err := first.Verify(x509.VerifyOptions{Roots: bundle.Roots, Intermediates: bundle.Intermediates, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", first.Subject, err)
	}
	return chains[0], nil
}
