package attest

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"

	"fleetidentity/broker/internal/issuer"
	"fleetidentity/internal/protocol"
	"fleetidentity/simtest/must"
	"fleetidentity/simtest/simtpm"
)

var (
	verifier = &Verifier{Secret: []byte("secret")}
	signing  = tpm2.TPMTPublic{
		Type: tpm2.TPMAlgECC, NameAlg: tpm2.TPMAlgSHA256,
		ObjectAttributes: tpm2.TPMAObject{FixedTPM: true, FixedParent: true, SensitiveDataOrigin: true, UserWithAuth: true, SignEncrypt: true},
		Parameters:       tpm2.NewTPMUPublicParms(tpm2.TPMAlgECC, &tpm2.TPMSECCParms{CurveID: tpm2.TPMECCNistP256}),
	}
)

// endorsement returns EK templates that take a password in place of the usual policy.
func endorsement() map[string]tpm2.TPMTPublic {
	high := tpm2.ECCEKTemplate
	high.NameAlg, high.Parameters = tpm2.TPMAlgSHA384, tpm2.NewTPMUPublicParms(tpm2.TPMAlgECC, &tpm2.TPMSECCParms{
		CurveID: tpm2.TPMECCNistP384,
		Symmetric: tpm2.TPMTSymDefObject{
			Algorithm: tpm2.TPMAlgAES, KeyBits: tpm2.NewTPMUSymKeyBits(tpm2.TPMAlgAES, tpm2.TPMKeyBits(256)), Mode: tpm2.NewTPMUSymMode(tpm2.TPMAlgAES, tpm2.TPMAlgCFB),
		},
	})
	templates := map[string]tpm2.TPMTPublic{"RSA": tpm2.RSAEKTemplate, "P-256": tpm2.ECCEKTemplate, "P-384": high}
	for name, template := range templates {
		template.ObjectAttributes.UserWithAuth, template.AuthPolicy = true, tpm2.TPM2BDigest{}
		templates[name] = template
	}
	return templates
}

type machine struct {
	transport.TPM
	ek, key *tpm2.CreatePrimaryResponse
}

func newMachine(t testing.TB, ek, key tpm2.TPMTPublic) (machine, func()) {
	tpm := must.Get(simtpm.New())
	create := func(template tpm2.TPMTPublic) *tpm2.CreatePrimaryResponse {
		return must.Get(tpm2.CreatePrimary{PrimaryHandle: tpm2.TPMRHEndorsement, InPublic: tpm2.New2B(template)}.Execute(tpm))
	}
	return machine{tpm, create(ek), create(key)}, func() { tpm.Close() }
}

func (m machine) evidence() *protocol.Evidence {
	return &protocol.Evidence{KeyPublic: m.key.OutPublic.Bytes(), EKPublic: m.ek.OutPublic.Bytes()}
}

func (m machine) public() crypto.PublicKey {
	return must.Get(tpm2.Pub(*must.Get(m.key.OutPublic.Contents())))
}

func (m machine) activate(c *protocol.Credential) ([]byte, error) {
	out, err := tpm2.ActivateCredential{
		ActivateHandle: tpm2.NamedHandle{Handle: m.key.ObjectHandle, Name: m.key.Name},
		KeyHandle:      tpm2.NamedHandle{Handle: m.ek.ObjectHandle, Name: m.ek.Name},
		CredentialBlob: tpm2.TPM2BIDObject{Buffer: c.IDObject}, Secret: tpm2.TPM2BEncryptedSecret{Buffer: c.EncryptedSecret},
	}.Execute(m)
	if err != nil {
		return nil, err
	}
	return out.CertInfo.Buffer, nil
}

func expect(t *testing.T, got protocol.Attestation, proof protocol.Proof, note string) {
	t.Helper()
	if got.Proof != proof || !strings.Contains(got.Note, note) || (got.EKHash == "") != (proof == protocol.ProofNone) {
		t.Errorf("got %+v, want %s because %q", got, proof, note)
	}
}

func TestCredentialsAgreeWithGoTPMAndTheReferenceTPM(t *testing.T) {
	for name, template := range endorsement() {
		t.Run(name, func(t *testing.T) {
			m, done := newMachine(t, template, signing)
			defer done()
			e := m.evidence()
			ours := must.Get(verifier.Credential(e))
			e.Secret = must.Get(m.activate(ours))
			expect(t, verifier.Verify(e, m.public(), time.Now()), protocol.ProofUnknown, "no EK certificate")

			id, seed, err := tpm2.CreateCredential(rand.Reader, must.Get(tpm2.ImportEncapsulationKey(must.Get(m.ek.OutPublic.Contents()))), m.key.Name.Buffer, e.Secret)
			theirs := &protocol.Credential{IDObject: id, EncryptedSecret: must.Get(seed, err)}
			if !bytes.Equal(must.Get(m.activate(theirs)), e.Secret) || len(id) != len(ours.IDObject) {
				t.Errorf("go-tpm's credential differs in shape: %x and %x", id, ours.IDObject)
			}
		})
	}
}

