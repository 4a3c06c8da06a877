// Package server wires the broker together: [Start] opens a folder and serves
// it on two listeners until [Server.Close].
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"fleetidentity/broker/internal/admin"
	"fleetidentity/broker/internal/attest"
	"fleetidentity/broker/internal/edge"
	"fleetidentity/broker/internal/issuer"
	"fleetidentity/broker/internal/registry"
	"fleetidentity/broker/internal/statedir"
	"fleetidentity/internal/protocol"
)

// Options are the registry's, less the CAs and the verifier, and the listeners'.
type Options struct {
	registry.Options
	Listen, AdminListen string
	Proxies             edge.Proxies
	EKRoots             []string // files
}

// Server is a running broker.
type Server struct {
	*registry.Registry
	Public, Admin net.Addr

	names   []string
	cert    atomic.Pointer[tls.Certificate]
	upkeep  sync.Mutex
	retryAt time.Time // for the certificate, by the real clock
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// Start returns once both listeners accept connections.
func Start(opts Options) (*Server, error) {
	config, err := statedir.ReadConfig(opts.Dir)
	if err != nil {
		return nil, err
	}
	adminCA, err := statedir.OpenAdminCA(opts.Dir)
	if err != nil {
		return nil, err
	}
	adminCert, err := adminCA.Listener(config.Names)
	if err != nil {
		return nil, err
	}
	opts.Verifier = &attest.Verifier{Secret: config.Secret}
	if opts.CAs, err = issuer.Load(opts.Dir); err == nil && len(opts.EKRoots) > 0 {
		opts.Verifier.Roots, err = attest.LoadRoots(opts.EKRoots)
	}
	if err != nil {
		return nil, err
	}
	s := &Server{names: config.Names}
	if s.Registry, err = registry.Open(opts.Options); err != nil {
		return nil, err
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.loadCertificate()
	s.renewCertificate()
	s.Public, err = s.serve(opts.Listen, edge.New(s.Registry, opts.Proxies, s.cert.Load), 15*time.Second,
		newGate(s.Queue+5000, 2000, opts.Proxies), &tls.Config{GetCertificate: s.certificate})
	if err == nil {
		s.Admin, err = s.serve(opts.AdminListen, admin.New(s.Registry, adminCA), 5*time.Minute, newGate(1000, 250, nil),
			&tls.Config{Certificates: []tls.Certificate{adminCert}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: adminCA.Roots})
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.running.Go(func() {
		for tick := time.Tick(time.Second); ; {
			select {
			case <-tick:
				s.Upkeep()
			case <-s.ctx.Done():
				return
			}
		}
	})
	return s, nil
}

// Upkeep does whatever has fallen due. It runs by itself every second.
func (s *Server) Upkeep() {
	s.upkeep.Lock()
	defer s.upkeep.Unlock()
	s.renewCertificate()
	s.CRL(s.ctx) // its faults show in the health route
	s.Maintain()
}

func (s *Server) serve(address string, handler http.Handler, readTime time.Duration, gate *gate, config *tls.Config) (net.Addr, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	gate.Listener, config.NextProtos = listener, []string{"http/1.1"}
	server := &http.Server{
		Handler: handler, BaseContext: func(net.Listener) context.Context { return s.ctx },
		MaxHeaderBytes: 12 << 10, ReadHeaderTimeout: 10 * time.Second, ReadTimeout: readTime,
		WriteTimeout: readTime + protocol.MaxWait, IdleTimeout: 75 * time.Second,
		ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug), // any stranger can fail a handshake
	}
	s.running.Go(func() { _ = server.Serve(tls.NewListener(gate, config)) })
	s.running.Go(func() {
		<-s.ctx.Done()
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			server.Close()
		}
	})
	return listener.Addr(), nil
}

// Close releases waiting polls, lets other requests finish, and closes the journal.
func (s *Server) Close() error {
	s.cancel()
	s.running.Wait()
	return s.Registry.Close()
}
