package registry

import (
	"crypto"

	"fleetidentity/internal/protocol"
)

// ekStanding ranks a host's EK above an invited one, and that above a stranger's.
func (r *Registry) ekStanding(hash string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byEK[hash] != nil {
		return 2
	} else if r.invitationState(hash) == protocol.InvitationOpen {
		return 1
	}
	return 0
}

// verifyNext checks the next key of a host whose EK is own. Of a TPM's two EKs that
// one counts, however well the other is known. The lock must be free.
func (r *Registry) verifyNext(e *protocol.Evidence, key crypto.PublicKey, own string) protocol.Attestation {
	proved := r.Verifier.Verify(e, key, r.now())
	if own != "" && proved.EKHash != own && e != nil && e.Plain != nil {
		return r.Verifier.Verify(e.Plain, key, r.now())
	}
	return proved
}
