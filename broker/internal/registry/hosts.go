package registry

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"fleetidentity/internal/protocol"
)

// find takes a host ID or a name.
func (r *Registry) find(host string) (*entry, error) {
	folded := fold(host)
	if e := cmp.Or(r.hosts[folded], r.byName[folded]); e != nil {
		return e, nil
	}
	var retired *entry // the latest to have had the name
	for _, e := range r.hosts {
		if e.State == protocol.StateRetired && fold(e.Name) == folded && (retired == nil || e.ApprovedAt.After(retired.ApprovedAt)) {
			retired = e
		}
	}
	if retired == nil {
		return nil, protocol.Errorf(protocol.CodeNotFound, "no host has the ID or name %.80q", host)
	}
	return retired, nil
}

func stateAt(h *protocol.Host, now time.Time) string {
	if h.State == protocol.StateActive && now.After(h.NotAfter) {
		return protocol.StateExpired
	}
	return h.State
}

// listed returns a host as admins see it. It needs no lock on a copy of an entry.
func (r *Registry) listed(e *entry) protocol.Host {
	h := *e.Host
	h.DER, h.LastSeen, h.State = nil, time.Unix(e.seen, 0).UTC(), stateAt(&h, r.now())
	if h.Rotation != nil {
		rotation := *h.Rotation
		if rotation.Cert.DER = nil; rotation.State == protocol.RotationRequested && !r.live(&rotation.Order) {
			rotation.State = protocol.RotationExpired
		}
		h.Rotation = &rotation
	}
	return h
}

// Host returns one host, by ID or name.
func (r *Registry) Host(host string) (protocol.Host, error) {
	return r.query(func() (protocol.Host, error) {
		e, err := r.find(host)
		if err != nil {
			return protocol.Host{}, err
		}
		return r.listed(e), nil
	})
}

// Hosts returns, by name, the hosts that keep accepts, with those that wait to be adopted.
func (r *Registry) Hosts(keep func(*protocol.Host) bool) (iter.Seq[protocol.Host], error) {
	entries, err := r.query(func() ([]entry, error) {
		entries := make([]entry, 0, len(r.hosts)+len(r.strays))
		for _, e := range r.hosts {
			entries = append(entries, *e)
		}
		for _, h := range r.strays {
			entries = append(entries, entry{Host: h, seen: h.LastSeen.Unix()})
		}
		return entries, nil
	})
	var h protocol.Host
	entries = slices.DeleteFunc(entries, func(e entry) bool {
		h = r.listed(&e)
		return !keep(&h)
	})
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return func(yield func(protocol.Host) bool) {
		for i := 0; i < len(entries) && yield(r.listed(&entries[i])); i++ {
		}
	}, err
}