func TestWhatFails(t *testing.T) {
	other, done := newMachine(t, endorsement()["P-256"], signing)
	foreign, foreignKey := other.evidence(), other.public()
	done()
	m, done := newMachine(t, endorsement()["P-256"], signing)
	defer done()
	honest := m.evidence()
	honest.Secret = must.Get(m.activate(must.Get(verifier.Credential(honest))))

	t.Run("a key from another TPM", func(t *testing.T) {
		e := &protocol.Evidence{KeyPublic: foreign.KeyPublic, EKPublic: honest.EKPublic, Secret: honest.Secret}
		if _, err := m.activate(must.Get(verifier.Credential(e))); err == nil {
			t.Error("the TPM activated a credential for a key that it lacks")
		}
		expect(t, verifier.Verify(e, foreignKey, time.Now()), protocol.ProofNone, "did not show")
	})
	t.Run("another TPM's EK", func(t *testing.T) {
		e := &protocol.Evidence{KeyPublic: honest.KeyPublic, EKPublic: foreign.EKPublic, Secret: honest.Secret}
		expect(t, verifier.Verify(e, m.public(), time.Now()), protocol.ProofNone, "did not show")
	})
	t.Run("a software key beside true evidence", func(t *testing.T) {
		expect(t, verifier.Verify(honest, issuer.NewKey().Public(), time.Now()), protocol.ProofNone, "not the CSR's")
	})
	t.Run("a key that was imported or can leave", func(t *testing.T) {
		for _, bit := range []byte{1 << 1, 1 << 4, 1 << 5} {
			e := *honest
			e.KeyPublic = slices.Clone(e.KeyPublic)
			e.KeyPublic[7] &^= bit
			expect(t, verifier.Verify(&e, m.public(), time.Now()), protocol.ProofNone, "cannot leave")
		}
	})
	t.Run("a bad certificate", func(t *testing.T) {
		e := *honest
		e.EKCert = []byte("junk")
		expect(t, verifier.Verify(&e, m.public(), time.Now()), protocol.ProofUnknown, "malformed")
		e.EKCert = chain(t)[0]
		expect(t, verifier.Verify(&e, m.public(), time.Now()), protocol.ProofUnknown, "for another EK")
	})
}

func TestPlainEKCountsOnlyIfProvedAndBetterKnown(t *testing.T) {
	m, done := newMachine(t, endorsement()["P-384"], signing)
	defer done()
	prove := func(m machine) (*protocol.Evidence, string) {
		e := m.evidence()
		e.Secret = must.Get(m.activate(must.Get(verifier.Credential(e))))
		return e, verifier.Verify(e, m.public(), time.Now()).EKHash
	}
	e, high := prove(m)
	m.ek = must.Get(tpm2.CreatePrimary{PrimaryHandle: tpm2.TPMRHEndorsement, InPublic: tpm2.New2B(endorsement()["P-256"])}.Execute(m))
	proved, plain := prove(m)
	for name, c := range map[string]struct {
		plain    *protocol.Evidence
		standing map[string]int
		want     string
	}{
		"neither is known":   {proved, nil, high},
		"both are":           {proved, map[string]int{high: 1, plain: 1}, high},
		"the plain one more": {proved, map[string]int{high: 1, plain: 2}, plain},
		"but only claimed":   {m.evidence(), map[string]int{plain: 2}, high},
	} {
		e.Plain = c.plain
		v := Verifier{Secret: verifier.Secret, Standing: func(hash string) int { return c.standing[hash] }}
		if got := v.Verify(e, m.public(), time.Now()); got.EKHash != c.want {
			t.Errorf("%s: %+v", name, got)
		}
	}
	e.Secret, e.Plain = nil, proved
	if got := verifier.Verify(e, m.public(), time.Now()); got.EKHash != plain {
		t.Errorf("only the plain one is proved: %+v", got)
	}
}

// chain returns a leaf, its intermediate and their root.
func chain(t testing.TB) (ders [][]byte) {
	parent, parentKey := (*x509.Certificate)(nil), issuer.NewKey()
	for _, name := range []string{"root", "intermediate", "leaf"} {
		template, key := &x509.Certificate{IsCA: name != "leaf", BasicConstraintsValid: true, NotAfter: time.Now().Add(time.Hour)}, issuer.NewKey()
		if template.Subject.CommonName = name; parent == nil {
			parent, key = template, parentKey
		}
		der := must.Get(x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey))
		parent, parentKey, ders = must.Get(x509.ParseCertificate(der)), key, append([][]byte{der}, ders...)
	}
	return ders
}

