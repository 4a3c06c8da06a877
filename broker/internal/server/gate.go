package server

import (
	"net"

	"fleetidentity/broker/internal/edge"
	"fleetidentity/internal/lobby"
)

// gate keeps every connection in a lobby, so that slow clients cannot use up the
// descriptors. A proxy is limited only by the total.
type gate struct {
	net.Listener
	lobby       *lobby.Lobby
	total, each int
	proxies     edge.Proxies
}

func newGate(total, each int, proxies edge.Proxies) *gate {
	return &gate{lobby: lobby.New(total), total: total, each: each, proxies: proxies}
}

func (g *gate) Accept() (net.Conn, error) {
	conn, err := g.Listener.Accept()
	if err != nil {
		return nil, err
	}
	share := g.each
	if g.proxies.Contains(lobby.Peer(conn.RemoteAddr().String())) {
		share = g.total
	}
	return &gatedConn{conn, g.lobby.Enter(conn, share)}, nil
}

type gatedConn struct {
	net.Conn
	leave func()
}

func (c *gatedConn) Close() error {
	c.leave()
	return c.Conn.Close()
}
