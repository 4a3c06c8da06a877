package nic

import (
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/jsimonetti/rtnetlink/v2"
	"golang.org/x/sys/unix"
)

// Route leads to Dest through Gateway, or straight over the wire when Gateway
// is the zero Addr.
type Route struct {
	Dest    netip.Prefix
	Gateway netip.Addr
}

// Binding is the IPv4 address and the routes that we have put on one interface.
type Binding struct {
	Link Link
	// Private keeps the routes in a table of their own, which only sockets bound
	// to the interface (see [Link.Bind]) can use. No other traffic of the machine,
	// the root disk's above all, can then stray onto it.
	Private bool

	addr   netip.Prefix
	routes []Route
}

const (
	privateTableBase = 0x46490000 // plus the interface's index
	privateRuleOrder = 100        // before the main table's 32766
)

// Set makes addr and routes the interface's configuration. An address or route
// that is already in place is left alone, so a renewal disturbs no connection.
func (b *Binding) Set(addr netip.Prefix, routes []Route) error {
	if addr != b.addr {
		if err := b.Clear(); err != nil {
			return err
		}
	}
	if b.Private {
		routes = append([]Route{{Dest: addr.Masked()}}, routes...)
	}
	// Routes on the wire go first: a gateway may be reachable only by one of them.
	routes = slices.Clone(routes)
	slices.SortStableFunc(routes, func(a, b Route) int { return a.Gateway.BitLen() - b.Gateway.BitLen() })
	old := b.routes
	b.addr, b.routes = addr, routes
	return b.Link.do("configure", func(c *rtnetlink.Conn) error {
		err := ignoreExists(c.Address.New(b.addressMessage()))
		if err == nil && b.Private {
			err = ignoreExists(c.Rule.Add(b.ruleMessage()))
		}
		if err != nil {
			return err
		}
		for _, r := range routes {
			err = errors.Join(err, c.Route.Replace(b.routeMessage(r)))
		}
		for _, r := range old {
			if !slices.ContainsFunc(routes, func(n Route) bool { return n.Dest == r.Dest }) {
				err = errors.Join(err, ignoreGone(c.Route.Delete(b.routeMessage(r))))
			}
		}
		return err
	})
}

// Clear removes what Set added.
func (b *Binding) Clear() error {
	if !b.addr.IsValid() {
		return nil
	}
	defer func() { b.addr, b.routes = netip.Prefix{}, nil }()
	return b.Link.do("unconfigure", func(c *rtnetlink.Conn) (err error) {
		for _, r := range slices.Backward(b.routes) {
			err = errors.Join(err, ignoreGone(c.Route.Delete(b.routeMessage(r))))
		}
		if b.Private {
			err = errors.Join(err, ignoreGone(c.Rule.Delete(b.ruleMessage())))
		}
		return errors.Join(err, ignoreGone(c.Address.Delete(b.addressMessage())))
	})
}

// Flush removes every IPv4 address of the interface, whoever added it. The
// kernel drops the interface's routes with the last one.
func (l Link) Flush() error {
	return l.do("flush", func(c *rtnetlink.Conn) error {
		all, err := c.Address.List()
		for _, m := range all {
			if int(m.Index) == l.Index && m.Family == unix.AF_INET {
				m.Attributes = &rtnetlink.AddressAttributes{Address: m.Attributes.Address, Local: m.Attributes.Local}
				err = errors.Join(err, ignoreGone(c.Address.Delete(&m)))
			}
		}
		return err
	})
}

func (b *Binding) table() uint32 {
	if b.Private {
		return privateTableBase + uint32(b.Link.Index)
	}
	return unix.RT_TABLE_MAIN
}

func (b *Binding) addressMessage() *rtnetlink.AddressMessage {
	ip := net.IP(b.addr.Addr().AsSlice())
	a := &rtnetlink.AddressAttributes{Address: ip, Local: ip}
	if b.addr.Bits() < 31 {
		a.Broadcast = slices.Clone(ip)
		for i, m := range net.CIDRMask(b.addr.Bits(), 32) {
			a.Broadcast[i] |= ^m
		}
	}
	if b.Private {
		a.Flags = unix.IFA_F_NOPREFIXROUTE
	}
	return &rtnetlink.AddressMessage{Family: unix.AF_INET, PrefixLength: uint8(b.addr.Bits()), Index: uint32(b.Link.Index), Attributes: a}
}

func (b *Binding) ruleMessage() *rtnetlink.RuleMessage {
	return &rtnetlink.RuleMessage{
		Family: unix.AF_INET, Action: unix.FR_ACT_TO_TBL,
		Attributes: &rtnetlink.RuleAttributes{OIFName: &b.Link.Name, Table: new(b.table()), Priority: new(uint32(privateRuleOrder))},
	}
}

func (b *Binding) routeMessage(r Route) *rtnetlink.RouteMessage {
	m := &rtnetlink.RouteMessage{
		Family: unix.AF_INET, DstLength: uint8(r.Dest.Bits()), Protocol: unix.RTPROT_DHCP, Scope: unix.RT_SCOPE_LINK, Type: unix.RTN_UNICAST,
		Attributes: rtnetlink.RouteAttributes{Dst: r.Dest.Addr().AsSlice(), Src: b.addr.Addr().AsSlice(), OutIface: uint32(b.Link.Index), Table: b.table()},
	}
	if r.Gateway.IsValid() {
		// A DHCP server's routers are on the wire even when outside the subnet.
		m.Scope, m.Flags, m.Attributes.Gateway = unix.RT_SCOPE_UNIVERSE, unix.RTNH_F_ONLINK, r.Gateway.AsSlice()
	}
	return m
}

func ignoreExists(err error) error {
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}
