package tpm_test

import (
	"bytes"
	"crypto/x509"
	"encoding/hex"
	"slices"
	"testing"

	"github.com/google/go-tpm/tpm2"

	"fleetidentity/host/internal/tpm"
	"fleetidentity/host/internal/tpm/tpmtest"
	"fleetidentity/simtest/must"
)

// The commands with which version 0.1.0 makes layout 1, as swtpm received them.
// Machines hold what they made, so they must never be edited.
var (
	recordedParent = must.Get(hex.DecodeString("800200000063000001314000000100000009400000090000000000000400000000003a0023000b00030472000000060080004300100003001000" +
		"2036d7e409d1119e1f4a0bdba0d0e8a2de719e9171acefd23ffc3a03bd102d16220000000000000000"))
	recordedKey    = must.Get(hex.DecodeString("80020000003f00000153810001010000000940000009000000000000040000000000160023000b000404720000001000100003001000000000000000000000"))
	recordedMain   = must.Get(hex.DecodeString("80020000002d0000012a40000001000000094000000900000000000000000e01800100000b0206000600000400"))
	recordedBackup = must.Get(hex.DecodeString("80020000002d0000012a40000001000000094000000900000000000000000e01800101000b0206000600000400"))
)

func TestLayout1IsWhatWeMake(t *testing.T) {
	chip := tpmtest.New(t)
	provision(t, chip.TPM())
	for _, command := range [][]byte{recordedParent, recordedKey, recordedMain, recordedBackup} {
		if !slices.ContainsFunc(chip.Log, func(c tpmtest.Command) bool { return bytes.Equal(c, command) }) {
			t.Errorf("never sent: %x", command)
		}
	}
}

func TestLayout1Opens(t *testing.T) {
	const firstLoaded, parameters = 0x80000000, 14
	chip := tpmtest.New(t)
	must.Get(chip.Send(recordedParent))
	chip.Persist(firstLoaded, tpmtest.Parent)
	made := must.Get(chip.Send(recordedKey))[parameters:]
	private := must.Get(tpm2.Unmarshal[tpm2.TPM2BPrivate](made))
	public := must.Get(tpm2.Unmarshal[tpm2.TPM2BPublic](made[2+len(private.Buffer):]))
	parent := tpm2.NamedHandle{Handle: tpmtest.Parent, Name: tpm2.HandleName(tpmtest.Parent)}
	loaded := must.Get(tpm2.Load{ParentHandle: parent, InPrivate: *private, InPublic: *public}.Execute(chip))
	chip.Persist(uint32(loaded.ObjectHandle), tpmtest.Home)
	for index, define := range map[uint32][]byte{tpmtest.Main: recordedMain, tpmtest.Backup: recordedBackup} {
		must.Get(chip.Send(define))
		chip.Overwrite(index, 0, append(element(625), make([]byte, 1024-625)...))
	}
	spki := must.Get(x509.MarshalPKIXPublicKey(must.Get(tpm2.Pub(*must.Get(public.Contents())))))

	for _, password := range []string{"", "secret"} {
		chip.SetOwnerPassword(password)
		c := must.Get(chip.TPM().Read())
		if c.Foreign != nil || c.NoParent || !bytes.Equal(c.Certificates[tpm.Main], element(625)) || !bytes.Equal(c.Certificates[tpm.Backup], element(625)) {
			t.Fatalf("owner password %q: %+v", password, c)
		}
		if signs(t, c.Keys[tpm.Home]); !bytes.Equal(c.Keys[tpm.Home].SPKI(), spki) {
			t.Error("it is another key")
		}
		ok(t, chip.TPM().Do(func(s *tpm.Session) error { return s.Write(tpm.Main, element(625)) }))
	}
}
