//go:build realparts && !noenrol

package identity_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/host/internal/identity"
	"fleetidentity/host/internal/tpm"
	"fleetidentity/host/internal/tpm/tpmtest"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
	"fleetidentity/simtest/must"
)

func onSwtpm(t *testing.T, s *tpmtest.Swtpm, opts brokertest.Options) *rig {
	s.Start()
	r := rigOn(t, s.Chip, opts)
	r.tpm = func() *tpm.TPM { return &tpm.TPM{Path: s.Socket} }
	return r
}

func tool(t *testing.T, s *tpmtest.Swtpm, name string, args ...string) []byte {
	t.Helper()
	cmd := exec.Command(name, args...)
	cmd.Env = append(os.Environ(), "TPM2TOOLS_TCTI=cmd:socat - UNIX-CONNECT:"+s.Socket)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v: %s%s", name, err, out, &stderr)
	}
	return out
}

func TestRealUncleanShutdowns(t *testing.T) {
	s := tpmtest.NewSwtpm(t)
	r := onSwtpm(t, s, brokertest.Options{})
	r.enrol()
	random := rand.New(rand.NewPCG(1, 1))
	cutShort := 0
	for i := range 50 {
		if i%2 == 0 {
			r.act(protocol.ActRotate)
		} else {
			r.broker.Advance(19 * day)
		}
		// The kill races one command, so it can land inside it.
		left, killed := random.IntN(map[bool]int{true: 80, false: 18}[i%2 == 0]), make(chan struct{})
		delay := time.Duration(random.IntN(500)) * time.Microsecond
		r.chip.Hook = func(_ tpmtest.Command, run func() ([]byte, error)) ([]byte, error) {
			if left--; left == -1 {
				time.AfterFunc(delay, func() { s.Kill(); close(killed) })
			} else if left < -1 {
				<-killed
			}
			return run()
		}
		socket := r.tpm
		r.tpm = r.chip.TPM
		if _, err := r.try(timer); err != nil {
			cutShort++
		}
		if left < 0 {
			<-killed
		}
		r.tpm, r.chip.Hook = socket, nil
		s.Kill()
		s.Start()
		r.bootable()
		r.sync(timer)
		r.healthy()
	}
	equal(t, "approvals", r.approvals, 1)
	equal(t, "failures counted towards a lockout", r.chip.Failures(), 0)
	if t.Logf("%d of 50 shutdowns cut a run short", cutShort); cutShort < 25 {
		t.Fail()
	}
}

func TestRealToolsReadTheLayout(t *testing.T) {
	s := tpmtest.NewSwtpm(t)
	r := onSwtpm(t, s, brokertest.Options{})
	r.enrol()
	tool(t, s, "tpm2_changeauth", "-c", "owner", "secret")
	r.sync(identity.Goal{Force: true})
	pair := r.healthy()
	padded := make([]byte, tpm.MaxCertificate)
	copy(padded, pair.Certificate.Raw)
	for _, index := range []string{"0x01800100", "0x01800101"} {
		equal(t, index, bytes.Equal(tool(t, s, "tpm2_nvread", index), padded), true)
	}
	spki := filepath.Join(s.Dir, "spki")
	described := tool(t, s, "tpm2_readpublic", "-c", "0x81000100", "-f", "der", "-o", spki)
	equal(t, "key", bytes.Equal(must.Get(os.ReadFile(spki)), pair.Key.SPKI()), true)
	equal(t, "attributes", bytes.Contains(described, []byte("fixedtpm|fixedparent|sensitivedataorigin|userwithauth|noda|sign")), true)
	equal(t, "objects left loaded", len(r.chip.Loaded()), 0)
}

