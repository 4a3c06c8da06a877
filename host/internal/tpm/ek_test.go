package tpm_test

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"testing"

	"github.com/google/go-tpm/tpm2"

	"fleetidentity/host/internal/tpm"
	"fleetidentity/host/internal/tpm/tpmtest"
	"fleetidentity/internal/protocol"
)

// endorse returns the PKIX form of the EK from template, and stores the key at handle unless that is 0.
func endorse(t *testing.T, chip *tpmtest.Chip, template tpm2.TPMTPublic, handle tpm2.TPMHandle) []byte {
	t.Helper()
	made, err := tpm2.CreatePrimary{PrimaryHandle: tpm2.TPMRHEndorsement, InPublic: tpm2.New2B(template)}.Execute(chip)
	ok(t, err)
	if handle != 0 {
		object := tpm2.NamedHandle{Handle: made.ObjectHandle, Name: made.Name}
		ok(t, second(tpm2.EvictControl{Auth: tpm2.TPMRHOwner, ObjectHandle: object, PersistentHandle: handle}.Execute(chip)))
	}
	ok(t, second(tpm2.FlushContext{FlushHandle: made.ObjectHandle}.Execute(chip)))
	area, err := made.OutPublic.Contents()
	ok(t, err)
	public, err := tpm2.Pub(*area)
	ok(t, err)
	spki, err := x509.MarshalPKIXPublicKey(public)
	ok(t, err)
	return spki
}

// chooses checks which EK is picked, and reports whether it had to be derived.
func chooses(t *testing.T, chip *tpmtest.Chip, spki []byte) (derived bool) {
	t.Helper()
	chip.Log = nil
	ek, err := chip.TPM().EK()
	ok(t, err)
	if sum := sha256.Sum256(spki); ek.Hash != hex.EncodeToString(sum[:]) {
		t.Fatalf("the %s EK is not the certified one", ek.Kind)
	}
	return slices.ContainsFunc(chip.Log, func(c tpmtest.Command) bool {
		return tpm2.TPMCC(binary.BigEndian.Uint32(c[6:])) == tpm2.TPMCCCreatePrimary
	})
}

func TestPersistedEKMustBeTheCertifiedOne(t *testing.T) {
	chip := tpmtest.New(t)
	spki := endorse(t, chip, tpm2.ECCEKTemplate, 0x81010002)
	chip.Define(0x01C0000A, spki, "")
	if chooses(t, chip, spki) {
		t.Error("the persisted EK was made again")
	}
	chip.Evict(0x81010002)
	chip.Plant(0x81010002, false) // the EK's template, in the owner's hierarchy
	chooses(t, chip, spki)
}

func TestUnwrittenIndexHoldsNoEKCertificate(t *testing.T) {
	chip := tpmtest.New(t)
	spki := endorse(t, chip, tpm2.ECCEKTemplate, 0)
	chip.DefineUnwritten(0x01C00002)
	chip.Define(0x01C0000A, spki, "")
	chooses(t, chip, spki)
}

func TestVendorsEKTemplateAndNonce(t *testing.T) {
	chip := tpmtest.New(t)
	nonce := []byte("a vendor's nonce")
	padded := func(size int) []byte { return slices.Concat(nonce, make([]byte, size-len(nonce))) }

	template := tpm2.ECCEKTemplate
	template.ObjectAttributes.NoDA = true
	chip.Define(0x01C0000A, element(700), "")
	chip.Define(0x01C0000C, tpm2.Marshal(template), "")
	chooses(t, chip, endorse(t, chip, template, 0))

	chip.Define(0x01C0000B, nonce, "")
	template.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgECC, &tpm2.TPMSECCPoint{
		X: tpm2.TPM2BECCParameter{Buffer: padded(32)}, Y: tpm2.TPM2BECCParameter{Buffer: make([]byte, 32)},
	})
	chooses(t, chip, endorse(t, chip, template, 0))

	template = tpm2.RSAEKTemplate
	template.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgRSA, &tpm2.TPM2BPublicKeyRSA{Buffer: padded(256)})
	spki := endorse(t, chip, template, 0)
	chip.Define(0x01C00002, spki, "")
	chip.Define(0x01C00003, nonce, "")
	chip.Define(0x01C00004, bytes.Repeat([]byte{0xFF}, 40), "") // not a template
	chooses(t, chip, spki)
}

func TestOversizedCredentialNeverReachesTheTPM(t *testing.T) {
	chip := tpmtest.New(t)
	key := provision(t, chip.TPM())
	ek, err := chip.TPM().EK()
	ok(t, err)
	chip.Log = nil
	is(t, second(ek.Activate(key, &protocol.Credential{IDObject: make([]byte, 5000)})), tpm.ErrNoEK)
	if len(chip.Log) > 0 {
		t.Errorf("%d commands", len(chip.Log))
	}
}
