package sessions

import (
	"crypto/x509"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/credentials"

	"fleetidentity/internal/lobby"
	"fleetidentity/internal/trust"
)

const (
	// maxHandshakes keeps strangers from taking the descriptors and memory that hosts need.
	maxHandshakes    = 4096
	handshakeTimeout = 20 * time.Second
	// A host's handshake takes about 3 KiB. TLS alone would hold 256 KiB for a stranger.
	maxHandshakeBytes = 16 << 10
)

// client is a connection whose certificate the fleet's CA signed.
type client struct {
	credentials.CommonAuthInfo
	leaf *x509.Certificate
	conn net.Conn
	used atomic.Bool
}

func (*client) AuthType() string { return "tls" }

// hangUp leaves a moment for the reason to reach the host.
func (c *client) hangUp() { time.AfterFunc(2*time.Second, func() { c.conn.Close() }) }

// A gate bounds the connections that carry no session.
type gate struct {
	credentials.TransportCredentials

	lobby *lobby.Lobby

	mu     sync.Mutex
	unused map[string]*client // by key
}

func (g *gate) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	defer g.lobby.Enter(raw, maxHandshakes)()
	metered := &meter{Conn: raw, left: maxHandshakeBytes}
	conn, info, err := g.TransportCredentials.ServerHandshake(metered)
	if err != nil {
		return nil, nil, err
	}
	metered.lifted = true
	shaken := info.(credentials.TLSInfo)
	c := &client{CommonAuthInfo: shaken.CommonAuthInfo, leaf: shaken.State.PeerCertificates[0], conn: raw}
	g.awaitSession(c)
	return conn, c, nil
}

// awaitSession lets a key hold one connection without a session, and not for long.
// A revoked host gets this far until its certificate expires.
func (g *gate) awaitSession(c *client) {
	key := trust.KeyID(c.leaf.RawSubjectPublicKeyInfo)
	g.mu.Lock()
	defer g.mu.Unlock()
	if old := g.unused[key]; old != nil {
		old.closeIfUnused()
	}
	g.unused[key] = c
	time.AfterFunc(firstWord, func() { g.giveUp(key, c) })
}

func (g *gate) giveUp(key string, c *client) {
	c.closeIfUnused()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.unused[key] == c {
		delete(g.unused, key)
	}
}

func (c *client) closeIfUnused() {
	if !c.used.Swap(true) {
		c.conn.Close()
	}
}

// A meter is a connection from which only so much can be read, until that is lifted.
type meter struct {
	net.Conn
	left   int
	lifted bool
}

func (m *meter) Read(p []byte) (int, error) {
	if m.lifted {
		return m.Conn.Read(p)
	}
	if m.left == 0 {
		return 0, errors.New("the handshake is too long")
	}
	n, err := m.Conn.Read(p[:min(len(p), m.left)])
	m.left -= n
	return n, err
}
