package link

import (
	"cmp"
	"slices"
	"time"

	"fleetidentity/host/internal/nic"
)

// secureName is the interface that the kernel gives the first MACsec channel. The
// root disk is bound to this name, so no other will do.
const secureName = "macsec0"

// port is a wired port that may lead to the fleet.
type port struct {
	nic.Link
	session  *session
	hold     time.Time // no new session before this
	failures int       // in a row
	fault    *fault    // why the last attempt failed
	hearing  hearing
}

// tendPorts runs 802.1X on every wired port until one is accepted.
func (k *keeper) tendPorts() {
	k.followLinks()
	if k.args.NoDot1X {
		return
	}
	for _, p := range k.ports {
		if p.session != nil {
			k.advance(p, p.session)
		}
		// A supplicant starts before its port has carrier: it then loads while the
		// link negotiates.
		if pair := k.choice(); p.session == nil && pair != nil && k.admitted() == nil && due(p.hold) {
			k.begin(p, pair)
		}
	}
}

// only names the one port that may be used, or is "" for any.
func (k *keeper) only() string { return cmp.Or(k.pinned, k.args.Interface) }

func (k *keeper) followLinks() {
	wanted := func(l nic.Link) bool { return l.Wired && l.Matches(k.only()) }
	// A port is known by its index, because the root's udev may give it another name.
	same := func(a, b nic.Link) bool { return a.Index == b.Index }
	k.ports = slices.DeleteFunc(k.ports, func(p *port) bool {
		gone := !slices.ContainsFunc(k.links, func(l nic.Link) bool { return wanted(l) && same(l, p.Link) })
		if gone {
			k.end(p)
		}
		return gone
	})
	for _, link := range k.links {
		if !wanted(link) {
			continue
		}
		i := slices.IndexFunc(k.ports, func(p *port) bool { return same(link, p.Link) })
		if i < 0 || k.ports[i].Up && !link.Up {
			if err := k.sys.prepare(link); err != nil {
				k.log.Warn("cannot prepare port", "error", err)
			}
		}
		if i < 0 {
			k.ports = append(k.ports, &port{Link: link})
			continue
		}
		p := k.ports[i]
		if p.Carrier != link.Carrier {
			k.log.Info("carrier", "port", link.Name, "present", link.Carrier)
			p.hold, p.failures, p.fault = time.Time{}, 0, nil // someone is at work on the cable
		}
		if p.Carrier && !link.Carrier || p.Name != link.Name && p != k.admitted() {
			k.end(p)
		}
		p.Link = link
	}
}

// admitted returns the port that 802.1X has accepted, or nil.
func (k *keeper) admitted() *port {
	for _, p := range k.ports {
		if p.session != nil && p.session.accepted != nil {
			return p
		}
	}
	return nil
}
