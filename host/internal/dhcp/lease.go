package dhcp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"fleetidentity/host/internal/nic"
)

// Lease is an address and the settings that came with it.
type Lease struct {
	Addr   netip.Prefix
	Server netip.Addr
	Routes []nic.Route
	DNS    []netip.Addr
	Domain string
	// The moments of RFC 2131 section 4.4.5, on the client's clock.
	renew, rebind, expiry time.Duration
}

// shortestLease keeps a server that grants no time from making us spin.
const shortestLease = 4 * time.Second

// newLease reads an ACK to a request that was first sent at the given moment.
func newLease(ack *dhcpv4.DHCPv4, sent time.Duration) (*Lease, error) {
	ip := toAddr(ack.YourIPAddr)
	if !usable(ip) {
		return nil, fmt.Errorf("unusable address %v", ack.YourIPAddr)
	}
	mask := ack.SubnetMask()
	if mask == nil {
		mask = ack.YourIPAddr.DefaultMask()
	}
	bits, _ := mask.Size()
	if bits == 0 {
		return nil, fmt.Errorf("unusable subnet mask %v", mask)
	}
	l := &Lease{Addr: netip.PrefixFrom(ip, bits), Server: toAddr(ack.ServerIdentifier())}

	seconds := func(code dhcpv4.OptionCode) time.Duration {
		if v := ack.Options.Get(code); len(v) == 4 {
			return time.Duration(binary.BigEndian.Uint32(v)) * time.Second // "infinite" is 136 years
		}
		return 0
	}
	if len(ack.Options.Get(dhcpv4.OptionIPAddressLeaseTime)) != 4 {
		return nil, errors.New("no lease time")
	}
	whole := max(seconds(dhcpv4.OptionIPAddressLeaseTime), shortestLease)
	t1, t2 := seconds(dhcpv4.OptionRenewTimeValue), seconds(dhcpv4.OptionRebindingTimeValue)
	if t2 == 0 || t2 >= whole {
		t2 = whole / 8 * 7
	}
	if t1 == 0 || t1 >= t2 {
		t1 = min(whole/2, t2)
	}
	l.renew, l.rebind, l.expiry = sent+t1, sent+t2, sent+whole

	// RFC 3442: classless routes replace the router option, and a router of
	// 0.0.0.0 means that the destination is on the wire.
	classless := ack.ClasslessStaticRoute()
	for _, r := range classless {
		bits, _ := r.Dest.Mask.Size()
		route := nic.Route{Dest: netip.PrefixFrom(toAddr(r.Dest.IP), bits).Masked()}
		if gateway := toAddr(r.Router); usable(gateway) && gateway != ip {
			route.Gateway = gateway
		}
		l.Routes = append(l.Routes, route)
	}
	if routers := usableAddrs(ack.Router()); len(classless) == 0 && len(routers) > 0 && routers[0] != ip {
		l.Routes = []nic.Route{{Dest: netip.PrefixFrom(netip.IPv4Unspecified(), 0), Gateway: routers[0]}}
	}
	l.DNS = usableAddrs(ack.DNS())
	// The domain goes into resolv.conf, so it must be nothing but a name.
	domain := strings.ToLower(strings.TrimRight(ack.DomainName(), "\x00."))
	if strings.Trim(domain, "abcdefghijklmnopqrstuvwxyz0123456789.-_") == "" {
		l.Domain = domain
	}
	return l, nil
}

func toAddr(ip net.IP) netip.Addr {
	a, _ := netip.AddrFromSlice(ip.To4())
	return a
}

func usable(a netip.Addr) bool { return a.IsGlobalUnicast() || a.IsLinkLocalUnicast() }

func usableAddrs(ips []net.IP) (addrs []netip.Addr) {
	for _, ip := range ips {
		if a := toAddr(ip); usable(a) {
			addrs = append(addrs, a)
		}
	}
	return addrs
}

// ResolvConf returns the lease's name servers in the form of resolv.conf.
func (l *Lease) ResolvConf() string {
	var b strings.Builder
	if l.Domain != "" {
		fmt.Fprintf(&b, "search %s\n", l.Domain)
	}
	for _, server := range l.DNS {
		fmt.Fprintf(&b, "nameserver %s\n", server)
	}
	return b.String()
}
