package sessions

import (
	"net"
	"slices"
	"sync"
)

// maxHandshakes keeps strangers from taking the descriptors and memory that hosts need.
const maxHandshakes = 4096

// A lobby holds the connections that have proved nothing yet. A full one never
// refuses the newcomer, who may be a host: it closes the oldest connection of the
// address that has the most. So strangers displace each other, and a host that
// shares their address, as behind a load balancer, has until thousands more have come.
type lobby struct {
	mu      sync.Mutex
	waiting []*guest // oldest first
	from    map[string]*origin
}

type guest struct {
	conn net.Conn
	from *origin
}

type origin struct {
	address string
	guests  int
}

func newLobby() *lobby { return &lobby{from: map[string]*origin{}} }

// enter returns the function to call when conn's handshake has ended.
func (l *lobby) enter(conn net.Conn) (leave func()) {
	address, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.from[address] == nil {
		l.from[address] = &origin{address: address}
	}
	g := &guest{conn, l.from[address]}
	g.from.guests++
	if l.waiting = append(l.waiting, g); len(l.waiting) > maxHandshakes {
		displaced := slices.MaxFunc(l.waiting, func(a, b *guest) int { return a.from.guests - b.from.guests }) // the first of equals
		l.remove(displaced)
		displaced.conn.Close()
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.remove(g)
	}
}

func (l *lobby) remove(g *guest) {
	i := slices.Index(l.waiting, g)
	if i < 0 {
		return
	}
	l.waiting = slices.Delete(l.waiting, i, i+1)
	if g.from.guests--; g.from.guests == 0 {
		delete(l.from, g.from.address)
	}
}
