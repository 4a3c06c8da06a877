package service_test

import (
	"context"
	"crypto/tls"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"fleetidentity/broker/brokertest"
	"fleetidentity/internal/agentpb"
	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/bootmap"
	"fleetidentity/manager/internal/credstest"
	"fleetidentity/manager/internal/service"
	"fleetidentity/manager/internal/store"
	"fleetidentity/manager/internal/store/storetest"
	"fleetidentity/simtest/await"
	"fleetidentity/simtest/simhost"
)

// cases run on SQLite here, and on PostgreSQL in postgres_test.go.
var cases = map[string]func(*site){
	"inventory and revocation": inventoryAndRevocation,
	"rotation":                 rotation,
	"only its own keys":        onlyItsOwnKeys,
	"expiry":                   expiry,
	"limits":                   limits,
	"strangers fill the lobby": strangersFillTheLobby,
	"rollouts":                 rollouts,
	"restart":                  restart,
	"restore":                  restore,
	"alerts and audit":         alertsAndAudit,
	"own certificate":          ownCertificate,
}

func TestSQLite(t *testing.T) { runCases(t, storetest.SQLite) }

// runCases runs all at once, whatever -parallel says: they mostly wait.
func runCases(t *testing.T, database func(testing.TB) string) {
	var all sync.WaitGroup
	for name, run := range cases {
		all.Go(func() {
			t.Run(name, func(t *testing.T) {
				s := &site{T: t, broker: brokertest.Start(t, brokertest.Options{}), database: database(t)}
				s.st = storetest.OpenAt(t, s.database)
				s.creds = credstest.New(t, s.broker)
				run(s)
			})
		})
	}
	all.Wait()
}

// A site is a real broker, and the database that its managers share.
type site struct {
	*testing.T
	broker          *brokertest.Broker
	st              *store.Store
	database, creds string
}

func (s *site) must(err error) {
	s.Helper()
	storetest.Must(s, err)
}

func (s *site) config() service.Config {
	dir := s.TempDir()
	return service.Config{
		Dir: dir, Database: s.database, BrokerURL: s.broker.AdminURL, Creds: s.creds, Names: []string{"127.0.0.1"},
		Listen: "127.0.0.1:0", ConsoleListen: "127.0.0.1:0", ReportInterval: 200 * time.Millisecond, SilentAfter: time.Hour,
		Map: &bootmap.Writer{NginxFile: filepath.Join(dir, "images.map")}, Log: slog.New(slog.NewTextHandler(s.Output(), nil)),
	}
}

func (s *site) start(config service.Config) *service.Service {
	s.Helper()
	m, err := service.Start(s.Context(), config)
	s.must(err)
	s.Cleanup(m.Close)
	return m
}

// powerOn returns a running machine, and its power switch.
func (s *site) powerOn(m *service.Service, identity *brokertest.Host) (*simhost.Host, func()) {
	h := simhost.New(s.broker.Client, identity, m.Agents.String())
	h.MapFile, h.Poll = m.Map.NginxFile, 100*time.Millisecond
	ctx, off := context.WithCancel(s.Context())
	var running sync.WaitGroup
	running.Go(func() { h.Run(ctx) })
	s.Cleanup(running.Wait)
	s.awaitHost(identity.ID, "online", func(h *store.Host) bool { return h.Online })
	return h, func() { off(); running.Wait() }
}

func (s *site) awaitHost(id, what string, is func(*store.Host) bool) (h *store.Host) {
	s.Helper()
	await.True(s, "a host to be "+what, func() bool {
		var err error
		h, err = s.st.Host(s.Context(), id)
		return err == nil && is(h)
	})
	return h
}

func (s *site) known(name string) *brokertest.Host {
	h := s.broker.Enrol(name)
	s.awaitHost(h.ID, "known", func(*store.Host) bool { return true })
	return h
}

func (s *site) awaitAlert(kind string, open bool) {
	s.Helper()
	await.True(s, "the alert "+kind, func() bool {
		alerts, _, err := s.st.Alerts(s.Context(), 0, 0)
		return err == nil && open == slices.ContainsFunc(alerts, func(a *store.Alert) bool { return a.Kind == kind })
	})
}

func (s *site) act(host, act string) { s.must(s.broker.Admin(protocol.AdminAct, nil, nil, host, act)) }

// A session is a stream that the test drives by hand.
type session struct {
	agentpb.FleetAgent_SessionClient
	site *site
	err  error
}

func (s *site) dial(m *service.Service, h *brokertest.Host) *session {
	config := &tls.Config{RootCAs: s.broker.Bundle.Roots}
	if h != nil {
		config.Certificates = []tls.Certificate{{Certificate: [][]byte{h.Cert}, PrivateKey: h.Key}}
	}
	conn, err := grpc.NewClient("passthrough:///"+m.Agents.String(), grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithNoProxy())
	s.must(err)
	s.Cleanup(func() { conn.Close() })
	stream, err := agentpb.NewFleetAgentClient(conn).Session(s.Context())
	return &session{stream, s, err}
}

func (c *session) accepted() *session {
	c.site.Helper()
	c.site.must(c.err)
	_, err := c.Recv()
	c.site.must(err)
	return c
}

func (c *session) endsWith(want codes.Code) {
	c.site.Helper()
	for c.err == nil {
		_, c.err = c.Recv()
	}
	if status.Code(c.err) != want {
		c.site.Fatalf("the session ended with %v, not %v", c.err, want)
	}
}
