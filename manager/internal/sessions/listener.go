package sessions

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"

	"fleetidentity/internal/agentpb"
	"fleetidentity/internal/trust"
)

const (
	// Connections that have proved nothing yet are bounded, in all and from one
	// address, so that strangers cannot take the descriptors that hosts need.
	maxHandshakes           = 4096
	maxHandshakesPerAddress = 1024 // a load balancer is one address
	handshakeTimeout        = 20 * time.Second
)

// Server returns a gRPC server for the hub. identity gives the manager's
// certificate and the fleet's CAs as they are at each handshake.
func (h *Hub) Server(identity func() (*tls.Certificate, *trust.Bundle)) *grpc.Server {
	config := &tls.Config{
		MinVersion: tls.VersionTLS13,
		// A ticket would let a host in without its TPM.
		SessionTicketsDisabled: true,
		ClientAuth:             tls.RequireAnyClientCert,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			cert, _ := identity()
			return cert, nil
		},
		VerifyConnection: func(state tls.ConnectionState) error {
			_, bundle := identity()
			_, err := bundle.Verify(state.PeerCertificates[0], x509.ExtKeyUsageClientAuth, time.Now())
			return err
		},
	}
	server := grpc.NewServer(
		grpc.Creds(&gate{TransportCredentials: credentials.NewTLS(config), shaking: map[string]int{}}), grpc.ConnectionTimeout(handshakeTimeout),
		grpc.MaxConcurrentStreams(1), grpc.MaxRecvMsgSize(agentpb.MaxMessage), grpc.MaxHeaderListSize(8<<10),
		// TLS buffers already, and the messages are small: a stream needs little of its own.
		grpc.ReadBufferSize(0), grpc.WriteBufferSize(4<<10), grpc.StaticStreamWindowSize(64<<10),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: firstWord, Time: agentpb.PingInterval, Timeout: 20 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: agentpb.PingInterval / 2}),
	)
	agentpb.RegisterFleetAgentServer(server, h)
	return server
}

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

type gate struct {
	credentials.TransportCredentials

	mu      sync.Mutex
	total   int
	shaking map[string]int
}

func (g *gate) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	address, _, _ := net.SplitHostPort(raw.RemoteAddr().String())
	defer g.count(address, -1)
	if !g.count(address, +1) {
		return nil, nil, errors.New("too many handshakes at once")
	}
	conn, info, err := g.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		return nil, nil, err
	}
	shaken := info.(credentials.TLSInfo)
	return conn, &client{CommonAuthInfo: shaken.CommonAuthInfo, leaf: shaken.State.PeerCertificates[0], conn: raw}, nil
}

func (g *gate) count(address string, delta int) (within bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.total += delta
	if g.shaking[address] += delta; g.shaking[address] == 0 {
		delete(g.shaking, address)
	}
	return g.total <= maxHandshakes && g.shaking[address] <= maxHandshakesPerAddress
}
