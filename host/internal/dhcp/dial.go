package dhcp

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"fleetidentity/host/internal/nic"
)

// Dial connects over link alone, and looks names up with Resolve.
func (l *Lease) Dial(ctx context.Context, link nic.Link, network, address string) (conn net.Conn, err error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	ips, err := l.Resolve(ctx, link, host)
	for i, ip := range ips {
		dialer := net.Dialer{Control: link.Bind}
		if i < len(ips)-1 {
			dialer.Timeout = 3 * time.Second // leave time for the others
		}
		if conn, err = dialer.DialContext(ctx, network, net.JoinHostPort(ip.String(), port)); err == nil {
			break
		}
	}
	return conn, err
}

// DialTLS is Dial and a TLS handshake.
func (l *Lease) DialTLS(ctx context.Context, link nic.Link, network, address string, config *tls.Config) (net.Conn, error) {
	if config.ServerName == "" {
		config = config.Clone()
		config.ServerName, _, _ = net.SplitHostPort(address)
	}
	raw, err := l.Dial(ctx, link, network, address)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(raw, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		raw.Close()
		return nil, err
	}
	return conn, nil
}

// Resolve returns the addresses of host, which may be an address itself. It asks
// the lease's name servers, over link alone.
func (l *Lease) Resolve(ctx context.Context, link nic.Link, host string) ([]netip.Addr, error) {
	if ip, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{ip}, nil
	}
	if l.Domain != "" && !strings.Contains(host, ".") {
		host += "." + l.Domain
	}
	err := errors.New("DHCP gave no name server")
	for _, server := range l.DNS {
		resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return (&net.Dialer{Control: link.Bind}).DialContext(ctx, network, netip.AddrPortFrom(server, 53).String())
		}}
		turn, cancel := context.WithTimeout(ctx, 3*time.Second)
		var ips []netip.Addr
		ips, err = resolver.LookupNetIP(turn, "ip4", strings.TrimSuffix(host, ".")+".")
		cancel()
		if err == nil {
			for i := range ips {
				ips[i] = ips[i].Unmap()
			}
			return ips, nil
		}
		if dns, ok := errors.AsType[*net.DNSError](err); ok { // its text names a server from resolv.conf
			err = fmt.Errorf("%s: %s", server, dns.Err)
		}
	}
	return nil, fmt.Errorf("look up %s: %w", host, err)
}
