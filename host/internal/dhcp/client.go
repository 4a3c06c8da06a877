// Package dhcp keeps one interface supplied with an IPv4 lease (RFC 2131).
//
// Run [Client.Keep] while the interface has carrier. It never gives up: it
// acquires a lease, renews it, and starts over when the lease is lost. The
// client configures nothing itself, and tells its Apply function of each change.
package dhcp

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"math"
	mathrand "math/rand/v2"
	"net"
	"net/netip"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"
	"golang.org/x/sys/unix"

	"fleetidentity/host/internal/nic"
)

// Client is the DHCP client of one interface.
type Client struct {
	Link nic.Link
	// Apply receives each new or renewed lease, and nil when the lease is lost.
	Apply func(*Lease)
	Log   *slog.Logger
	// Recheck, if set, says that the interface may now be on another network.
	Recheck <-chan struct{}

	open func(nic.Link) (wire, error)
	now  func() time.Duration
}

// wire carries the messages of one exchange.
type wire interface {
	// send broadcasts from 0.0.0.0, or, for a client that has an address, sends
	// to the given destination.
	send(m *dhcpv4.DHCPv4, to netip.Addr) error
	// receive returns nil when nothing came in time.
	receive(ctx context.Context, wait time.Duration) (*dhcpv4.DHCPv4, error)
	Close() error
}

// RFC 2131 section 4.1 demands a randomised exponential backoff that suits the
// network, and gives 4 s, doubling to 64 s, as an example. Ours begins sooner, because
// the first frames on a link that has just come up are often lost and a person is
// waiting; a slow server's answer to an earlier copy still counts. It then rests at
// 4 s for a minute, so that a port that spanning tree unblocks is used soon.
const (
	firstRetry   = 125 * time.Millisecond
	steadyRetry  = 4 * time.Second
	steadyFor    = time.Minute
	slowestRetry = 64 * time.Second
	never        = time.Duration(math.MaxInt64)
	// patience bounds a request, after which discovery starts again.
	patience = 10 * time.Second
	// nap bounds each sleep: Go's timers stand still during suspend, and leases do not.
	nap = 5 * time.Second
)

var broadcast = netip.AddrFrom4([4]byte{255, 255, 255, 255})

// Keep holds a lease until ctx ends, and returns the one it then has, if any.
// Given the lease of an earlier run, it uses that at once and asks the server
// whether it still suits this network.
func (c *Client) Keep(ctx context.Context, lease *Lease) *Lease {
	if c.open == nil {
		c.open, c.now = openSocket, sinceBoot
	}
	if lease != nil && c.now() < lease.expiry {
		c.Apply(lease)
		lease = c.confirm(ctx, lease)
	} else if lease != nil {
		lease = nil
		c.Apply(nil)
	}
	for pause := time.Second; ctx.Err() == nil; {
		if lease != nil {
			lease = c.extend(ctx, lease)
		} else if lease = c.acquire(ctx); lease != nil {
			c.Apply(lease)
		} else {
			c.sleepUntil(ctx, c.now()+pause)
			pause = steadyRetry
		}
	}
	return lease
}

// acquire goes through the states SELECTING and REQUESTING once.
func (c *Client) acquire(ctx context.Context) *Lease {
	discover := c.message(dhcpv4.MessageTypeDiscover)
	discover.Options.Update(dhcpv4.OptGeneric(dhcpv4.OptionRapidCommit, nil)) // RFC 4039
	began := c.now()
	offer := c.exchange(ctx, discover, broadcast, never, func(m *dhcpv4.DHCPv4) bool {
		// A PXE proxy also makes offers, with no address in them.
		return usable(toAddr(m.YourIPAddr)) && m.ServerIdentifier() != nil && (m.MessageType() == dhcpv4.MessageTypeOffer ||
			m.MessageType() == dhcpv4.MessageTypeAck && m.Options.Has(dhcpv4.OptionRapidCommit))
	})
	if offer == nil {
		return nil
	}
	if offer.MessageType() == dhcpv4.MessageTypeAck {
		return c.read(offer, began)
	}
	request := c.message(dhcpv4.MessageTypeRequest)
	request.TransactionID, request.Flags, request.NumSeconds = discover.TransactionID, discover.Flags, discover.NumSeconds
	request.UpdateOption(dhcpv4.OptRequestedIPAddress(offer.YourIPAddr))
	request.UpdateOption(dhcpv4.OptServerIdentifier(offer.ServerIdentifier()))
	began = c.now()
	answer := c.exchange(ctx, request, broadcast, began+patience, func(m *dhcpv4.DHCPv4) bool {
		return isVerdict(m) && m.ServerIdentifier().Equal(offer.ServerIdentifier())
	})
	if answer == nil {
		return nil
	}
	return c.read(answer, began)
}

// confirm is the state INIT-REBOOT. Without an answer the lease stands.
func (c *Client) confirm(ctx context.Context, lease *Lease) *Lease {
	request := c.message(dhcpv4.MessageTypeRequest)
	request.UpdateOption(dhcpv4.OptRequestedIPAddress(lease.Addr.Addr().AsSlice()))
	next, _ := c.ask(ctx, lease, request, broadcast, min(c.now()+patience, lease.expiry))
	return next
}

