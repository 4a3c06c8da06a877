package issuer

import (
	"context"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"math/big"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"fleetidentity/internal/atomicfile"
	"fleetidentity/internal/trust"
)

// BuiltinLifetime is how long a new built-in CA lasts.
const BuiltinLifetime = 20 * 365 * 24 * time.Hour

// backdate lets a verifier whose clock is a little slow accept a new signature.
const backdate = 5 * time.Minute

// Builtin is a CA whose key is in a file.
type Builtin struct {
	Cert *x509.Certificate
	Key  *ecdsa.PrivateKey
}

// Create makes a self-signed CA in a new folder, which appears whole or not at all.
func Create(folder, name string, notBefore, notAfter time.Time) error {
	key := NewKey()
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: name + " " + rand.Text()[:8]}, // two CAs must not share a subject
		NotBefore: notBefore.Add(-backdate), NotAfter: notAfter,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		IsCA:     true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	if err != nil {
		return err
	}
	return WriteFolder(folder, map[string][]byte{ChainFile: trust.EncodePEM(der), KeyFile: KeyPEM(key)})
}

// WriteFolder makes a private folder of files, which appears whole or not at
// all. It fails if the folder already holds anything.
func WriteFolder(folder string, files map[string][]byte) error {
	parent := filepath.Dir(filepath.Clean(folder))
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return err
	}
	temp, err := os.MkdirTemp(parent, ".new")
	if err != nil {
		return err
	}
	defer os.RemoveAll(temp)
	for name, data := range files {
		if err := atomicfile.Write(filepath.Join(temp, name), data, 0o600); err != nil {
			return err
		}
	}
	_ = os.Remove(folder) // succeeds only on an empty folder
	if err := os.Rename(temp, folder); err != nil {
		return err
	}
	return atomicfile.SyncDir(parent)
}

// Sign implements [Issuer].
func (b *Builtin) Sign(_ context.Context, r Request) (*x509.Certificate, error) {
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: r.Name},
		NotBefore: r.Now.Add(-min(backdate, r.Lifetime/10)), NotAfter: r.Now.Add(r.Lifetime),
		ExtKeyUsage: r.usage(),
	}
	if r.URI != "" {
		uri, err := url.Parse(r.URI)
		if err != nil {
			return nil, err
		}
		template.URIs = []*url.URL{uri}
	}
	return b.SignTemplate(template, r.ServerNames, r.CSR.PublicKey)
}

// SignTemplate completes a leaf with its SANs and a random 128-bit serial, and signs it.
func (b *Builtin) SignTemplate(template *x509.Certificate, names []string, key any) (*x509.Certificate, error) {
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	var serial [16]byte
	rand.Read(serial[:])
	serial[0] |= 0x10 // so that every tool prints 32 digits
	template.SerialNumber = new(big.Int).SetBytes(serial[:])
	template.KeyUsage = x509.KeyUsageDigitalSignature
	// The serial makes each message new, so RFC 6979 is as safe as a random nonce, and cheaper.
	der, err := x509.CreateCertificate(nil, template, b.Cert, key, b.Key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// CRL implements [Issuer].
func (b *Builtin) CRL(_ context.Context, now time.Time, revoked []x509.RevocationListEntry) ([]byte, error) {
	return x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
		Number:     big.NewInt(now.UnixNano()), // grows across restarts and restores
		ThisUpdate: now.Add(-backdate), NextUpdate: now.Add(CRLLifetime),
		RevokedCertificateEntries: revoked,
	}, b.Cert, b.Key)
}
