package server

import (
	"net"
	"sync"

	"fleetidentity/broker/internal/edge"
)

// gate closes at once any connection beyond its limits, so that slow clients
// cannot use up the descriptors. A proxy is limited only by the total.
type gate struct {
	net.Listener
	maxTotal, maxEach int
	proxies           edge.Proxies

	mu    sync.Mutex
	total int
	each  map[string]int
}

func newGate(total, each int, proxies edge.Proxies) *gate {
	return &gate{maxTotal: total, maxEach: each, proxies: proxies, each: map[string]int{}}
}

type gatedConn struct {
	net.Conn
	leave func()
}

func (c gatedConn) Close() error {
	c.leave()
	return c.Conn.Close()
}

func (g *gate) Accept() (net.Conn, error) {
	for {
		conn, err := g.Listener.Accept()
		if err != nil {
			return nil, err
		}
		peer := edge.Peer(conn.RemoteAddr().String())
		sender := edge.Network(peer)
		gated := &gatedConn{conn, sync.OnceFunc(func() { g.count(sender, -1) })}
		if total, each := g.count(sender, 1); total <= g.maxTotal && (each <= g.maxEach || g.proxies.Contains(peer)) {
			return gated, nil
		}
		gated.Close()
	}
}

func (g *gate) count(sender string, change int) (total, each int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.total += change
	if g.each[sender] += change; g.each[sender] == 0 {
		delete(g.each, sender)
	}
	return g.total, g.each[sender]
}
