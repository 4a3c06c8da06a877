package tpm

import (
	"bytes"
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/google/go-tpm/tpm2"

	"fleetidentity/internal/protocol"
)

// From the TCG EK Credential Profile and the TCG handle registry.
const (
	rsaCertificateIndex = 0x01C00002
	eccCertificateIndex = 0x01C0000A
	firstChainIndex     = 0x01C00100
	lastChainIndex      = 0x01C001FF
	rsaEKHandle         = 0x81010001
	eccEKHandle         = 0x81010002

	// maxChain keeps the evidence well inside protocol.MaxBody.
	maxChain = 16 << 10
	// maxCredential is twice what an RSA-2048 EK needs, and fits any TPM's command buffer.
	maxCredential = 768
)

// EK is the TPM's endorsement key. Nothing about it is stored by us.
type EK struct {
	Hash        string // SHA-256 of its PKIX form, in hex
	Kind        string // "RSA-2048" or "P-256"
	Certificate []byte // as read from NV; nil if there is none or it cannot be read
	Chain       [][]byte

	tpm    *TPM
	area   []byte
	name   []byte
	handle tpm2.TPMHandle // if it is persistent
	// Otherwise it is loaded from saved: making an RSA key again would take a chip seconds.
	saved    []byte // TPMS_CONTEXT
	template tpm2.TPMTPublic
}

// EK picks the same key every time: the RSA one if NV has a certificate for it,
// well formed or not, else the P-256 one. A TPM that refuses gives [ErrNoEK].
func (t *TPM) EK() (*EK, error) {
	ek := &EK{tpm: t, Kind: "P-256", template: tpm2.ECCEKTemplate}
	if err := t.Do(ek.read); err != nil {
		return nil, err
	}
	return ek, nil
}

func (ek *EK) read(s *Session) error {
	if err := s.sweep(); err != nil {
		return err
	}
	indices, err := s.handles(rsaCertificateIndex)
	if err != nil {
		return err
	}
	for _, index := range []tpm2.TPMHandle{rsaCertificateIndex, eccCertificateIndex} {
		if !slices.Contains(indices, index) {
			continue
		}
		public, err := s.index(index)
		if err != nil {
			return err
		}
		if public != nil && public.Attributes.Written {
			return ek.readCertified(s, index, indices)
		}
	}
	return ek.derive(s)
}

// readCertified finds the key of the certificate at index.
func (ek *EK) readCertified(s *Session, index tpm2.TPMHandle, indices []tpm2.TPMHandle) error {
	persisted := tpm2.TPMHandle(eccEKHandle)
	if index == rsaCertificateIndex {
		persisted, ek.template, ek.Kind = rsaEKHandle, tpm2.RSAEKTemplate, "RSA-2048"
	}
	if err := ek.readCertificates(s, index, indices); err != nil {
		return err
	}
	if err := ek.readTemplate(s, index, indices); err != nil {
		return err
	}
	o, err := s.object(persisted)
	if err != nil {
		return err
	}
	// Any owner can store any key at that handle, and clearing the TPM removes it. So it
	// is only a short cut to the certified key, which is found without parsing the certificate.
	if m := mouldOf(ek.template); o != nil && m.made(o) {
		if key, _ := m.unique(o); bytes.Contains(ek.Certificate, key) {
			ek.handle = persisted
			return ek.describe(o)
		}
	}
	return ek.derive(s)
}

// readTemplate applies the template and the nonce that a vendor may have left in
// the indices after the certificate's (EK Credential Profile, "Low Range").
func (ek *EK) readTemplate(s *Session, certificate tpm2.TPMHandle, indices []tpm2.TPMHandle) (err error) {
	var nonce, template []byte
	for i, data := range []*[]byte{&nonce, &template} {
		if index := certificate + 1 + tpm2.TPMHandle(i); slices.Contains(indices, index) {
			if *data, err = s.vendorIndex(index); err != nil {
				return err
			}
		}
	}
	if vendors, err := tpm2.Unmarshal[tpm2.TPMTPublic](template); err == nil && vendors.Type == ek.template.Type {
		ek.template = *vendors
	}
	padded := func(size int) []byte { return append(nonce, make([]byte, size)...)[:size] }
	switch {
	case nonce == nil:
	case ek.template.Type == tpm2.TPMAlgRSA:
		ek.template.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgRSA, &tpm2.TPM2BPublicKeyRSA{Buffer: padded(256)})
	default:
		ek.template.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgECC, &tpm2.TPMSECCPoint{
			X: tpm2.TPM2BECCParameter{Buffer: padded(32)}, Y: tpm2.TPM2BECCParameter{Buffer: make([]byte, 32)},
		})
	}
	return nil
}

func (ek *EK) readCertificates(s *Session, index tpm2.TPMHandle, indices []tpm2.TPMHandle) (err error) {
	if ek.Certificate, err = s.vendorIndex(index); err != nil {
		return err
	}
	total := 0
	for _, index := range indices {
		if index < firstChainIndex || index > lastChainIndex {
			continue
		}
		data, err := s.vendorIndex(index)
		if total += len(data); err != nil || total > maxChain {
			return err
		}
		if data != nil {
			ek.Chain = append(ek.Chain, data)
		}
	}
	return nil
}

