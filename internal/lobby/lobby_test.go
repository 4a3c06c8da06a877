package lobby

import (
	"net"
	"testing"
)

type caller struct {
	net.Conn
	number int
	closed bool
}

func (c *caller) RemoteAddr() net.Addr {
	return &net.TCPAddr{IP: net.IPv4(127, 1, byte(c.number>>8), byte(c.number))}
}

func (c *caller) Close() error {
	c.closed = true
	return nil
}

func TestAFullLobbyLetsAHostFinish(t *testing.T) {
	const size = 1000
	for name, c := range map[string]struct {
		addresses, host int
		outlasts        int // strangers that come during the host's handshake
	}{
		"strangers on four addresses":   {4, 9, 2 * size},
		"all behind one load balancer":  {1, 0, size - 1},
		"an address for every stranger": {60_000, 60_001, size - 1},
	} {
		l, host := New(size), &caller{number: c.host}
		var strangers []*caller
		var leaves []func()
		crowd := func(n int) {
			for range n {
				stranger := &caller{number: len(strangers) % c.addresses}
				strangers, leaves = append(strangers, stranger), append(leaves, l.Enter(stranger, size))
			}
		}
		crowd(size + 10)
		leaves = append(leaves, l.Enter(host, size))
		crowd(c.outlasts)
		open := 1
		for _, stranger := range strangers {
			if !stranger.closed {
				open++
			}
		}
		if host.closed || open != size {
			t.Errorf("%s: %d are open; the host is closed: %v", name, open, host.closed)
		}
		for _, leave := range leaves {
			leave()
		}
		if len(l.guests)+len(l.senders) > 0 {
			t.Errorf("%s: %d connections and %d addresses are remembered", name, len(l.guests), len(l.senders))
		}
	}
}

func TestASenderPastItsShareDisplacesOnlyItself(t *testing.T) {
	l, callers := New(10), []*caller{{number: 1}, {number: 2}, {number: 2}, {number: 2}}
	for _, c := range callers {
		l.Enter(c, 2)
	}
	for i, c := range callers {
		if c.closed != (i == 1) {
			t.Errorf("connection %d is closed: %v", i, c.closed)
		}
	}
}