// extend goes through the states BOUND, RENEWING and REBINDING.
func (c *Client) extend(ctx context.Context, lease *Lease) *Lease {
	for ctx.Err() == nil && c.now() < lease.renew {
		select {
		case <-ctx.Done():
		case <-c.Recheck:
			return c.confirm(ctx, lease)
		case <-time.After(min(lease.renew-c.now(), nap)):
		}
	}
	for ctx.Err() == nil && c.now() < lease.expiry {
		to, end := lease.Server, lease.rebind
		if c.now() >= lease.rebind || !usable(to) {
			to, end = broadcast, lease.expiry
		}
		request := c.message(dhcpv4.MessageTypeRequest)
		request.ClientIPAddr = lease.Addr.Addr().AsSlice()
		// Half of the time that remains, and a minute at least (section 4.4.5).
		again := min(c.now()+max((end-c.now())/2, time.Minute), end)
		if next, answered := c.ask(ctx, lease, request, to, min(c.now()+patience, end)); answered {
			return next
		}
		c.sleepUntil(ctx, again)
	}
	if ctx.Err() != nil {
		return lease
	}
	c.Log.Warn("DHCP lease ran out", "interface", c.Link.Name, "address", lease.Addr)
	c.Apply(nil)
	return nil
}

// ask requests more time for a lease, and applies the answer if one comes.
func (c *Client) ask(ctx context.Context, lease *Lease, request *dhcpv4.DHCPv4, to netip.Addr, deadline time.Duration) (_ *Lease, answered bool) {
	sent := c.now()
	answer := c.exchange(ctx, request, to, deadline, isVerdict)
	if answer == nil {
		return lease, false
	}
	next := c.read(answer, sent)
	if next == nil && answer.MessageType() == dhcpv4.MessageTypeAck {
		return lease, false // a malformed answer does not end a good lease
	}
	c.Apply(next)
	return next, true
}

func isVerdict(m *dhcpv4.DHCPv4) bool {
	return m.MessageType() == dhcpv4.MessageTypeAck || m.MessageType() == dhcpv4.MessageTypeNak
}

// read returns the lease in an ACK, or nil.
func (c *Client) read(answer *dhcpv4.DHCPv4, sent time.Duration) *Lease {
	lease, err := newLease(answer, sent)
	if answer.MessageType() == dhcpv4.MessageTypeNak {
		lease, err = nil, errors.New("the server refused: "+answer.Message())
	}
	if err != nil {
		c.Log.Warn("no DHCP lease", "interface", c.Link.Name, "error", err)
	}
	return lease
}

// exchange repeats m until a reply is accepted, and returns nil at the deadline.
func (c *Client) exchange(ctx context.Context, m *dhcpv4.DHCPv4, to netip.Addr, deadline time.Duration, accept func(*dhcpv4.DHCPv4) bool) *dhcpv4.DHCPv4 {
	// The socket is open only for the exchange, so it costs the disk's traffic nothing.
	w, err := c.open(c.Link)
	if err != nil {
		c.Log.Warn("cannot send DHCP", "interface", c.Link.Name, "error", err)
		return nil
	}
	defer w.Close()
	began := c.now()
	retry := firstRetry
	if !m.ClientIPAddr.IsUnspecified() {
		retry = slowestRetry // a renewal goes once; extend decides when it goes again
	}
	for ; ctx.Err() == nil && c.now() < deadline; retry = nextRetry(retry, c.now()-began) {
		if m.MessageType() == dhcpv4.MessageTypeDiscover {
			m.NumSeconds = uint16(min((c.now()-began)/time.Second, math.MaxUint16))
			if retry >= steadyRetry {
				m.Flags ^= 0x8000 // some relays deliver only unicast replies, and some only broadcast
			}
		}
		if err := w.send(m, to); err != nil && !errors.Is(err, unix.ENETDOWN) {
			c.Log.Warn("cannot send DHCP", "interface", c.Link.Name, "error", err)
		}
		jitter := min(retry/4, time.Second)
		again := min(c.now()+retry-jitter+mathrand.N(2*jitter), deadline)
		for ctx.Err() == nil && c.now() < again {
			reply, err := w.receive(ctx, again-c.now())
			if err != nil {
				c.sleepUntil(ctx, again) // the interface is down
			} else if reply != nil && reply.OpCode == dhcpv4.OpcodeBootReply && reply.TransactionID == m.TransactionID &&
				reply.ClientHWAddr.String() == c.Link.MAC.String() && accept(reply) {
				return reply
			}
		}
	}
	return nil
}

func nextRetry(last, elapsed time.Duration) time.Duration {
	if elapsed < steadyFor {
		return min(2*last, steadyRetry)
	}
	return min(2*last, slowestRetry)
}

func (c *Client) message(kind dhcpv4.MessageType) *dhcpv4.DHCPv4 {
	m := &dhcpv4.DHCPv4{
		OpCode: dhcpv4.OpcodeBootRequest, HWType: iana.HWTypeEthernet, ClientHWAddr: c.Link.MAC, ClientIPAddr: net.IPv4zero,
		Options: dhcpv4.OptionsFromList(
			dhcpv4.OptMessageType(kind),
			dhcpv4.OptClientIdentifier(append([]byte{byte(iana.HWTypeEthernet)}, c.Link.MAC...)),
			// RFC 3442 wants the whole MTU, and RFC 2132 at least 576. The socket takes no fragments.
			dhcpv4.OptMaxMessageSize(uint16(min(max(c.Link.MTU, 576), largestPacket))),
			// RFC 3442 wants 121 before 3: classless routes, mask, router, DNS, domain.
			dhcpv4.OptGeneric(dhcpv4.OptionParameterRequestList, []byte{121, 1, 3, 6, 15}),
		),
	}
	rand.Read(m.TransactionID[:])
	return m
}

func (c *Client) sleepUntil(ctx context.Context, moment time.Duration) {
	for ctx.Err() == nil && c.now() < moment {
		select {
		case <-ctx.Done():
		case <-time.After(min(moment-c.now(), nap)):
		}
	}
}

// sinceBoot counts through suspend, and does not jump when the date is set.
func sinceBoot() time.Duration {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &ts) // cannot fail for this clock
	return time.Duration(ts.Nano())
}