func TestAChainInNV(t *testing.T) {
	ders := chain(t)
	v := &Verifier{Roots: x509.NewCertPool()}
	v.Roots.AddCert(must.Get(x509.ParseCertificate(ders[2])))
	ek, noise := must.Get(x509.ParseCertificate(ders[0])).PublicKey.(publicKey), chain(t)[1]
	for name, indices := range map[string][][]byte{
		"padded":       {append(slices.Clone(noise), 0xff, 0xff), append(slices.Clone(ders[1]), 0, 0)},
		"concatenated": {slices.Concat(noise, ders[1])},
		"split":        {ders[1][:100], ders[1][100:]},
	} {
		if vendor, err := v.vendor(&protocol.Evidence{EKCert: ders[0], EKChain: indices}, ek, time.Now()); vendor != "CN=root" {
			t.Errorf("%s: %q, %v", name, vendor, err)
		}
	}
	if _, err := v.vendor(&protocol.Evidence{EKCert: ders[0]}, ek, time.Now()); err == nil {
		t.Error("verified without the intermediate")
	}
}

func TestCertificatesFromRealChips(t *testing.T) {
	dir := os.Getenv("FLEET_REAL_DATA")
	if dir == "" {
		t.Skip("FLEET_REAL_DATA does not name a folder with real EK certificates")
	}
	v := &Verifier{Roots: must.Get(LoadRoots([]string{filepath.Join(dir, "ca-STM_RSA_05I.pem"), filepath.Join(dir, "ca-nuvoton-2110-unsorted-rdn.der")}))}
	for _, c := range []struct {
		file string
		year int
		want string
	}{
		{"ek-st33-rsa-ffpadded.der", 2027, "verified by CN=STM TPM EK Intermediate CA 05"},
		{"ek-st33-rsa-ffpadded.der", 2029, "expired"},
		{"ek-st33-p256.der", 2027, "unknown authority"},
		{"ek-nuvoton-tpm12-padded.der", 2027, "TPM 1.2"},
	} {
		e := &protocol.Evidence{EKCert: must.Get(os.ReadFile(filepath.Join(dir, c.file)))}
		cert, _, err := nextCertificate(e.EKCert)
		ek, _ := must.Get(cert, err).PublicKey.(publicKey)
		got, err := v.vendor(e, ek, time.Date(c.year, 1, 1, 0, 0, 0, 0, time.UTC))
		if got = "verified by " + got; err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s in %d: %s; want %q", c.file, c.year, got, c.want)
		}
	}
}

// FuzzPublicArea holds our parser to go-tpm's: what ours accepts, go-tpm must read as the same key.
func FuzzPublicArea(f *testing.F) {
	for _, template := range endorsement() {
		m, done := newMachine(f, template, signing)
		f.Add(m.evidence().KeyPublic, m.evidence().EKPublic)
		done()
	}
	f.Fuzz(func(t *testing.T, key, ek []byte) {
		e := &protocol.Evidence{KeyPublic: key, EKPublic: ek}
		if _, err := verifier.Credential(e); err != nil {
			return
		}
		ours := must.Get(parsePublic(key)).key
		if got := verifier.Verify(e, ours, time.Now()); got.Proof != protocol.ProofNone {
			t.Fatalf("proved without the secret: %+v", got)
		}
		if area, err := tpm2.Unmarshal[tpm2.TPMTPublic](key); err == nil && bytes.Equal(tpm2.Marshal(area), key) {
			if theirs, err := tpm2.Pub(*area); err == nil && !ours.Equal(theirs) {
				t.Fatalf("go-tpm reads %v, and we read %v", theirs, ours)
			}
		}
	})
}

func FuzzEKCertificate(f *testing.F) {
	ders := chain(f)
	f.Add(append(slices.Clone(ders[0]), 0xff), ders[1])
	v := &Verifier{Roots: x509.NewCertPool()}
	v.Roots.AddCert(must.Get(x509.ParseCertificate(chain(f)[2])))
	ek := must.Get(x509.ParseCertificate(ders[0])).PublicKey.(publicKey)
	f.Fuzz(func(t *testing.T, cert, nv []byte) {
		claimed := ek
		if parsed, _, err := nextCertificate(cert); err == nil && parsed.PublicKey != nil {
			if key, ok := parsed.PublicKey.(publicKey); ok {
				claimed = key
			}
		}
		if vendor, err := v.vendor(&protocol.Evidence{EKCert: cert, EKChain: [][]byte{nv}}, claimed, time.Now()); err == nil {
			t.Fatalf("%s never signed this", vendor)
		}
	})
}
