package tpm

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"encoding/asn1"
	"errors"
	"fmt"
	"io"
	"math/big"
	"slices"

	"github.com/google/go-tpm/tpm2"

	"fleetidentity/internal/trust"
)

// Key is a signing key in the TPM. It follows the key from one slot to the other.
type Key struct {
	tpm    *TPM
	slot   Slot
	area   []byte // TPMT_PUBLIC
	name   []byte
	public *ecdsa.PublicKey
	spki   []byte
}

// spkiStart is the PKIX form of every P-256 key, up to its point.
const spkiStart = "\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00"

func (t *TPM) newKey(slot Slot, o *object) (*Key, error) {
	// A TPM may drop a coordinate's leading zeros.
	pad := func(b []byte) []byte { return append(make([]byte, max(0, 32-len(b))), b...) }
	x, y := keyMould.unique(o)
	spki := slices.Concat([]byte(spkiStart), []byte{4}, pad(x), pad(y))
	public, err := ecdsa.ParseUncompressedPublicKey(elliptic.P256(), spki[len(spkiStart):])
	if err != nil {
		return nil, explain("reading the key", err)
	}
	return &Key{tpm: t, slot: slot, area: o.area, name: o.name, public: public, spki: spki}, nil
}

// Public returns an *ecdsa.PublicKey.
func (k *Key) Public() crypto.PublicKey { return k.public }

// SPKI returns the public key in PKIX form.
func (k *Key) SPKI() []byte { return k.spki }

// ID returns the key's trust.KeyID, or "" for nil.
func (k *Key) ID() string {
	if k == nil {
		return ""
	}
	return trust.KeyID(k.spki)
}

// Sign returns an ASN.1 ECDSA signature of a SHA-2 digest.
func (k *Key) Sign(_ io.Reader, digest []byte, _ crypto.SignerOpts) (signature []byte, err error) {
	if len(digest) < 32 {
		return nil, fmt.Errorf("a digest of %d bytes is too weak to sign", len(digest))
	}
	err = k.tpm.Do(func(s *Session) error {
		// One command in the usual case. It fails if the key has moved, or a killed run left no room.
		if signature, err = s.sign(k, k.slot, digest); err == nil {
			return nil
		}
		slot, err := s.find(k)
		if err == nil {
			signature, err = s.sign(k, slot, digest)
		}
		return err
	})
	return signature, err
}

func (s *Session) sign(k *Key, slot Slot, digest []byte) ([]byte, error) {
	// ECDSA on P-256 uses the first 256 bits of any digest, and not every TPM has SHA-384.
	parameters := appendHalves(appendSized(nil, digest[:32]), uint16(tpm2.TPMAlgECDSA), uint16(tpm2.TPMAlgSHA256))
	noTicket := appendSized(appendWords(appendHalves(nil, uint16(tpm2.TPMSTHashCheck)), uint32(tpm2.TPMRHNull)), nil)
	answer, err := s.authorised(tpm2.TPMCCSign, nil, append(parameters, noTicket...), s.handle(slot))
	if err != nil {
		return nil, explain("signing", err)
	}
	first, rest := cutSized(skip(answer, 8)) // after the size and the two algorithms
	second, _ := cutSized(rest)
	signature := struct{ R, S *big.Int }{new(big.Int).SetBytes(first), new(big.Int).SetBytes(second)}
	if !ecdsa.Verify(k.public, digest, signature.R, signature.S) {
		return nil, explain("signing", errors.New("the signature does not verify"))
	}
	return asn1.Marshal(signature)
}

// find returns the slot that holds k now.
func (s *Session) find(k *Key) (Slot, error) {
	if err := s.sweep(); err != nil {
		return 0, err
	}
	for _, slot := range []Slot{k.slot, 1 - k.slot} {
		o, err := s.object(s.handle(slot))
		if err != nil {
			return 0, err
		}
		if o != nil && bytes.Equal(o.area, k.area) {
			return slot, nil
		}
	}
	return 0, ErrKeyGone
}

// TSS2 returns the key as OpenSSL's tpm2 provider loads it: a "TSS2 PRIVATE KEY"
// in DER. Only this TPM can unwrap it. It stays good when the key changes slot,
// and after the key is removed, so keep it only in memory or on a tmpfs.
func (k *Key) TSS2() (der []byte, err error) {
	err = k.tpm.Do(func(s *Session) error {
		slot, err := s.find(k)
		if err != nil {
			return err
		}
		private, err := s.wrap(slot)
		if err != nil {
			return err
		}
		der, err = asn1.Marshal(struct {
			Type            asn1.ObjectIdentifier
			EmptyAuth       bool `asn1:"explicit,tag:0"`
			Parent          int64
			Public, Private []byte
		}{
			asn1.ObjectIdentifier{2, 23, 133, 10, 1, 3}, true, int64(s.parentHandle()),
			appendSized(nil, k.area), appendSized(nil, private),
		})
		return err
	})
	return der, err
}

// wrap has the TPM encrypt a persistent key to its parent, so no blob is ever stored.
func (s *Session) wrap(slot Slot) ([]byte, error) {
	rsp, err := tpm2.ObjectChangeAuth{ObjectHandle: open(s.handle(slot)), ParentHandle: open(s.parentHandle())}.Execute(s.wire)
	if err != nil {
		return nil, explain("wrapping the key", err)
	}
	return rsp.OutPrivate.Buffer, nil
}
