package registry

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"fleetidentity/internal/protocol"
)

const invitationTime, maxInvitationTime = day, 366 * day

func (r *Registry) invitationState(ek string) string {
	inv := r.invitations[ek]
	if inv == nil {
		return ""
	} else if inv.State == protocol.InvitationOpen && !r.now().Before(inv.ExpiresAt) {
		return protocol.InvitationExpired
	}
	return inv.State
}

// invitedAs returns the EK of the open invitation that keeps a name, or "".
func (r *Registry) invitedAs(name string) string {
	if ek := r.invitedNames[fold(name)]; r.invitationState(ek) == protocol.InvitationOpen && fold(r.invitations[ek].Name) == fold(name) {
		return ek
	}
	return ""
}

// Invite stores a list in one record or not at all, and says what became of each row.
func (r *Registry) Invite(by Actor, in protocol.Invite) ([]string, error) {
	if len(in.Invitations) > protocol.MaxInvitationRows {
		return nil, protocol.Errorf(protocol.CodeTooLarge, "a list has at most %d invitations", protocol.MaxInvitationRows)
	}
	if in.TTLSeconds < 0 || in.TTLSeconds > int64(maxInvitationTime/time.Second) {
		return nil, protocol.Errorf(protocol.CodeBadRequest, "an invitation lasts between a second and a year")
	}
	expiry := r.now().Add(cmp.Or(time.Duration(in.TTLSeconds)*time.Second, invitationTime))
	list, faults := make([]protocol.Invitation, len(in.Invitations)), make([]error, len(in.Invitations))
	eks, names := map[string]bool{}, map[string]bool{}
	for i, row := range in.Invitations {
		list[i] = protocol.Invitation{EKHash: fold(row.EKHash), State: protocol.InvitationOpen, By: by.Name, ExpiresAt: expiry}
		list[i].Binding, faults[i] = cleanBinding(row.Binding)
		ek, name := list[i].EKHash, fold(list[i].Name)
		if hash, err := hex.DecodeString(ek); err != nil || len(hash) != 32 {
			faults[i] = errors.New("the EK hash is not 64 hex digits")
		} else if eks[ek] {
			faults[i] = errors.New("an earlier row has the same EK hash")
		} else if name != "" && names[name] {
			faults[i] = fmt.Errorf("an earlier row has the name %s", list[i].Name)
		}
		eks[ek], names[name] = true, true
	}
	return r.query(func() ([]string, error) {
		results, event := make([]string, len(list)), protocol.Event{Type: protocol.EventInvited}
		refusal := &protocol.Error{Code: protocol.CodeBadRequest}
		for i, inv := range list {
			if results[i] = r.classify(inv, in.Reopen); results[i] == protocol.InviteCreated || results[i] == protocol.InviteUpdated {
				if results[i] == protocol.InviteUpdated && inv.ExpiresAt.Before(r.invitations[inv.EKHash].ExpiresAt) {
					inv.ExpiresAt = r.invitations[inv.EKHash].ExpiresAt // only revoking cuts one short
				}
				event.Invitations = append(event.Invitations, inv)
				// A list may move a name between its own rows.
				if faults[i] == nil && inv.Name != "" && !eks[r.invitedAs(inv.Name)] {
					faults[i] = r.nameFree(inv.Name, "", inv.EKHash)
				}
			}
			if faults[i] != nil {
				refusal.Rows = append(refusal.Rows, protocol.RowError{Index: i, Message: faults[i].Error()})
			}
		}
		if len(refusal.Rows) > 0 {
			refusal.Message = fmt.Sprintf("nobody was invited: %d of %d rows are wrong", len(refusal.Rows), len(list))
			return nil, refusal
		}
		if in.DryRun || len(event.Invitations) == 0 {
			return results, nil
		}
		return results, r.commit(by, event)
	})
}

func (r *Registry) classify(inv protocol.Invitation, reopen bool) string {
	switch old, state, host := r.invitations[inv.EKHash], r.invitationState(inv.EKHash), r.byEK[inv.EKHash]; {
	case host != nil && host.State != protocol.StateRetired:
		return protocol.InviteEnrolled
	case state == protocol.InvitationRevoked && !reopen:
		return protocol.InviteRevoked
	case state != protocol.InvitationOpen:
		return protocol.InviteCreated
	case old.Name == inv.Name && old.AssetTag == inv.AssetTag && old.Location == inv.Location && maps.Equal(old.Labels, inv.Labels) &&
		inv.ExpiresAt.Sub(old.ExpiresAt) < time.Hour:
		return protocol.InviteUnchanged
	}
	return protocol.InviteUpdated
}

// Uninvite revokes an invitation that has not been used.
func (r *Registry) Uninvite(by Actor, ek string) (protocol.Invitation, error) {
	return r.query(func() (inv protocol.Invitation, _ error) {
		stored := r.invitations[fold(ek)]
		if stored == nil {
			return inv, protocol.Errorf(protocol.CodeNotFound, "no invitation has that EK hash")
		}
		switch inv = *stored; inv.State {
		case protocol.InvitationUsed:
			return inv, protocol.Errorf(protocol.CodeConflict, "the invitation was already used; revoke host %s instead", inv.HostID)
		case protocol.InvitationRevoked:
			return inv, nil
		}
		inv.State = protocol.InvitationRevoked
		return inv, r.commit(by, protocol.Event{Type: protocol.EventUninvited, Invitations: []protocol.Invitation{inv}})
	})
}

// Invitations lists every invitation, by name.
func (r *Registry) Invitations() ([]protocol.Invitation, error) {
	list, err := r.query(func() ([]protocol.Invitation, error) {
		list := make([]protocol.Invitation, 0, len(r.invitations))
		for ek, inv := range r.invitations {
			list = append(list, *inv)
			list[len(list)-1].State = r.invitationState(ek)
		}
		return list, nil
	})
	slices.SortFunc(list, func(a, b protocol.Invitation) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.EKHash, b.EKHash))
	})
	return list, err
}
