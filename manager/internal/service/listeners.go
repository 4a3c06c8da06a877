package service

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"golang.org/x/net/netutil"

	"fleetidentity/internal/atomicfile"
	"fleetidentity/manager/internal/console"
)

// maxBrowsers bounds the descriptors that one HTTP listener can take from the agents.
const maxBrowsers = 1024

func (s *Service) serveAgents() error {
	listener, err := net.Listen("tcp", s.Listen)
	if err != nil {
		return err
	}
	server := s.hub.Server(s.currentIdentity)
	s.Agents, s.closers = listener.Addr(), append(s.closers, server.Stop)
	go func() { _ = server.Serve(listener) }() // returns when stopped
	return nil
}

func (s *Service) serveConsole(ctx context.Context) error {
	listener, err := s.listenHTTP(s.ConsoleListen)
	if err != nil {
		return err
	}
	if s.Console = listener.Addr(); s.ConsoleURL == "" {
		s.ConsoleURL = fmt.Sprint("http://localhost:", s.Console.(*net.TCPAddr).Port)
	}
	handler, err := console.New(console.Config{Store: s.store, Broker: s.broker, URL: s.ConsoleURL, Log: s.Log})
	if err != nil {
		return err
	}
	if s.FirstLink, err = console.FirstAdminLink(ctx, s.store, s.ConsoleURL); err != nil {
		return err
	}
	if strings.HasPrefix(strings.ToLower(s.ConsoleURL), "https:") && !s.ConsolePlain {
		if _, err := s.consoleCertificate(nil); err != nil {
			return fmt.Errorf("the console's certificate: %w", err)
		}
		listener = tls.NewListener(listener, &tls.Config{GetCertificate: s.consoleCertificate, NextProtos: []string{"h2", "http/1.1"}})
	}
	s.serveHTTP(listener, handler)
	return atomicfile.Write(filepath.Join(s.Dir, ConsoleURLFile), []byte(s.ConsoleURL), 0o600)
}

// consoleCertificate reads a site's own files each time, so that their renewal needs no restart.
func (s *Service) consoleCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if s.ConsoleCert == "" {
		return s.identity.Load().cert, nil
	}
	cert, err := tls.LoadX509KeyPair(s.ConsoleCert, s.ConsoleKey)
	return &cert, err
}

func (s *Service) serveMetrics() error {
	if s.MetricsListen == "" {
		return nil
	}
	listener, err := s.listenHTTP(s.MetricsListen)
	if err != nil {
		return err
	}
	s.Metrics = listener.Addr()
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", s.metrics)
	s.serveHTTP(listener, mux)
	return nil
}

// metrics fails when the database does, so it is also a load balancer's health check.
func (s *Service) metrics(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Minute))
	counts, err := s.store.Counts(r.Context())
	if err != nil {
		http.Error(w, "the database does not answer", http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "text/plain; version=0.0.4")
	metric := func(name, kind string, value any) {
		fmt.Fprintf(w, "# TYPE fleet_manager_%[1]s %[2]s\nfleet_manager_%[1]s %[3]v\n", name, kind, value)
	}
	metric("streams", "gauge", s.hub.Streams())
	metric("hosts", "gauge", counts.Hosts)
	metric("hosts_online", "gauge", counts.Online)
	metric("alerts", "gauge", counts.Alerts)
	metric("goroutines", "gauge", runtime.NumGoroutine())
	if s.Influx != nil {
		waiting, dropped := s.Influx.Backlog()
		metric("influx_points_waiting", "gauge", waiting)
		metric("influx_points_dropped_total", "counter", dropped)
	}
}

func (s *Service) listenHTTP(address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	s.closers = append(s.closers, func() { listener.Close() })
	return netutil.LimitListener(listener, maxBrowsers), nil
}

func (s *Service) serveHTTP(listener net.Listener, handler http.Handler) {
	server := &http.Server{
		Handler: handler, IdleTimeout: time.Minute, MaxHeaderBytes: 32 << 10,
		// A handler that wants a body gives it longer. One that nobody reads must not hold its connection.
		ReadTimeout: 10 * time.Second,
		// By default each connection could hold megabytes.
		HTTP2:    &http.HTTP2Config{MaxConcurrentStreams: 16, MaxReadFrameSize: 16 << 10, MaxReceiveBufferPerConnection: 64 << 10, WriteByteTimeout: time.Minute},
		ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
	}
	s.closers = append(s.closers, func() { server.Close() })
	go func() { _ = server.Serve(listener) }() // returns when closed
}