// manufacture gives a TPM an RSA and a P-384 EK, with their certificates, and returns the vendor's chain.
func manufacture(t *testing.T, s *tpmtest.Swtpm, rsaBits string) (roots []string) {
	ca := t.TempDir()
	for name, text := range map[string]string{
		"setup.conf":   "create_certs_tool = swtpm_localca\ncreate_certs_tool_config = @/localca.conf\ncreate_certs_tool_options = @/options\n",
		"localca.conf": "statedir = @\nsigningkey = @/signkey.pem\nissuercert = @/issuercert.pem\ncertserial = @/certserial\n",
		"options":      "--platform-manufacturer Test\n--platform-version 1\n--platform-model Test\n",
	} {
		text = strings.ReplaceAll(strings.Replace(text, "swtpm_localca", must.Get(exec.LookPath("swtpm_localca")), 1), "@", ca)
		if err := os.WriteFile(filepath.Join(ca, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	tool(t, s, "swtpm_setup", "--tpm2", "--tpmstate", s.Dir, "--create-ek-cert", "--rsa-keysize", rsaBits, "--config", filepath.Join(ca, "setup.conf"))
	return []string{filepath.Join(ca, "swtpm-localca-rootca-cert.pem"), filepath.Join(ca, "issuercert.pem")}
}

func TestRealAttestation(t *testing.T) {
	rotateAndWipe := func(r *rig, kind string, want protocol.Proof) {
		ek := must.Get(r.tpm().EK())
		equal(r, "EK", ek.Kind, kind)
		old := r.enrol().Key.ID()
		proved := r.record().Attestation
		equal(r, fmt.Sprintf("proof (%s)", proved.Note), proved.Proof, want)
		equal(r, "hash", proved.EKHash, ek.Hash)
		r.act(protocol.ActRotate)
		r.sync(timer)
		equal(r, "rotated", r.healthy().Key.ID() != old, true)
		equal(r, "proof after a rotation", r.record().Attestation.Proof, want)
		// Clearing removes the persisted EK, which is then derived again.
		wipeAndReplace(r)
		equal(r, "proof after a wipe", r.record().Attestation.Proof, want)
		equal(r, "objects left loaded", len(r.chip.Loaded()), 0)
	}
	t.Run("RSA with a vendor's certificate", func(t *testing.T) {
		s := tpmtest.NewSwtpm(t)
		rotateAndWipe(onSwtpm(t, s, brokertest.Options{EKRoots: manufacture(t, s, "2048")}), "RSA-2048", protocol.ProofVendor)
	})
	t.Run("RSA with its chain in NV", func(t *testing.T) {
		s := tpmtest.NewSwtpm(t)
		chain := manufacture(t, s, "2048")
		r := onSwtpm(t, s, brokertest.Options{EKRoots: chain[:1]})
		r.chip.Define(0x01C00100, must.Get(trust.DecodePEM(must.Get(os.ReadFile(chain[1]))))[0].Raw, "")
		rotateAndWipe(r, "RSA-2048", protocol.ProofVendor)
	})
	t.Run("ECC, invited", func(t *testing.T) {
		s := tpmtest.NewSwtpm(t)
		r := onSwtpm(t, s, brokertest.Options{})
		r.invite(toolsHash(t, s, "ecc"))
		rotateAndWipe(r, "P-256", protocol.ProofInvited)
	})
	t.Run("only the high range", func(t *testing.T) {
		s := tpmtest.NewSwtpm(t)
		rotateAndWipe(onSwtpm(t, s, brokertest.Options{EKRoots: manufacture(t, s, "3072")}), "RSA-3072", protocol.ProofVendor)
	})
	t.Run("only P-384, in a lockout", func(t *testing.T) {
		r, _ := withOnlyP384(t)
		r.chip.LockOut()
		rotateAndWipe(r, "P-384", protocol.ProofVendor)
	})
}

// toolsHash returns the hash of the EK that tpm2-tools derives.
func toolsHash(t *testing.T, s *tpmtest.Swtpm, algorithm string) string {
	spki := filepath.Join(s.Dir, "ek")
	tool(t, s, "tpm2_createek", "-G", algorithm, "-c", filepath.Join(s.Dir, "ctx"), "-f", "der", "-u", spki)
	return fmt.Sprintf("%x", sha256.Sum256(must.Get(os.ReadFile(spki))))
}

func (r *rig) invite(ekHash string) {
	r.Helper()
	r.ok(r.broker.Admin(protocol.AdminInvite, protocol.Invite{Invitations: []protocol.Invitation{{EKHash: ekHash}}}, nil))
}

func withOnlyP384(t *testing.T) (*rig, *tpmtest.Swtpm) {
	s := tpmtest.NewSwtpm(t)
	r := onSwtpm(t, s, brokertest.Options{EKRoots: manufacture(t, s, "2048")})
	tool(t, s, "tpm2_nvundefine", "-C", "p", "0x01C00002")
	return r, s
}

func TestRealMachineKnownByItsPlainEKKeepsIt(t *testing.T) {
	r, s := withOnlyP384(t)
	plain := toolsHash(t, s, "ecc")
	known := func(when string) {
		t.Helper()
		proved := r.record().Attestation
		equal(t, "hash "+when, proved.EKHash, plain)
		equal(t, "proof "+when, proved.Proof, protocol.ProofInvited) // no vendor vouches for this EK
	}
	r.invite(plain)
	old := r.enrol().Key.ID()
	known("at first")

	// Not even an invitation for its other EK makes it another machine.
	r.invite(must.Get(r.tpm().EK()).Hash)
	r.act(protocol.ActRotate)
	r.sync(timer)
	equal(t, "rotated", r.healthy().Key.ID() != old, true)
	known("after a rotation")
	wipeAndReplace(r)
	known("after a wipe")
}

func TestRealHostRotatesWhenBothItsEKsAreKnown(t *testing.T) {
	const index = 0x01C00016
	r, s := withOnlyP384(t)
	r.enrol()
	certificate, plain := must.Get(r.tpm().EK()).Certificate, toolsHash(t, s, "ecc")

	// With the certificate out of sight, it proves only the plain EK.
	tool(t, s, "tpm2_nvundefine", "-C", "p", fmt.Sprint(index))
	r.chip.Clear()
	r.approval = protocol.Approval{Replace: r.hostID, Override: "wiped"}
	old := r.enrol().Key.ID()

	r.chip.Define(index, certificate, "")
	r.act(protocol.ActRotate)
	r.sync(timer)
	equal(t, "alert", r.alert(), "")
	equal(t, "rotated", r.healthy().Key.ID() != old, true)
	equal(t, "hash", r.record().Attestation.EKHash, plain)
}

func TestRealP521(t *testing.T) {
	s := tpmtest.NewSwtpm(t)
	r := onSwtpm(t, s, brokertest.Options{})
	hash := toolsHash(t, s, "ecc521")
	r.chip.Define(0x01C00018, must.Get(os.ReadFile(filepath.Join(s.Dir, "ek"))), "") // stands for its certificate
	r.enrol()
	equal(t, "proved EK", r.record().Attestation.EKHash, hash)
}

func TestRealNoStrangersPasswordIsTried(t *testing.T) {
	r := onSwtpm(t, tpmtest.NewSwtpm(t), brokertest.Options{})
	r.chip.Define(0x01C0000A, []byte("not the vendor's"), "secret")
	r.enrol()
	r.chip.Undefine(tpmtest.Backup)
	r.chip.Define(tpmtest.Backup, make([]byte, tpm.MaxCertificate), "secret")
	for _, ownerPassword := range []string{"", "set"} {
		r.chip.SetOwnerPassword(ownerPassword)
		r.sync(timer)
		r.works()
		equal(t, "alert", r.alert(), identity.AlertForeign)
		equal(t, "failures counted towards a lockout", r.chip.Failures(), 0)
	}
}
