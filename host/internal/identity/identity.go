// Package identity gives a host its identity and keeps it alive.
//
// [Read] says what the TPM holds. [Host.Sync] makes it what it should be: it
// enrols, repairs, renews, alerts, rotates and re-enrols, as far as its [Goal]
// allows. Every decision is made by one pure function, in lifecycle.go; the rest
// of the package gathers that function's facts and carries out its steps.
//
// The build tag noenrol leaves enrolment and re-enrolment out.
package identity

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"time"

	"fleetidentity/host/internal/client"
	"fleetidentity/host/internal/tpm"
	"fleetidentity/internal/trust"
)

const (
	// DefaultBundle is where an image keeps the fleet's CA chains.
	DefaultBundle = "/etc/fleet/ca.pem"
	// NoticePath holds a [Notice] as JSON while a running host re-enrols.
	NoticePath = "/run/fleet-renew/notice.json"
)

// Why a host has no identity to use. Each says what to do.
var (
	ErrNotEnrolled   = errors.New("this machine is not enrolled: run fleet-enrol, or boot an image that can enrol")
	ErrNoCertificate = errors.New("the TPM has a key but no good certificate: fleet-enrol resumes an enrolment, and fleet-renew fetches a lost certificate")
	ErrKeyLost       = errors.New("the TPM has a certificate but not its key: check the key's handle; if the key is gone, clear the TPM in the firmware setup, and have an admin approve the machine as a replacement")
	ErrNoEnrolment   = errors.New("this image cannot enrol: boot the provisioning image")
)

// Pair is a key with a good certificate for it. The certificate may have expired.
type Pair struct {
	Key         *tpm.Key
	Certificate *x509.Certificate
	Chain       []*x509.Certificate // from Certificate to its root; only Certificate without a bundle
	HostID      string
	NotAfter    time.Time // the earliest in Chain
}

// ValidAt reports whether a peer whose clock says now would accept the dates.
func (p *Pair) ValidAt(now time.Time) bool {
	return !now.Before(p.Certificate.NotBefore) && !now.After(p.NotAfter)
}

// TLS returns the pair as a client certificate, with its intermediates.
func (p *Pair) TLS() tls.Certificate {
	out := tls.Certificate{PrivateKey: p.Key, Leaf: p.Certificate}
	for _, cert := range p.Chain[:max(1, len(p.Chain)-1)] {
		out.Certificate = append(out.Certificate, cert.Raw)
	}
	return out
}

// Identity is what the TPM holds. Either pair may be nil.
type Identity struct {
	Current *Pair
	// Candidate is a new key that has its certificate and has not taken over yet.
	// Try it first: the broker may already have given up Current for it.
	Candidate *Pair

	contents tpm.Contents
	copies   [2]*certificate
}

// Read changes nothing and needs no network. It fails only if the TPM cannot be
// read. With a nil bundle, a certificate's signature goes unchecked.
func Read(t *tpm.TPM, bundle *trust.Bundle) (Identity, error) {
	contents, err := t.Read()
	if err != nil {
		return Identity{}, err
	}
	return (&examiner{bundle: bundle}).identity(contents), nil
}

// Pair returns the pair to use where there is no second try, or says why there is none.
func (id Identity) Pair() (*Pair, error) {
	switch f := id.facts(); {
	case id.Current != nil:
		return id.Current, nil
	case id.Candidate != nil:
		return id.Candidate, nil
	case id.contents.Foreign != nil:
		return nil, id.contents.Foreign
	case f.orphaned():
		return nil, ErrKeyLost
	case f.home == "" && f.next == "":
		return nil, ErrNotEnrolled
	}
	return nil, ErrNoCertificate
}

// Copies counts the NV indices that hold p's certificate.
func (id Identity) Copies(p *Pair) (n int) {
	for _, der := range id.contents.Certificates {
		if bytes.Equal(der, p.Certificate.Raw) {
			n++
		}
	}
	return n
}

// Changing reports whether a second key is in the TPM.
func (id Identity) Changing() bool { return id.contents.Keys[tpm.Next] != nil }

func (id Identity) facts() facts {
	c := id.contents
	return facts{
		home: c.Keys[tpm.Home].ID(), next: c.Keys[tpm.Next].ID(), noParent: c.NoParent, foreign: c.Foreign,
		main: id.copies[tpm.Main], backup: id.copies[tpm.Backup],
	}
}

// key returns the key with an ID, from the slot where it will stay if it is in both.
func (id Identity) key(keyID string) *tpm.Key {
	for _, key := range id.contents.Keys {
		if key != nil && key.ID() == keyID {
			return key
		}
	}
	return nil
}

func (id Identity) pair(c *certificate) *Pair {
	if c == nil {
		return nil
	}
	return &Pair{Key: id.key(c.key), Certificate: c.chain[0], Chain: c.chain, HostID: c.hostID, NotAfter: c.notAfter}
}

// examiner checks certificates, each once.
type examiner struct {
	bundle *trust.Bundle
	seen   map[string]*certificate
}

func (e *examiner) identity(contents tpm.Contents) Identity {
	id := Identity{contents: contents}
	for i, der := range contents.Certificates {
		id.copies[i] = e.examine(der)
	}
	f := id.facts()
	key, next := f.keys()
	id.Current, id.Candidate = id.pair(f.stored(key)), id.pair(f.stored(next))
	return id
}

// examine returns nil for what is not a certificate, and the same pointer for the same bytes.
func (e *examiner) examine(der []byte) *certificate {
	if c := e.seen[string(der)]; c != nil || len(der) == 0 {
		return c
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil
	}
	c := &certificate{
		key: trust.KeyID(leaf.RawSubjectPublicKeyInfo), hostID: trust.HostID(leaf),
		notBefore: leaf.NotBefore, notAfter: leaf.NotAfter, chain: []*x509.Certificate{leaf},
	}
	if leaf.IsCA || !slices.Equal(leaf.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}) {
		c.fault = errors.New("it is not for client authentication alone")
	} else if e.bundle != nil {
		c.chain, c.fault = client.VerifySince(e.bundle, leaf, x509.ExtKeyUsageClientAuth, time.Time{})
	}
	for _, cert := range c.chain {
		if cert.NotAfter.Before(c.notAfter) {
			c.notAfter = cert.NotAfter
		}
	}
	if e.seen == nil {
		e.seen = map[string]*certificate{}
	}
	e.seen[string(der)] = c
	return c
}
