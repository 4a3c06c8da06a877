package sessions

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
	for name, c := range map[string]struct {
		addresses, host int
		outlasts        int // strangers that come during the host's handshake
	}{
		"strangers on four addresses":   {4, 9, 2 * maxHandshakes},
		"all behind one load balancer":  {1, 0, maxHandshakes - 1},
		"an address for every stranger": {60_000, 60_001, maxHandshakes - 1},
	} {
		l, host := newLobby(), &caller{number: c.host}
		var strangers []*caller
		var leaves []func()
		crowd := func(n int) {
			for range n {
				stranger := &caller{number: len(strangers) % c.addresses}
				strangers, leaves = append(strangers, stranger), append(leaves, l.enter(stranger))
			}
		}
		crowd(maxHandshakes + 10)
		leaves = append(leaves, l.enter(host))
		crowd(c.outlasts)
		open := 1
		for _, stranger := range strangers {
			if !stranger.closed {
				open++
			}
		}
		if host.closed || open != maxHandshakes {
			t.Errorf("%s: %d are open; the host is closed: %v", name, open, host.closed)
		}
		for _, leave := range leaves {
			leave()
		}
		if len(l.waiting)+len(l.from) > 0 {
			t.Errorf("%s: %d connections and %d addresses are remembered", name, len(l.waiting), len(l.from))
		}
	}
}
