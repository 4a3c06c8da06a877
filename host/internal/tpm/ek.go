package tpm

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/google/go-tpm/tpm2"
)

// EK is the TPM's endorsement key. Nothing about it is stored by us.
type EK struct {
	Hash        string // SHA-256 of its PKIX form, in hex
	Kind        string // such as "RSA-2048" or "P-256"
	Certificate []byte // as read from NV; nil if there is none or it cannot be read
	Chain       [][]byte
	// Plain is set beside a high-range EK. It is the P-256 EK with no certificate,
	// by which a list or the broker may know this machine.
	Plain *EK

	tpm      *TPM
	mould    mould
	template []byte
	object   *object
	handle   tpm2.TPMHandle // if it is persistent
	// Otherwise it is loaded from saved: making an RSA key again would take a chip seconds.
	saved []byte // TPMS_CONTEXT
}

// EK picks the same key every time: the first of the low range for which NV has a
// certificate, well formed or not; else the first of the high range that its
// certificate names; else the P-256 one. A TPM that refuses gives [ErrNoEK].
func (t *TPM) EK() (ek *EK, err error) {
	if err := t.Do(func(s *Session) error {
		ek, err = s.chooseEK()
		return err
	}); err != nil {
		return nil, err
	}
	return ek, nil
}

func (s *Session) chooseEK() (*EK, error) {
	if err := s.sweep(); err != nil {
		return nil, err
	}
	indices, err := s.handles(lowRange[0].index)
	if err != nil {
		return nil, err
	}
	nv := vendorNV{s, indices}
	for _, p := range lowRange {
		if index, err := nv.index(p.index); err != nil {
			return nil, err
		} else if index.has(nvWritten) {
			return nv.certifiedEK(p)
		}
	}
	plain := &EK{tpm: s.tpm, Kind: plainProfile.kind}
	plain.mould, plain.template = plainProfile.template(nil, nil)
	if err := plain.derive(s); err != nil {
		return nil, err
	}
	for _, p := range highRange {
		if !slices.Contains(indices, p.index) {
			continue
		}
		switch ek, err := nv.certifiedEK(p); {
		case err == nil && ek.certifies(ek.object):
			ek.Plain = plain
			return ek, nil
		case err != nil && !errors.Is(err, ErrNoEK):
			return nil, err
		}
	}
	return plain, nil
}

// certifiedEK finds the key that p's certificate should be for.
func (nv vendorNV) certifiedEK(p profile) (*EK, error) {
	ek := &EK{tpm: nv.tpm, Kind: p.kind}
	var nonce, template []byte
	parts := []*[]byte{&ek.Certificate, &nonce, &template} // in consecutive indices
	if p.index >= firstHighIndex {
		parts = []*[]byte{&ek.Certificate, &template}
	}
	var err error
	for i, part := range parts {
		if *part, err = nv.read(p.index + tpm2.TPMHandle(i)); err != nil {
			return nil, err
		}
	}
	if ek.Chain, err = nv.chain(); err != nil {
		return nil, err
	}
	ek.mould, ek.template = p.template(template, nonce)
	return ek, ek.locate(nv.Session)
}

// locate prefers a persisted copy. Any owner can store any key at those handles,
// and clearing the TPM removes it, so it is only a short cut to the certified key.
func (ek *EK) locate(s *Session) error {
	handles, err := s.handles(firstEKHandle)
	if err != nil {
		return err
	}
	for _, handle := range handles {
		if handle > lastEKHandle {
			break
		}
		o, err := s.object(handle)
		if err != nil {
			return err
		}
		if o != nil && ek.certifies(o) {
			ek.handle = handle
			return ek.describe(o)
		}
	}
	return ek.derive(s)
}

// certifies does not parse the certificate, which real chips have malformed.
func (ek *EK) certifies(o *object) bool {
	key, _ := ek.mould.unique(o)
	return ek.mould.made(o) && bytes.Contains(ek.Certificate, key)
}

func (ek *EK) derive(s *Session) (err error) {
	handle, o, err := s.createPrimary(tpm2.TPMRHEndorsement, nil, ek.template)
	if err != nil {
		return explainEK("making it", err)
	}
	defer s.release(handle, &err)
	if ek.saved, err = s.raw(tpm2.TPMSTNoSessions, tpm2.TPMCCContextSave, appendWords(nil, uint32(handle))); err != nil {
		return explainEK("saving it", err)
	}
	return ek.describe(o)
}

func (ek *EK) describe(o *object) error {
	spki, err := pkix(o.area)
	if err != nil {
		return fmt.Errorf("%w (%w)", ErrNoEK, err)
	}
	sum := sha256.Sum256(spki)
	ek.Hash, ek.object = hex.EncodeToString(sum[:]), o
	return nil
}

func pkix(area []byte) ([]byte, error) {
	parsed, err := tpm2.Unmarshal[tpm2.TPMTPublic](area)
	if err != nil {
		return nil, err
	}
	public, err := tpm2.Pub(*parsed)
	if err != nil {
		return nil, err
	}
	return x509.MarshalPKIXPublicKey(public)
}

func explainEK(doing string, err error) error {
	if refused(err) {
		return fmt.Errorf("%w: remove the endorsement password, or enable the endorsement hierarchy in the firmware setup (%s: %s)", ErrNoEK, doing, err.Error())
	}
	return explain("using the EK", err)
}
