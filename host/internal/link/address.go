package link

import (
	"context"
	"time"

	"fleetidentity/host/internal/dhcp"
	"fleetidentity/host/internal/nic"
)

// addressLimit is how long DHCP may take before we call it a fault. Spanning
// tree can block a port for 50 s.
const addressLimit = 70 * time.Second

// address is the keeper's DHCP on the link that carries the root disk.
type address struct {
	client  *task
	on      nic.Link
	recheck chan struct{}
	lease   *dhcp.Lease // in force
	last    *dhcp.Lease // of the last client, for the next to resume
	since   time.Time   // when the wait for a lease began

	// Without 802.1X, a probe finds the port that leads to the storage target.
	probe    *task
	probed   nic.Link
	probeErr error
}

// carrying returns the port that is fit for the root disk, and the interface on it.
func (k *keeper) carrying() (*port, nic.Link, bool) {
	if p := k.admitted(); p != nil {
		link, ok := k.secureLink(p)
		return p, link, ok
	}
	for _, p := range k.ports {
		if k.args.NoDot1X && p.Carrier && (k.pinned != "" || p.Index == k.probed.Index) {
			return p, p.Link, true
		}
	}
	return nil, nic.Link{}, false
}

func (k *keeper) tendAddress() {
	p, link, ok := k.carrying()
	if !ok || link.Index != k.on.Index {
		k.dropAddress()
	}
	switch {
	case !ok:
		if k.args.NoDot1X && k.pinned == "" && k.probe == nil && k.keys.any() != nil {
			k.findTarget()
		}
	case k.client == nil:
		k.leavePreauth()
		k.probe.stop()
		k.probe, k.on, k.since = nil, link, time.Now()
		last, recheck := k.last, make(chan struct{}, 1)
		k.recheck = recheck
		k.client = k.spawn(func(ctx context.Context, post func(func())) {
			// dropAddress waits for this write before anything reads it.
			k.last = k.sys.lease(ctx, link, last, recheck, func(lease *dhcp.Lease) { post(func() { k.leased(p, lease) }) })
		})
	case k.lease == nil && len(k.ports) > 1 && p.session != nil && due(k.since.Add(addressLimit)):
		k.restart(p, "it gets no address, and another port may")
		p.hold = after(addressLimit)
	default:
		k.on = link // its name may have changed
	}
}

func (k *keeper) leased(p *port, lease *dhcp.Lease) {
	k.lease, k.since = lease, time.Now()
	if lease != nil {
		k.report.Leases++
		k.pinned = p.MAC.String()
	}
}

// recheckAddress follows a re-authentication, which can move the port to another VLAN.
func (k *keeper) recheckAddress() {
	select {
	case k.recheck <- struct{}{}:
	default:
	}
}

func (k *keeper) dropAddress() {
	k.client.stop()
	k.client, k.lease, k.on = nil, nil, nic.Link{}
}

func (k *keeper) findTarget() {
	k.leavePreauth()
	k.probe = k.spawn(func(ctx context.Context, post func(func())) {
		n := k.sys.preauth(k.args.Interface)
		for ctx.Err() == nil {
			turn, cancel := context.WithTimeout(ctx, addressLimit)
			conn, err := n.DialContext(turn, "tcp", k.args.Target)
			cancel()
			if err == nil {
				conn.Close()
				break
			}
			post(func() { k.probeErr = err })
			select {
			case <-ctx.Done():
			case <-time.After(time.Second):
			}
		}
		port, _ := n.Port()
		k.closeNetwork(n)
		post(func() { k.probed, k.probeErr, k.probe = port, nil, nil })
	})
}

func (k *keeper) closeNetwork(n network) {
	if err := n.Close(); err != nil {
		k.log.Warn("cannot clear the pre-auth network", "error", err)
	}
}
