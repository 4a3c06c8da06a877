package adminclient

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"fleetidentity/internal/atomicfile"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

// NewKey returns a new P-256 key as PEM, and its CSR for a [protocol.CertificateRequest].
func NewKey() (keyPEM, csr []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, nil, err
	}
	csr, err = x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), csr, err
}

// RefreshCertificate keeps a server's key and chain in the one PEM file at path,
// so that the two always change together. It replaces them when they are missing,
// past half-life, short of a name or from a CA that the fleet has dropped, and
// only with a pair that it has checked. Call it hourly or so.
//
// It returns the pair now in the file. When it fails, that is the old pair if
// there is one, so that a server can start while the broker is down.
func (c *Client) RefreshCertificate(ctx context.Context, path string, names []string) (pair *tls.Certificate, renewed bool, err error) {
	old, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, false, err
	}
	if loaded, err := tls.X509KeyPair(old, old); err == nil {
		pair = &loaded
	}
	caPEM, err := c.CA(ctx)
	if err != nil {
		return pair, false, err
	}
	bundle, err := trust.Parse(caPEM)
	if err != nil {
		return pair, false, fmt.Errorf("the broker's CA bundle: %w", err)
	}
	if pair != nil && serves(pair.Leaf, bundle, names) == nil && time.Until(pair.Leaf.NotAfter) > time.Since(pair.Leaf.NotBefore) {
		return pair, false, nil
	}

	key, csr, err := NewKey()
	if err != nil {
		return pair, false, err
	}
	issued, err := c.Certificate(ctx, protocol.CertificateRequest{CSR: csr, ServerNames: names})
	if err != nil {
		return pair, false, err
	}
	content := append(key, issued.PEM...)
	fresh, err := tls.X509KeyPair(content, content)
	if err == nil {
		err = serves(fresh.Leaf, bundle, names)
	}
	if err != nil {
		return pair, false, fmt.Errorf("the new certificate is unusable, so %s is unchanged: %w", path, err)
	}
	if err := atomicfile.Write(path, content, 0o600); err != nil {
		return pair, false, err
	}
	return &fresh, true, nil
}

func serves(leaf *x509.Certificate, bundle *trust.Bundle, names []string) error {
	for _, name := range names {
		if err := leaf.VerifyHostname(name); err != nil {
			return err
		}
	}
	_, err := bundle.Verify(leaf, x509.ExtKeyUsageServerAuth, time.Now())
	return err
}
