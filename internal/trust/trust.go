// Package trust reads what a fleet certificate says and checks it against the
// fleet's CA bundle.
//
// [Load] a [Bundle] once, then [Bundle.Verify] leaves against it. [HostID] and
// [KeyID] are the two names by which everything else refers to a host and a key.
package trust

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
)

const (
	// BrokerURI is the SAN that only the broker's own certificate carries.
	BrokerURI = "urn:fleet:broker"
	// HostURIPrefix starts the SAN that carries a host ID.
	HostURIPrefix = "urn:fleet:host:"
)

// HostID returns the host that a leaf names: its SAN if it has one, else its serial.
func HostID(leaf *x509.Certificate) string {
	for _, uri := range leaf.URIs {
		if id, ok := strings.CutPrefix(uri.String(), HostURIPrefix); ok {
			return id
		}
	}
	return Serial(leaf)
}

// Serial returns a certificate's serial as 32 lower-case hex digits.
func Serial(cert *x509.Certificate) string { return fmt.Sprintf("%032x", cert.SerialNumber) }

// KeyID names a key by the first 128 bits of the SHA-256 of its PKIX form, in hex.
func KeyID(spki []byte) string {
	sum := sha256.Sum256(spki)
	return hex.EncodeToString(sum[:16])
}

// A Bundle is one or more CA chains. Self-signed certificates are its roots.
type Bundle struct {
	Certificates         []*x509.Certificate
	Roots, Intermediates *x509.CertPool
}

// Load reads a bundle from a PEM file.
func Load(path string) (*Bundle, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	bundle, err := Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return bundle, nil
}

// Parse reads a bundle from PEM text.
func Parse(data []byte) (*Bundle, error) {
	certs, err := DecodePEM(data)
	if err != nil {
		return nil, err
	}
	b := &Bundle{Certificates: certs, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	rooted := false
	for _, cert := range certs {
		if bytes.Equal(cert.RawSubject, cert.RawIssuer) {
			b.Roots.AddCert(cert)
			rooted = true
		} else {
			b.Intermediates.AddCert(cert)
		}
	}
	if !rooted {
		return nil, errors.New("no root certificate in the CA bundle; it needs the whole chain")
	}
	return b, nil
}

// Verify checks that leaf chains to the bundle for usage at the given time, and
// returns the chain, leaf first.
func (b *Bundle) Verify(leaf *x509.Certificate, usage x509.ExtKeyUsage, at time.Time) ([]*x509.Certificate, error) {
	chains, err := leaf.Verify(x509.VerifyOptions{
		Roots: b.Roots, Intermediates: b.Intermediates, CurrentTime: at, KeyUsages: []x509.ExtKeyUsage{usage},
	})
	if err != nil {
		return nil, err
	}
	return chains[0], nil
}

// DecodePEM returns the certificates in PEM text, and fails if there are none.
func DecodePEM(data []byte) ([]*x509.Certificate, error) {
	var certs []*x509.Certificate
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("certificate %d: %w", len(certs)+1, err)
		}
		certs = append(certs, cert)
	}
	if len(certs) == 0 {
		return nil, errors.New("no PEM certificate found")
	}
	return certs, nil
}

// EncodePEM returns DER certificates as PEM text.
func EncodePEM(ders ...[]byte) []byte {
	var out []byte
	for _, der := range ders {
		out = append(out, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return out
}
