// Package preauth reaches the broker over the network that a switch offers
// before 802.1X.
//
// [Start] runs DHCP on every wired port at once, for as long as it takes. Give
// [Network.DialTLS] or [Network.DialContext] to an HTTP client: they try every
// port that has a lease, so a port that leads elsewhere does no harm.
// [Network.Close] takes every address away again.
//
// The routes are private to those dialers. Nothing else on the machine can send
// over the plaintext network, even while the root disk's own link is down.
package preauth

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"fleetidentity/host/internal/dhcp"
	"fleetidentity/host/internal/nic"
)

// Network is the pre-auth network on all ports.
type Network struct {
	log  *slog.Logger
	only string
	stop context.CancelFunc
	work sync.WaitGroup

	mu      sync.Mutex
	ports   map[int]*port // by interface index
	best    int           // the port of the last connection
	changed chan struct{} // closed and replaced at each change
	errs    []error       // from tearing down
}

type port struct {
	link    nic.Link
	lease   *dhcp.Lease
	stop    func() // ends DHCP and waits for its tear-down; nil without carrier
	restore []func()
}

// Start brings the network up in the background, on the port that only names (by
// name or MAC address), or on all wired ports if only is "". It needs
// CAP_NET_ADMIN and CAP_NET_RAW. It returns once it knows the ports that exist.
// The caller must call Close.
func Start(only string, log *slog.Logger) *Network {
	ctx, stop := context.WithCancel(context.Background())
	n := &Network{log: log, only: only, stop: stop, ports: map[int]*port{}, changed: make(chan struct{})}
	listed := make(chan struct{})
	markListed := sync.OnceFunc(func() { close(listed) })
	n.work.Go(func() {
		defer markListed()
		// The kernel applies the stricter of this setting and the port's own.
		if restore, err := (nic.Link{Name: "all"}).Sysctl("ipv4/rp_filter", "0"); err == nil {
			defer restore()
		}
		if err := nic.Watch(ctx, func(links []nic.Link) { n.follow(links); markListed() }); err != nil {
			log.Error("pre-auth network stopped", "error", err)
		}
		n.follow(nil)
	})
	<-listed
	return n
}

// Close removes every address, route and setting that the network added. Ports
// stay switched on: taking one down would cost seconds of link negotiation.
func (n *Network) Close() error {
	n.stop()
	n.work.Wait()
	return errors.Join(n.errs...)
}

// follow matches the DHCP clients to the ports that have carrier. It is the only
// writer of the ports map, and of each port but for its lease.
func (n *Network) follow(links []nic.Link) {
	links = slices.DeleteFunc(links, func(l nic.Link) bool { return !l.Wired || !l.Matches(n.only) })
	for index, p := range n.ports {
		i := slices.IndexFunc(links, func(l nic.Link) bool { return l.Index == index && l.Name == p.link.Name })
		if p.stop != nil && (i < 0 || !links[i].Carrier) {
			p.stop()
			p.stop = nil
		}
		if i < 0 {
			for _, restore := range p.restore {
				restore()
			}
			n.update(func() { delete(n.ports, index) })
		}
	}
	for _, link := range links {
		p := n.ports[link.Index]
		if p == nil {
			p = n.prepare(link)
		}
		n.update(func() { p.link, n.ports[link.Index] = link, p })
		if link.Carrier && p.stop == nil {
			p.stop = n.lease(p, link)
		}
	}
}

func (n *Network) prepare(link nic.Link) *port {
	p := &port{}
	for _, s := range [][2]string{
		{"ipv6/disable_ipv6", "1"},
		{"ipv4/rp_filter", "0"},  // the reverse-path check cannot see private routes
		{"ipv4/arp_ignore", "1"}, // answer for this port's address alone
	} {
		if restore, err := link.Sysctl(s[0], s[1]); err != nil {
			n.log.Warn("cannot prepare port", "error", err)
		} else if s[0] != "ipv6/disable_ipv6" { // IPv6 stays off, or the port would start to talk
			p.restore = append(p.restore, restore)
		}
	}
	if err := link.SetUp(true); err != nil {
		n.log.Warn("cannot prepare port", "error", err)
	}
	return p
}

// lease keeps an address on the port until the function that it returns is called.
func (n *Network) lease(p *port, link nic.Link) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	binding := nic.Binding{Link: link, Private: true}
	apply := func(lease *dhcp.Lease) {
		var err error
		if lease == nil {
			err = binding.Clear()
		} else {
			err = binding.Set(lease.Addr, lease.Routes)
		}
		if err != nil {
			n.log.Warn("cannot apply DHCP lease", "error", err)
		}
		n.update(func() { p.lease = lease })
	}
	var client sync.WaitGroup
	client.Go(func() { (&dhcp.Client{Link: link, Apply: apply, Log: n.log}).Keep(ctx, nil) })
	return func() {
		cancel()
		client.Wait()
		err := binding.Clear()
		n.update(func() {
			p.lease = nil
			if err != nil {
				n.errs = append(n.errs, err)
			}
		})
	}
}

func (n *Network) update(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
	close(n.changed)
	n.changed = make(chan struct{})
}

// snapshot returns the ports, most promising first, and a channel that closes at
// the next change.
func (n *Network) snapshot() ([]port, <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	var ports []port
	for _, index := range slices.Sorted(maps.Keys(n.ports)) {
		ports = append(ports, port{link: n.ports[index].link, lease: n.ports[index].lease})
	}
	rank := func(p port) int {
		return slices.Index([]bool{p.lease != nil && p.link.Index == n.best, p.lease != nil, p.link.Carrier, true}, true)
	}
	slices.SortStableFunc(ports, func(a, b port) int { return rank(a) - rank(b) })
	return ports, n.changed
}

// Port returns the port that last reached the broker, or else the most promising
// one. It reports false while the machine has no wired port.
func (n *Network) Port() (nic.Link, bool) {
	ports, _ := n.snapshot()
	if len(ports) == 0 {
		return nic.Link{}, false
	}
	return ports[0].link, true
}

// Waiting says, for the screen, what the network still lacks. It is "" once any
// port has an address.
func (n *Network) Waiting() string {
	ports, _ := n.snapshot()
	switch {
	case len(ports) == 0 && n.only != "":
		return fmt.Sprintf("this machine has no wired network port %s", n.only)
	case len(ports) == 0:
		return "no wired network port has appeared"
	case ports[0].lease != nil:
		return ""
	case ports[0].link.Carrier:
		return fmt.Sprintf("no DHCP server has answered on %s", ports[0].link.Name)
	}
	return "no network cable is connected"
}

// Wait blocks until some port has an address. Meanwhile it passes each new value
// of Waiting to report, which may be nil.
func (n *Network) Wait(ctx context.Context, report func(waiting string)) error {
	for last := ""; ; {
		_, changed := n.snapshot()
		waiting := n.Waiting()
		if waiting == "" {
			return nil
		}
		if waiting != last && report != nil {
			report(waiting)
		}
		last = waiting
		select {
		case <-ctx.Done():
			return fmt.Errorf("%s: %w", waiting, ctx.Err())
		case <-changed:
		}
	}
}
