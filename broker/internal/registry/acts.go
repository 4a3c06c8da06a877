package registry

import (
	"crypto/rand"
	"slices"
	"time"

	"fleetidentity/internal/protocol"
)

const rotationTime, reenrolTime = day, 30 * day

// Act does one of protocol's acts to a host. Doing it again changes nothing.
func (r *Registry) Act(by Actor, host, act, reason string) (protocol.Host, error) {
	return r.query(func() (none protocol.Host, _ error) {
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
