// Package issuer signs certificates and CRLs, with the built-in CA or with step-ca.
//
// [Load] reads the CAs of a broker's folder, oldest first. Each lives in
// ca/<number>/ as [ChainFile] and [KeyFile]. With [StepCAFile] beside them, the
// key is that of step-ca's provisioners; without, it is the CA's own.
package issuer

import (
	"context"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"fleetidentity/internal/atomicfile"
	"fleetidentity/internal/trust"
)

// The files of the CAs, in a broker's folder.
const (
	BundleFile = "ca.pem" // every chain, for images and RADIUS
	Folder     = "ca"
	ChainFile  = "chain.pem" // the issuing certificate first, the root last
	KeyFile    = "key.pem"
	StepCAFile = "step-ca.json" // a StepCAConfig
)

// CRLLifetime is long because a stale CRL makes RADIUS refuse the whole fleet.
const CRLLifetime = 21 * 24 * time.Hour

// Request describes a leaf. Of the CSR, only the key is used.
type Request struct {
	CSR  *x509.CertificateRequest
	Name string
	URI  string // optional
	// ServerNames, if any, make the leaf serverAuth only; otherwise it is clientAuth only.
	ServerNames []string
	Now         time.Time
	Lifetime    time.Duration
}

func (r Request) usage() []x509.ExtKeyUsage {
	if len(r.ServerNames) > 0 {
		return []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	}
	return []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
}

// An Issuer is one way of signing.
type Issuer interface {
	Sign(context.Context, Request) (*x509.Certificate, error)
	// CRL returns a DER CRL that lists at least the given entries.
	CRL(ctx context.Context, now time.Time, revoked []x509.RevocationListEntry) ([]byte, error)
}

// A CA is an issuer with its chain.
type CA struct {
	Issuer
	*trust.Bundle
	Number   int
	ID       string    // trust.KeyID of the issuing certificate
	NotAfter time.Time // the earliest expiry in the chain
}

// Issue signs a leaf that does not outlive the chain, so that the leaf's own
// half-life is always early enough to renew by.
func (ca *CA) Issue(ctx context.Context, r Request) (*x509.Certificate, error) {
	r.Lifetime = min(r.Lifetime, ca.NotAfter.Sub(r.Now))
	if r.Lifetime < time.Second {
		return nil, fmt.Errorf("CA %d expired on %s; add a new one", ca.Number, ca.NotAfter.Format(time.DateOnly))
	}
	return ca.Sign(ctx, r)
}

// ChainPEM returns leaf and the intermediates that a server presents with it.
func (ca *CA) ChainPEM(leaf *x509.Certificate) []byte {
	out := trust.EncodePEM(leaf.Raw)
	for _, cert := range ca.Certificates[:len(ca.Certificates)-1] {
		out = append(out, trust.EncodePEM(cert.Raw)...)
	}
	return out
}

// Load returns the CAs in a broker's folder, oldest first.
func Load(dir string) ([]*CA, error) {
	entries, err := os.ReadDir(filepath.Join(dir, Folder))
	if err != nil {
		return nil, err
	}
	var cas []*CA
	for _, entry := range entries {
		if number, err := strconv.Atoi(entry.Name()); err == nil {
			ca, err := LoadOne(filepath.Join(dir, Folder, entry.Name()))
			if err != nil {
				return nil, fmt.Errorf("CA %d: %w", number, err)
			}
			ca.Number = number
			cas = append(cas, ca)
		}
	}
	if len(cas) == 0 {
		return nil, fmt.Errorf("no CA in %s", filepath.Join(dir, Folder))
	}
	slices.SortFunc(cas, func(a, b *CA) int { return a.Number - b.Number })
	return cas, nil
}

// LoadOne reads the folder of one CA.
func LoadOne(folder string) (*CA, error) {
	bundle, err := trust.Load(filepath.Join(folder, ChainFile))
	if err != nil {
		return nil, err
	}
	key, err := ReadKey(filepath.Join(folder, KeyFile))
	if err != nil {
		return nil, err
	}
	cert := bundle.Certificates[0]
	first := slices.MinFunc(bundle.Certificates, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	ca := &CA{Bundle: bundle, ID: trust.KeyID(cert.RawSubjectPublicKeyInfo), NotAfter: first.NotAfter}
	config, err := os.ReadFile(filepath.Join(folder, StepCAFile))
	switch {
	case err == nil:
		ca.Issuer, err = newStepCA(config, bundle, key)
	case os.IsNotExist(err) && key.PublicKey.Equal(cert.PublicKey):
		ca.Issuer, err = &Builtin{Cert: cert, Key: key}, nil
	case os.IsNotExist(err):
		err = fmt.Errorf("%s is not the key of the first certificate in %s", KeyFile, ChainFile)
	}
	return ca, err
}

// BundlePEM returns the chains of all the CAs.
func BundlePEM(cas []*CA) []byte {
	var out []byte
	for _, ca := range cas {
		for _, cert := range ca.Certificates {
			out = append(out, trust.EncodePEM(cert.Raw)...)
		}
	}
	return out
}

// WriteBundle brings a folder's [BundleFile] in step with its CAs.
func WriteBundle(dir string) error {
	cas, err := Load(dir)
	if err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(dir, BundleFile), BundlePEM(cas), 0o644)
}
