package registry

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"fleetidentity/internal/protocol"
)

const denialTime = 10 * time.Minute

// view adds to a request what depends on the present state.
func (r *Registry) view(req *request) protocol.Pending {
	p := req.Pending
	if p.Invitation = r.invitationFor(req); p.Invitation != nil && p.Attestation.Proof == protocol.ProofUnknown {
		p.Attestation.Proof = protocol.ProofInvited
	}
	if r.orderStands(req) {
		p.Reenrols = ref(req.orderHost)
	}
	if was := r.byEK[p.Attestation.EKHash]; was != nil {
		p.Attestation = stronger(p.Attestation, was.Attestation)
		if p.Reenrols == nil || p.Reenrols.ID != was.ID {
			p.Was = ref(was)
		}
	}
	p.NeedsOverride = r.Verifier.Roots != nil && p.Attestation.Proof.Rank() < protocol.ProofInvited.Rank()
	return p
}

func ref(e *entry) *protocol.HostRef {
	return &protocol.HostRef{ID: e.ID, Name: e.Name, State: e.State}
}

// stronger keeps what was proved of the same EK before.
func stronger(now, before protocol.Attestation) protocol.Attestation {
	if before.EKHash == now.EKHash && before.Proof.Rank() > now.Proof.Rank() {
		return before
	}
	return now
}

// Pending lists the waiting requests, oldest first. Words, if any, must match.
func (r *Registry) Pending(words string) ([]protocol.Pending, error) {
	return r.query(func() ([]protocol.Pending, error) {
		out, now := []protocol.Pending{}, r.now()
		requests := slices.DeleteFunc(slices.Collect(maps.Values(r.waiting)), func(req *request) bool {
			return !now.Before(req.ExpiresAt) || (words != "" && words != req.Fingerprint)
		})
		slices.SortFunc(requests, func(a, b *request) int { return cmp.Compare(a.place, b.place) })
		for _, req := range requests {
			out = append(out, r.view(req))
		}
		return out, nil
	})
}

// Deny turns requests away for a while, in one record, and says how many were waiting.
func (r *Registry) Deny(by Actor, ids []string, reason string) (int, error) {
	e := protocol.Event{Type: protocol.EventDenied, Reason: reason}
	err := r.do(func() error {
		for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
			if req := r.waiting[id]; req != nil {
				p := req.Pending
				p.ExpiresAt = r.now().Add(denialTime)
				e.Denied = append(e.Denied, p)
			}
		}
		if len(e.Denied) == 0 {
			return protocol.Errorf(protocol.CodeNotFound, "no such request is waiting")
		}
		if err := r.commit(by, e); err != nil {
			return err
		}
		for _, p := range e.Denied {
			r.remove(p.ID)
		}
		return nil
	})
	return len(e.Denied), err
}
