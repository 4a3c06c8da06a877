package tpm

import (
	"slices"

	"github.com/google/go-tpm/tpm2"
)

// Handles from the TCG EK Credential Profile and the TCG handle registry.
const (
	firstHighIndex                  = 0x01C00012
	firstChainIndex, lastChainIndex = 0x01C00100, 0x01C001FF
	firstEKHandle, lastEKHandle     = 0x81010000, 0x810100FF
)

// A profile is one of TCG's EK templates.
type profile struct {
	kind  string
	index tpm2.TPMHandle // of its certificate
	shape
}

// The order of the profiles decides a machine's EK hash, so it must never change.
var (
	plainProfile = profile{"P-256", 0x01C0000A, p256Storage}
	lowRange     = []profile{
		{"RSA-2048", 0x01C00002, shape{tpm2.TPMAlgRSA, 2048, tpm2.TPMAlgSHA256, 128}}, // L-1
		plainProfile, // L-2
	}
	highRange = []profile{
		{"RSA-2048", 0x01C00012, shape{tpm2.TPMAlgRSA, 2048, tpm2.TPMAlgSHA256, 128}},                     // H-1
		{"RSA-3072", 0x01C0001C, shape{tpm2.TPMAlgRSA, 3072, tpm2.TPMAlgSHA384, 256}},                     // H-6
		{"RSA-4096", 0x01C0001E, shape{tpm2.TPMAlgRSA, 4096, tpm2.TPMAlgSHA384, 256}},                     // H-7
		{"P-256", 0x01C00014, p256Storage},                                                                // H-2
		{"P-384", 0x01C00016, shape{tpm2.TPMAlgECC, uint16(tpm2.TPMECCNistP384), tpm2.TPMAlgSHA384, 256}}, // H-3
		{"P-521", 0x01C00018, shape{tpm2.TPMAlgECC, uint16(tpm2.TPMECCNistP521), tpm2.TPMAlgSHA512, 256}}, // H-4
	}
)

// template returns the EK's mould and template. vendors and nonce are what a vendor
// may have left in NV to change them, or nil. The high range has no nonces.
func (p profile) template(vendors, nonce []byte) (m mould, template []byte) {
	policies := ekPoliciesFor(p.hash)
	if p.index >= firstHighIndex {
		m = p.mould(userWithAuth|adminWithPolicy|storage, policies.b)
		template = m.template(nil, nil)
	} else {
		m = p.mould(adminWithPolicy|storage, policies.a)
		template = withNonce(m, nil)
	}
	if len(vendors) > 0 {
		if public, err := tpm2.Unmarshal[tpm2.TPMTPublic](vendors); err == nil && public.Type == p.family {
			m, template = mouldOf(*public), tpm2.Marshal(public)
		}
	}
	if nonce != nil {
		template = withNonce(m, nonce)
	}
	return m, template
}

// withNonce pads with zeros to the size of a low-range key.
func withNonce(m mould, nonce []byte) []byte {
	padded := slices.Concat(nonce, make([]byte, 256))
	if m.rsa() {
		return m.template(padded[:256], nil)
	}
	return m.template(padded[:32], make([]byte, 32))
}

// ekPolicies are the profile's three digests. A asks for the endorsement password,
// and guards the low range. B is "A or C", and guards the high range. C hands the
// decision to an NV index, which we never use.
type ekPolicies struct{ a, b, c []byte }

// ekPoliciesFor returns none for a hash that the profile does not use.
func ekPoliciesFor(algorithm tpm2.TPMAlgID) (p ekPolicies) {
	const firstPolicyIndex, policyIndexAttributes = 0x01C07F01, 0x220F1008
	number := slices.Index([]tpm2.TPMAlgID{tpm2.TPMAlgSHA256, tpm2.TPMAlgSHA384, tpm2.TPMAlgSHA512}, algorithm)
	hash, err := algorithm.Hash()
	if number < 0 || err != nil {
		return p
	}
	sum := func(parts ...[]byte) []byte {
		h := hash.New()
		h.Write(slices.Concat(parts...))
		return h.Sum(nil)
	}
	after := func(code tpm2.TPMCC, parameters ...[]byte) []byte {
		return sum(appendWords(make([]byte, hash.Size()), uint32(code)), slices.Concat(parameters...))
	}
	p.a = sum(after(tpm2.TPMCCPolicySecret, tpm2.HandleName(tpm2.TPMRHEndorsement).Buffer)) // once more, for the empty policyRef
	index := nvPublic(firstPolicyIndex+tpm2.TPMHandle(number), algorithm, policyIndexAttributes, p.a, 2+hash.Size())
	p.c = after(tpm2.TPMCCPolicyAuthorizeNV, appendHalves(nil, uint16(algorithm)), sum(index))
	p.b = after(tpm2.TPMCCPolicyOR, p.a, p.c)
	return p
}
