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
	"fleetidentity/simtest/must"
)

// endorse returns the PKIX form of the EK from template, and stores the key at handle unless that is 0.
func endorse(t *testing.T, chip *tpmtest.Chip, template tpm2.TPMTPublic, handle uint32) []byte {
	t.Helper()
	made, err := tpm2.CreatePrimary{PrimaryHandle: tpm2.TPMRHEndorsement, InPublic: tpm2.New2B(template)}.Execute(chip)
	ok(t, err)
	if handle != 0 {
		chip.Persist(uint32(made.ObjectHandle), handle)
	} else {
		ok(t, second(tpm2.FlushContext{FlushHandle: made.ObjectHandle}.Execute(chip)))
	}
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

func TestEKChoice(t *testing.T) {
	chip := tpmtest.New(t)
	ek := func(kind string, certificate []byte) *tpm.EK {
		t.Helper()
		ek, err := chip.TPM().EK()
		if ok(t, err); ek.Kind != kind || !bytes.Equal(ek.Certificate, certificate) || len(ek.Hash) != 64 || len(chip.Loaded()) > 0 {
			t.Fatalf("%s with %d bytes of certificate, hash %q", ek.Kind, len(ek.Certificate), ek.Hash)
		}
		return ek
	}
	chip.NVBuffer = 512
	bare := ek("P-256", nil)
	chip.Define(0x01C0000A, element(700), "")
	if ek("P-256", element(700)).Hash != bare.Hash {
		t.Error("the certificate changed the hash")
	}
	padded := append(element(1169), bytes.Repeat([]byte{0xFF}, 431)...)
	chip.Define(0x01C00002, padded, "")
	chip.Define(0x01C00100, element(900), "")
	chip.Define(0x01C00101, element(800), "")
	chip.Plant(0x81010001, true) // not an EK
	if chain := ek("RSA-2048", padded).Chain; !slices.EqualFunc(chain, [][]byte{element(900), element(800)}, bytes.Equal) {
		t.Errorf("a chain of %d", len(chain))
	}
	chip.SetEndorsementPassword()
	_, err := chip.TPM().EK()
	is(t, err, tpm.ErrNoEK)
}

func TestPersistedEKMustBeTheCertifiedOne(t *testing.T) {
	chip := tpmtest.New(t)
	spki := endorse(t, chip, tpm2.ECCEKTemplate, 0x8101000A) // where swtpm_setup keeps it
	chip.Define(0x01C0000A, spki, "")
	if chooses(t, chip, spki) {
		t.Error("the persisted EK was made again")
	}
	chip.Evict(0x8101000A)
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

func TestHighRange(t *testing.T) {
	chip := tpmtest.New(t)
	template := tpm2.ECCEKTemplate // H-2, with PolicyB as tpm2-tools and swtpm_setup have it
	template.ObjectAttributes.UserWithAuth, template.Unique = true, tpm2.TPMUPublicID{}
	template.AuthPolicy.Buffer = must.Get(hex.DecodeString("ca3d0a99a2b93906f7a3342414efcfb3a385d44cd1fd459089d19b5071c0b7a0"))
	plain, high := endorse(t, chip, tpm2.ECCEKTemplate, 0), endorse(t, chip, template, 0)

	chip.Define(0x01C0001E, element(700), "") // RSA-4096, which this TPM cannot make
	chip.Define(0x01C00016, element(700), "") // not for its P-384 EK
	chooses(t, chip, plain)

	chip.Define(0x01C00014, high, "")
	chooses(t, chip, high)
	if got, want := must.Get(chip.TPM().EK()).Plain.Hash, sha256.Sum256(plain); got != hex.EncodeToString(want[:]) {
		t.Errorf("the plain EK is %s", got)
	}

	template.ObjectAttributes.NoDA = true
	vendors := endorse(t, chip, template, 0)
	chip.Overwrite(0x01C00014, 0, vendors)
	chip.Define(0x01C00015, tpm2.Marshal(template), "")
	chooses(t, chip, vendors)

	chip.Define(0x01C0000A, plain, "")
	if chooses(t, chip, plain); must.Get(chip.TPM().EK()).Plain != nil {
		t.Error("a low-range EK has a second one")
	}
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
