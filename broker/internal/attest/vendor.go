package attest

import (
	"crypto/rsa"
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

// These bound the work that a stranger's chain can cause.
const maxChain, maxRSABits = 8, 4096

// LoadRoots reads vendors' certificates, PEM or DER. Each is an anchor, root or not.
func LoadRoots(paths []string) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		certs, err := x509.ParseCertificates(data)
		if err != nil || len(certs) == 0 {
			if certs, err = trust.DecodePEM(data); err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
		}
		for _, cert := range certs {
			pool.AddCert(cert)
		}
	}
	return pool, nil
}

// nextCertificate cuts by the DER length: NV pads with 0x00, 0x11 or 0xFF.
func nextCertificate(data []byte) (*x509.Certificate, []byte, error) {
	var outer asn1.RawValue
	rest, err := asn1.Unmarshal(data, &outer)
	if err != nil {
		return nil, nil, err
	}
	cert, err := x509.ParseCertificate(outer.FullBytes)
	return cert, rest, err
}

// vendor returns the name of the anchor that vouches for ek.
func (v *Verifier) vendor(e *protocol.Evidence, ek publicKey, now time.Time) (string, error) {
	if len(e.EKCert) == 0 {
		return "", errors.New("the TPM holds no EK certificate")
	}
	cert, _, err := nextCertificate(e.EKCert)
	switch {
	case err != nil:
		return "", fmt.Errorf("the EK certificate is malformed: %w", err)
	case cert.PublicKey == nil:
		return "", errors.New("the EK certificate's key type is not one of TPM 2.0; it may be a TPM 1.2's")
	case !ek.Equal(cert.PublicKey):
		return "", errors.New("the EK certificate is for another EK")
	case v.Roots == nil:
		return "", fmt.Errorf("no vendor bundle is configured to check a certificate from %s", cert.Issuer)
	}
	// The TCG profile puts the TPM's make in a critical SAN that holds only a directory name.
	cert.UnhandledCriticalExtensions = slices.DeleteFunc(cert.UnhandledCriticalExtensions, asn1.ObjectIdentifier{2, 5, 29, 17}.Equal)
	chains, err := cert.Verify(x509.VerifyOptions{
		Roots: v.Roots, Intermediates: intermediates(e.EKChain), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	})
	if err != nil {
		return "", fmt.Errorf("%w; the EK certificate's issuer is %s", err, cert.Issuer)
	}
	return chains[0][len(chains[0])-1].Subject.String(), nil
}

// intermediates reads the chain in NV. An index may hold several certificates,
// and a certificate may run on into the next index.
func intermediates(indices [][]byte) *x509.CertPool {
	pool, data := x509.NewCertPool(), slices.Concat(indices...)
	for range maxChain {
		start := slices.Index(data, 0x30) // past any padding
		if start < 0 {
			break
		}
		cert, rest, err := nextCertificate(data[start:])
		if data = rest; err != nil {
			continue
		}
		if key, ok := cert.PublicKey.(*rsa.PublicKey); !ok || key.N.BitLen() <= maxRSABits {
			pool.AddCert(cert)
		}
	}
	return pool
}
