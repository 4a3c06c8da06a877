// Package service puts a running manager together: the agents' listener, the
// console's, and the jobs that keep the store moving. Call [Start], then
// [Service.Close].
package service

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"fleetidentity/internal/adminclient"
	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/bootmap"
	"fleetidentity/manager/internal/export"
	"fleetidentity/manager/internal/influx"
	"fleetidentity/manager/internal/sessions"
	"fleetidentity/manager/internal/store"
)

// The files of the manager's folder.
const (
	DatabaseFile   = "manager.db"
	ConsoleURLFile = "console-url" // for commands that print links
	serverFile     = "server.pem"
	bundleFile     = "ca.pem"
	auditBookmark  = "audit-log.last"
)

// Config holds the flags of fleet-manager serve.
type Config struct {
	Dir, Database    string
	BrokerURL, Creds string
	Names            []string
	Listen           string

	ConsoleListen, ConsoleURL string
	ConsoleCert, ConsoleKey   string
	ConsolePlain              bool
	MetricsListen             string

	ReportInterval, SilentAfter time.Duration
	Map                         *bootmap.Writer
	Influx                      *influx.Writer  // may be nil
	Webhook                     *export.Webhook // may be nil
	AuditLog                    string

	Log *slog.Logger
}

// Service is a running manager.
type Service struct {
	Config
	// The addresses in use, and a link that makes the first admin if there is none.
	Agents, Console, Metrics net.Addr
	FirstLink                string

	replica  string
	store    *store.Store
	broker   *adminclient.Client
	hub      *sessions.Hub
	identity atomic.Pointer[identity]
	leads    atomic.Bool
	health   protocol.Health // the broker's last; only checkBroker uses it
	// listeningSince is when the store last became reachable, in Unix milliseconds.
	listeningSince atomic.Int64

	running sync.WaitGroup
	closers []func()
}

// Start returns once the manager listens. It needs the broker only the first
// time, for its certificate.
func Start(ctx context.Context, config Config) (_ *Service, err error) {
	// The oldest live replica leads, so a new one does not disturb it.
	s := &Service{Config: config, replica: fmt.Sprintf("%d-%.8s", time.Now().UnixMilli(), rand.Text())}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return nil, err
	}
	if s.broker, err = adminclient.New(s.BrokerURL, s.Creds); err != nil {
		return nil, err
	}
	s.closers = append(s.closers, s.broker.Close)
	if s.store, err = store.Open(ctx, cmp.Or(s.Database, filepath.Join(s.Dir, DatabaseFile))); err != nil {
		return nil, err
	}
	s.closers = append(s.closers, func() { s.store.Close() })

	patience, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if err := s.refreshIdentity(patience); s.identity.Load() == nil {
		return nil, fmt.Errorf("cannot get the manager's certificate from the broker: %w", err)
	}
	onSamples := func(string, string, []store.Sample) {}
	if s.Influx != nil {
		onSamples = s.Influx.Add
	}
	if s.hub, err = sessions.New(ctx, sessions.Config{Store: s.store, Replica: s.replica, Interval: s.ReportInterval, OnSamples: onSamples}); err != nil {
		return nil, err
	}
	if err := s.heartbeat(ctx); err != nil {
		return nil, err
	}
	s.closers = append(s.closers, s.leave)
	if err := errors.Join(s.serveAgents(), s.serveConsole(ctx), s.serveMetrics()); err != nil {
		return nil, err
	}
	jobs, stop := context.WithCancel(context.WithoutCancel(ctx))
	s.startJobs(jobs)
	// The jobs stop first, so the streams that then end are not recorded as hosts going away.
	s.closers = append(s.closers, func() {
		stop()
		s.running.Wait()
		s.flush()
	})
	return s, nil
}

const lastWords = 5 * time.Second

func (s *Service) flush() {
	ctx, cancel := context.WithTimeout(context.Background(), lastWords)
	defer cancel()
	err := s.hub.Flush(ctx)
	if s.Influx != nil {
		err = errors.Join(err, s.Influx.Flush(ctx))
	}
	if err != nil {
		s.Log.Warn("the last reports are lost", "err", err)
	}
}

func (s *Service) leave() {
	ctx, cancel := context.WithTimeout(context.Background(), lastWords)
	defer cancel()
	_ = s.store.Leave(ctx, s.replica) // or the heartbeat runs out
}

// Close stops the manager. Agents go to another replica, or wait for this one.
func (s *Service) Close() {
	for ; len(s.closers) > 0; s.closers = s.closers[:len(s.closers)-1] {
		s.closers[len(s.closers)-1]()
	}
}
