package registry

import "fleetidentity/internal/protocol"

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
