// Package attest checks that a key lives in the same TPM as an endorsement key (EK).
//
// [Verifier.Credential] encrypts a secret to the EK, bound to the key's name; a
// TPM releases it only if it holds both. [Verifier.Verify] takes the secret back.
// That proves nothing about the EK, which may be software, unless its certificate
// chains to a vendor or an admin invited it. It says nothing of what the machine runs.
package attest

import (
	"crypto"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"fleetidentity/internal/protocol"
)

// Verifier keeps no state: a secret is derived from the two keys, and what it
// proves stays true, because a fixedTPM key never moves.
type Verifier struct {
	Secret []byte
	Roots  *x509.CertPool // the operator's vendor bundle, or nil
	// Standing says how well an EK hash is known, and decides between a TPM's two EKs.
	Standing func(ekHash string) int
}

// claim is parsed evidence.
type claim struct {
	key, ek *public
	name    []byte // of key, computed here
	ekSPKI  []byte
	secret  []byte
}

func (v *Verifier) parse(e *protocol.Evidence) (c claim, err error) {
	if c.key, err = parsePublic(e.KeyPublic); err != nil {
		return c, fmt.Errorf("the key's public area: %w", err)
	}
	if c.ek, err = parsePublic(e.EKPublic); err != nil {
		return c, fmt.Errorf("the EK's public area: %w", err)
	}
	if c.key.attributes&(bornInTPM|sign|decrypt) != bornInTPM|sign {
		return c, errors.New("the key is not a signing key that was made in a TPM and cannot leave it")
	}
	if c.ek.attributes&(bornInTPM|restricted|sign|decrypt) != bornInTPM|restricted|decrypt || c.ek.aesBytes == 0 {
		return c, errors.New("the EK is not a restricted decryption key with AES-CFB")
	}
	if c.ekSPKI, err = x509.MarshalPKIXPublicKey(c.ek.key); err != nil {
		return c, err
	}
	c.name = append(e.KeyPublic[2:4:4], sum(c.key.hash.New(), e.KeyPublic)...)
	c.secret = sum(hmac.New(sha256.New, v.Secret), []byte("attest"), c.ekSPKI, c.name)
	return c, nil
}

// Credential returns what the host passes to TPM2_ActivateCredential.
func (v *Verifier) Credential(e *protocol.Evidence) (*protocol.Credential, error) {
	c, err := v.parse(e)
	if err != nil {
		return nil, err
	}
	return makeCredential(c.ek, c.name, c.secret)
}

// Verify returns how much the evidence proves about key, and why it proves no more.
func (v *Verifier) Verify(e *protocol.Evidence, key crypto.PublicKey, now time.Time) protocol.Attestation {
	result := v.verify(e, key, now)
	if e != nil && e.Plain != nil {
		// One EK's certificate never counts for the other, which may be software: a level
		// stays with a hash, and later keys inherit it by proving that EK alone.
		if plain := v.verify(e.Plain, key, now); result.EKHash == "" || v.Standing(plain.EKHash) > v.Standing(result.EKHash) {
			return plain
		}
	}
	return result
}

func (v *Verifier) verify(e *protocol.Evidence, key crypto.PublicKey, now time.Time) protocol.Attestation {
	if e == nil {
		return protocol.Attestation{Proof: protocol.ProofNone, Note: "the host sent no evidence"}
	}
	c, err := v.parse(e)
	if err == nil && !c.key.key.Equal(key) {
		err = errors.New("the attested key is not the CSR's")
	} else if err == nil && !hmac.Equal(e.Secret, c.secret) {
		err = errors.New("the TPM did not show that it holds both the key and the EK")
	}
	if err != nil {
		return protocol.Attestation{Proof: protocol.ProofNone, Note: protocol.Clean(err.Error())}
	}
	result := protocol.Attestation{Proof: protocol.ProofVendor, EKHash: hex.EncodeToString(sum(sha256.New(), c.ekSPKI))}
	vendor, err := v.vendor(e, c.ek.key, now)
	if err != nil {
		result.Proof, vendor = protocol.ProofUnknown, err.Error()
	}
	result.Note = protocol.Clean(vendor)
	return result
}
