package registry

import (
	"cmp"
	"maps"
	"slices"

	"fleetidentity/internal/protocol"
)

// Admit checks a credential that the admin CA signed. One that was made offline
// is journalled now, so that all who ever acted can be listed and removed. It
// does not wait for the disk: health must answer when the disk has failed.
func (r *Registry) Admit(admin protocol.Admin) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	stored, ok := r.admins[admin.Key]
	if stored.Removed {
		return protocol.Errorf(protocol.CodeForbidden, "the credential of %s was removed", admin.Name)
	} else if !ok {
		// While nothing can be written, it is left for a later request.
		_ = r.commit(Actor{Name: admin.Name}, protocol.Event{
			Type: protocol.EventAdminAdded, Reason: "made in the broker's folder", Admins: []protocol.Admin{admin},
		})
	}
	return nil
}

// Admins lists the credentials, by name.
func (r *Registry) Admins() ([]protocol.Admin, error) {
	return r.query(func() ([]protocol.Admin, error) {
		list := slices.AppendSeq([]protocol.Admin{}, maps.Values(r.admins))
		slices.SortFunc(list, func(a, b protocol.Admin) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Key, b.Key)) })
		return list, nil
	})
}

// AddAdmin records a new credential.
func (r *Registry) AddAdmin(by Actor, admin protocol.Admin) error {
	return r.do(func() error {
		for key, other := range r.admins {
			if key == admin.Key || (!other.Removed && fold(other.Name) == fold(admin.Name)) {
				return protocol.Errorf(protocol.CodeConflict, "%s already has that name or key", other.Name)
			}
		}
		return r.commit(by, protocol.Event{Type: protocol.EventAdminAdded, Admins: []protocol.Admin{admin}})
	})
}

// RemoveAdmin ends every credential with a name but the caller's own, so one always remains.
func (r *Registry) RemoveAdmin(by Actor, ownKey, name string) (int, error) {
	return r.query(func() (int, error) {
		e := protocol.Event{Type: protocol.EventAdminRemoved}
		for key, admin := range r.admins {
			if fold(admin.Name) == fold(name) && !admin.Removed && key != ownKey {
				admin.Removed = true
				e.Admins = append(e.Admins, admin)
			}
		}
		if len(e.Admins) == 0 {
			return 0, protocol.Errorf(protocol.CodeNotFound, "no credential other than your own has the name %.80q", name)
		}
		return len(e.Admins), r.commit(by, e)
	})
}
