package registry

import (
	"cmp"
	"crypto/rand"
	"iter"
	"slices"
	"time"

	"fleetidentity/internal/protocol"
)

const rotationTime, reenrolTime = day, 30 * day

// find takes a host ID or a name.
func (r *Registry) find(host string) (*entry, error) {
	if e := cmp.Or(r.hosts[fold(host)], r.byName[fold(host)]); e != nil {
		return e, nil
	}
	var retired *entry // the latest to have had the name
	for _, e := range r.hosts {
		if e.State == protocol.StateRetired && fold(e.Name) == fold(host) && (retired == nil || e.ApprovedAt.After(retired.ApprovedAt)) {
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
	return query(r, func() (protocol.Host, error) {
		e, err := r.find(host)
		if err != nil {
			return protocol.Host{}, err
		}
		return r.listed(e), nil
	})
}

// Hosts returns, by name, the hosts that keep accepts, with those that wait to be adopted.
func (r *Registry) Hosts(keep func(*protocol.Host) bool) (iter.Seq[protocol.Host], error) {
	entries, err := query(r, func() ([]entry, error) {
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

// Act does one of protocol's acts to a host. Doing it again changes nothing.
func (r *Registry) Act(by Actor, host, act, reason string) (protocol.Host, error) {
	return query(r, func() (none protocol.Host, _ error) {
		if act == protocol.ActAdopt {
			return r.adopt(by, host, reason)
		}
		e, err := r.find(host)
		if err != nil && (act == protocol.ActRevoke || act == protocol.ActRetire) {
			// A host that waits to be adopted needs a record before it can be barred.
			if adopted, failed := r.adopt(by, host, reason); protocol.CodeOf(failed) != protocol.CodeNotFound {
				e, err = r.hosts[adopted.ID], failed
			}
		}
		if err != nil {
			return none, err
		}
		h := *e.Host
		event := protocol.Event{Host: &h, Reason: reason}
		if err = r.decide(&event, by, act); err == nil && event.Type != "" {
			err = r.commit(by, event)
		}
		return r.listed(e), err
	})
}

// decide changes the event's host, and leaves its type empty if there is nothing to do.
func (r *Registry) decide(e *protocol.Event, by Actor, act string) error {
	h := e.Host
	order := func(d time.Duration) *protocol.Order {
		return &protocol.Order{ID: fold(rand.Text()), ExpiresAt: r.now().Add(d)}
	}
	end := func(state string) {
		if h.State != state || h.Reenrol != nil {
			e.Type, h.Rotation = state, r.revokeAll(e, h)
			h.State, h.Reason, h.Reenrol = state, protocol.Clean(e.Reason), nil
		}
	}
	switch needsActive := act == protocol.ActRotate || act == protocol.ActAllow; {
	case needsActive && h.State != protocol.StateActive, act == protocol.ActRevoke && h.State == protocol.StateRetired:
		return barred(h)
	case (act == protocol.ActRotate || act == protocol.ActReenrol) && !slices.Contains(h.Capabilities, act):
		return protocol.Errorf(protocol.CodeUnsupported, "host %s has not declared that it can %s; it keeps its key", h.Name, act)
	case act == protocol.ActRotate && r.live(h.Reenrol):
		return protocol.Errorf(protocol.CodeConflict, "host %s is already ordered to re-enrol", h.Name)
	}
	switch act {
	case protocol.ActRevoke:
		end(protocol.StateRevoked)
	case protocol.ActRetire:
		end(protocol.StateRetired)
	case protocol.ActAllow:
		if !h.Allowed && r.now().After(h.NotAfter) {
			e.Type, h.Allowed = protocol.EventAllowed, true
		}
	case protocol.ActRotate:
		if !underWay(h) || !r.live(&h.Rotation.Order) {
			r.abandon(e, h)
			e.Type, h.Rotation = protocol.EventRotationRequested, &protocol.Rotation{Order: *order(rotationTime), State: protocol.RotationRequested, By: by.Name}
		}
	case protocol.ActReenrol:
		if !r.live(h.Reenrol) {
			e.Type, h.Rotation, h.Reenrol = protocol.EventReenrolOrdered, r.abandon(e, h), order(reenrolTime)
		}
	default:
		return protocol.Errorf(protocol.CodeNotFound, "%.20q is not something that can be done to a host", act)
	}
	return nil
}
