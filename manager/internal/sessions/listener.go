package sessions

import (
	"crypto/tls"
	"crypto/x509"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"

	"fleetidentity/internal/agentpb"
	"fleetidentity/internal/lobby"
	"fleetidentity/internal/trust"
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
		grpc.Creds(&gate{TransportCredentials: credentials.NewTLS(config), lobby: lobby.New(maxHandshakes), unused: map[string]*client{}}), grpc.ConnectionTimeout(handshakeTimeout),
		grpc.MaxConcurrentStreams(1), grpc.MaxRecvMsgSize(agentpb.MaxMessage), grpc.MaxHeaderListSize(8<<10),
		// TLS buffers already, and the messages are small: a stream needs little of its own.
		grpc.ReadBufferSize(0), grpc.WriteBufferSize(4<<10), grpc.StaticStreamWindowSize(64<<10),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: agentpb.PingInterval, Timeout: 20 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: agentpb.PingInterval / 2}),
	)
	agentpb.RegisterFleetAgentServer(server, h)
	return server
}
