package cafolder

import (
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"

	"fleetidentity/internal/trust"
)

// ParseChain returns the path from the first certificate in PEM text, which must be
// a CA that can sign all that a fleet needs, to a root among the others.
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
	var chains [][]*x509.Certificate
	for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth} {
		chains, err = first.Verify(x509.VerifyOptions{Roots: bundle.Roots, Intermediates: bundle.Intermediates, KeyUsages: []x509.ExtKeyUsage{usage}})
		if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.IncompatibleUsage {
			return nil, fmt.Errorf("the chain of %s must allow both clientAuth, for hosts, and serverAuth", first.Subject)
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", first.Subject, err)
		}
	}
	// Under a constraint on any kind of name, crypto/x509 refuses a URI that has no host.
	// A host's first certificate has no URI, so this would show only at its renewal.
	for _, cert := range chains[0] {
		if slices.ContainsFunc(cert.Extensions, func(e pkix.Extension) bool { return e.Id.Equal(nameConstraints) }) {
			return nil, fmt.Errorf("%s has name constraints, under which a host's name, urn:fleet:host:ID, does not verify; use a CA without them", cert.Subject)
		}
	}
	return chains[0], nil
}

var nameConstraints = asn1.ObjectIdentifier{2, 5, 29, 30}
