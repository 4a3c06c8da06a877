package tpm

import (
	"bytes"
	"fmt"

	"github.com/google/go-tpm/tpm2"

	"fleetidentity/internal/protocol"
)

// maxCredential is more than an RSA-4096 EK needs, and fits any TPM's command buffer.
const maxCredential = 768

// Evidence claims that k is in the TPM of this EK. [EK.Activate] proves it.
func (ek *EK) Evidence(k *Key) *protocol.Evidence {
	return &protocol.Evidence{KeyPublic: k.area, EKPublic: ek.object.area, EKCert: ek.Certificate, EKChain: ek.Chain}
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
		secret, err = s.activate(named(s.handle(slot), k.name), named(handle, ek.object.name), ek.mould, credential)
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
	return handleIn(answer), nil
}

// activate satisfies the EK's policy. A high-range EK would also take its empty
// password, but that fails in a lockout, and makes the next power cut count towards one.
func (s *Session) activate(key, ek tpm2.AuthHandle, m mould, credential *protocol.Credential) (secret []byte, err error) {
	policy, _, err := tpm2.PolicySession(s.wire, m.hash(), 16)
	if err != nil {
		return nil, explainEK("starting a session", err)
	}
	defer s.release(policy.Handle(), &err)
	_, err = tpm2.PolicySecret{AuthHandle: open(tpm2.TPMRHEndorsement), PolicySession: policy.Handle(), NonceTPM: policy.NonceTPM()}.Execute(s.wire)
	if p := ekPoliciesFor(m.hash()); err == nil && bytes.Equal(m.policy(), p.b) {
		branches := tpm2.TPMLDigest{Digests: []tpm2.TPM2BDigest{{Buffer: p.a}, {Buffer: p.c}}}
		_, err = tpm2.PolicyOr{PolicySession: policy.Handle(), PHashList: branches}.Execute(s.wire)
	}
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
