// Package lobby bounds the connections that strangers can hold at a listener.
// Call [Lobby.Enter] for each connection, and the function it returns when that
// one has closed or has proved whose it is.
//
// A full lobby never refuses the newcomer, who may be a host: it closes the oldest
// connection of the sender that has the most. So strangers displace each other,
// and a host that shares their address has until thousands more have come.
package lobby

import (
	"net"
	"net/netip"
	"slices"
	"sync"
)

// Peer returns the address in a connection's host:port.
func Peer(remote string) netip.Addr {
	peer, _ := netip.ParseAddrPort(remote)
	return peer.Addr().Unmap().WithZone("")
}

// Sender is what limits count as one: an IPv4 address or an IPv6 /64.
func Sender(addr netip.Addr) string {
	prefix, _ := addr.Prefix(min(addr.BitLen(), 64))
	return prefix.String()
}

// A Lobby is safe for concurrent use.
type Lobby struct {
	size int

	mu      sync.Mutex
	guests  []*guest // oldest first
	senders map[string]*sender
}

type guest struct {
	conn net.Conn
	from *sender
}

type sender struct {
	name   string
	guests int
}

// New returns a lobby for size connections.
func New(size int) *Lobby { return &Lobby{size: size, senders: map[string]*sender{}} }

// Enter admits conn, whose sender may hold share connections.
func (l *Lobby) Enter(conn net.Conn, share int) (leave func()) {
	name := Sender(Peer(conn.RemoteAddr().String()))
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.senders[name] == nil {
		l.senders[name] = &sender{name: name}
	}
	g := &guest{conn, l.senders[name]}
	l.guests = append(l.guests, g)
	var displaced *guest
	if g.from.guests++; g.from.guests > share {
		displaced = l.guests[slices.IndexFunc(l.guests, func(other *guest) bool { return other.from == g.from })]
	} else if len(l.guests) > l.size {
		displaced = slices.MaxFunc(l.guests, func(a, b *guest) int { return a.from.guests - b.from.guests }) // the first of equals
	}
	if l.remove(displaced) {
		displaced.conn.Close()
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.remove(g)
	}
}

func (l *Lobby) remove(g *guest) bool {
	i := slices.Index(l.guests, g)
	if i >= 0 {
		l.guests = slices.Delete(l.guests, i, i+1)
		if g.from.guests--; g.from.guests == 0 {
			delete(l.senders, g.from.name)
		}
	}
	return i >= 0
}