// vendorIndex returns all of an index, or nil if the TPM will not give it.
func (s *Session) vendorIndex(index tpm2.TPMHandle) ([]byte, error) {
	public, err := s.index(index)
	if public == nil {
		return nil, err
	}
	chunk, err := s.chunk()
	if err != nil {
		return nil, err
	}
	auth, password := index, []byte(nil)
	if !public.Attributes.AuthRead || !public.Attributes.NoDA && public.Attributes.OwnerRead {
		// Without the password's file the empty one is tried, and refused.
		auth = tpm2.TPMRHOwner
		password, _ = s.tpm.ownerPassword()
	}
	data, err := s.readIndex(auth, index, password, nil, int(public.DataSize), chunk)
	if refused(err) {
		return nil, nil
	}
	return data, explain("reading the EK certificate", err)
}

func (ek *EK) derive(s *Session) (err error) {
	rsp, err := tpm2.CreatePrimary{PrimaryHandle: open(tpm2.TPMRHEndorsement), InPublic: tpm2.New2B(ek.template)}.Execute(s.wire)
	if err != nil {
		return explainEK("making it", err)
	}
	defer s.release(rsp.ObjectHandle, &err)
	if ek.saved, err = s.raw(tpm2.TPMSTNoSessions, tpm2.TPMCCContextSave, appendWords(nil, uint32(rsp.ObjectHandle))); err != nil {
		return explainEK("saving it", err)
	}
	return ek.describe(&object{area: rsp.OutPublic.Bytes(), name: rsp.Name.Buffer})
}

func (ek *EK) publicKey(o *object) (crypto.PublicKey, error) {
	if ek.template.Type == tpm2.TPMAlgECC {
		return p256Key(mouldOf(ek.template).unique(o))
	}
	area, err := tpm2.Unmarshal[tpm2.TPMTPublic](o.area)
	if err != nil {
		return nil, err
	}
	return tpm2.Pub(*area)
}

func (ek *EK) describe(o *object) error {
	public, err := ek.publicKey(o)
	if err != nil {
		return fmt.Errorf("%w (%w)", ErrNoEK, err)
	}
	spki, err := x509.MarshalPKIXPublicKey(public)
	sum := sha256.Sum256(spki)
	ek.Hash, ek.area, ek.name = hex.EncodeToString(sum[:]), o.area, o.name
	return err
}

func explainEK(doing string, err error) error {
	if refused(err) {
		return fmt.Errorf("%w: remove the endorsement password, or enable the endorsement hierarchy in the firmware setup (%s: %s)", ErrNoEK, doing, err.Error())
	}
	return explain("using the EK", err)
}

// Evidence claims that k is in the TPM of this EK. [EK.Activate] proves it.
func (ek *EK) Evidence(k *Key) *protocol.Evidence {
	return &protocol.Evidence{KeyPublic: k.area, EKPublic: ek.area, EKCert: ek.Certificate, EKChain: ek.Chain}
}

// Activate returns the secret of a credential, which a TPM releases only if it
// holds both this EK and k.
func (ek *EK) Activate(k *Key, credential *protocol.Credential) (secret []byte, err error) {
	// A credential is not signed, and one that the driver refuses would look like a broken TPM.
	if size := len(credential.IDObject) + len(credential.EncryptedSecret); size > maxCredential {
		return nil, fmt.Errorf("%w: the broker's credential of %d bytes is too long", ErrNoEK, size)
	}
	err = ek.tpm.Do(func(s *Session) (err error) {
		slot, err := s.find(k)
		if err != nil {
			return err
		}
		handle := ek.handle
		if handle == 0 {
			if handle, err = ek.load(s); err != nil {
				return err
			}
			defer s.release(handle, &err)
		}
		secret, err = s.activate(named(s.handle(slot), k.name), named(handle, ek.name), credential)
		return err
	})
	return secret, err
}

func (ek *EK) load(s *Session) (tpm2.TPMHandle, error) {
	answer, err := s.raw(tpm2.TPMSTNoSessions, tpm2.TPMCCContextLoad, ek.saved)
	if refused(err) { // the TPM was reset since
		if err := ek.derive(s); err != nil {
			return 0, err
		}
		answer, err = s.raw(tpm2.TPMSTNoSessions, tpm2.TPMCCContextLoad, ek.saved)
	}
	if err == nil && len(answer) < 4 {
		err = errIncomplete
	}
	if err != nil {
		return 0, explainEK("loading it", err)
	}
	return tpm2.TPMHandle(binary.BigEndian.Uint32(answer)), nil
}

func (s *Session) activate(key, ek tpm2.AuthHandle, credential *protocol.Credential) (secret []byte, err error) {
	policy, _, err := tpm2.PolicySession(s.wire, tpm2.TPMAlgSHA256, 16)
	if err != nil {
		return nil, explainEK("starting a session", err)
	}
	defer s.release(policy.Handle(), &err)
	_, err = tpm2.PolicySecret{AuthHandle: open(tpm2.TPMRHEndorsement), PolicySession: policy.Handle(), NonceTPM: policy.NonceTPM()}.Execute(s.wire)
	if err != nil {
		return nil, explainEK("authorising it", err)
	}
	ek.Auth = policy
	rsp, err := tpm2.ActivateCredential{
		ActivateHandle: key,
		KeyHandle:      ek,
		CredentialBlob: tpm2.TPM2BIDObject{Buffer: credential.IDObject},
		Secret:         tpm2.TPM2BEncryptedSecret{Buffer: credential.EncryptedSecret},
	}.Execute(s.wire)
	if refused(err) {
		return nil, fmt.Errorf("%w: it refuses the broker's credential (%s)", ErrNoEK, err.Error())
	}
	if err != nil {
		return nil, explain("activating a credential", err)
	}
	return rsp.CertInfo.Buffer, nil
}

// named is open with the true name, which a policy session hashes.
func named(handle tpm2.TPMHandle, name []byte) tpm2.AuthHandle {
	h := open(handle)
	h.Name.Buffer = name
	return h
}
