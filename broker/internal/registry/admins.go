package registry

import (
	"cmp"
	"context"
	"crypto/x509"
	"maps"
	"slices"
	"strings"

	"fleetidentity/broker/internal/issuer"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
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
	return query(r, func() ([]protocol.Admin, error) {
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
	return query(r, func() (int, error) {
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

// ServerCertificate returns a serverAuth leaf and its intermediates. It comes from
// the oldest CA, which every image still trusts. Only the broker's own has a URI,
// and only that one is signed after a restore, or no host could show itself.
func (r *Registry) ServerCertificate(ctx context.Context, by Actor, csr *x509.CertificateRequest, names []string, uri string) ([]byte, error) {
	return query(r, func() ([]byte, error) {
		own := uri == trust.BrokerURI && r.clockJumped() == nil
		err := r.held()
		if err != nil && !own {
			return nil, err
		}
		var leaf *x509.Certificate
		req := issuer.Request{CSR: csr, Name: names[0], URI: uri, ServerNames: names, Now: r.now(), Lifetime: r.ServerLifetime}
		if r.unlocked(func() { leaf, err = r.CAs[0].Issue(ctx, req) }); own {
			r.ownErr = err
		}
		if err != nil {
			return nil, caDown(err)
		}
		if !own || !r.restored {
			err = r.commit(by, protocol.Event{Type: protocol.EventServerCert, Reason: "serial " + trust.Serial(leaf) + " for " + strings.Join(names, ", ")})
		}
		return r.CAs[0].ChainPEM(leaf), err
	})
}
