package service_test

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/export"
	"fleetidentity/manager/internal/service"
	"fleetidentity/manager/internal/store"
	"fleetidentity/simtest/await"
	"fleetidentity/simtest/simhost"
)

func rollouts(s *site) {
	config, blocked := s.config(), filepath.Join(s.TempDir(), "blocked")
	config.Map.Reload = "test ! -e '" + blocked + "'"
	m := s.start(config)
	var machines []*simhost.Host
	for i := range 3 {
		h, _ := s.powerOn(m, s.known(fmt.Sprint("ws-", i)))
		h.Inhibited.Store(true)
		machines = append(machines, h)
	}
	roll := func(image string) func(string, int64) {
		r, err := s.st.CreateRollout(s.Context(), "desk-admin", store.RolloutSpec{Image: image, Settle: time.Millisecond})
		s.must(err)
		return func(state string, wantBoots int64) {
			s.Helper()
			await.True(s, "the rollout to be "+state, func() bool {
				now, err := s.st.Rollout(s.Context(), r.ID)
				return err == nil && now.State == state
			})
			if boots := machines[0].Boots.Load() + machines[1].Boots.Load() + machines[2].Boots.Load(); boots != wantBoots {
				s.Fatalf("%d boots in all, not %d", boots, wantBoots)
			}
		}
	}
	s.must(os.WriteFile(blocked, nil, 0o600))
	ends := roll("2.0")
	s.awaitAlert(store.AlertImageMap, true)
	if asked, _, _ := s.st.Events(s.Context(), store.EventQuery{Type: store.EventRebootAsked}); len(asked) > 0 {
		s.Fatal("a reboot was asked for before the boot server had the map")
	}
	s.must(os.Remove(blocked))
	var canary []*store.Member
	await.True(s, "the first order", func() bool {
		canary, _, _ = s.st.Members(s.Context(), 1, store.MemberAsked, "", 0)
		return len(canary) == 1
	})
	s.awaitHost(canary[0].HostID, "inhibited", func(h *store.Host) bool {
		return strings.Contains(h.Status.Note, "inhibitor") && h.Status.Applied < h.Want.Generation
	})
	for _, h := range machines {
		h.Inhibited.Store(false)
	}
	ends(store.RolloutDone, 6)
	s.awaitHost(canary[0].HostID, "settled", func(h *store.Host) bool { return h.Status.Image == "2.0" && h.Status.Applied == h.Want.Generation })

	// The boot server now ignores the map, so the wanted image never comes.
	m.Close()
	config = m.Config
	config.Listen, config.Map = m.Agents.String(), s.config().Map
	s.start(config)
	roll("3.0")(store.RolloutHalted, 7)
	s.awaitAlert(store.AlertRolloutHalted, true)
}

func restart(s *site) {
	m := s.start(s.config())
	machine, _ := s.powerOn(m, s.known("ws"))
	m.Close()
	await.True(s, "the agent to notice", func() bool { return !machine.Connected.Load() })
	stopped := time.Now()
	late := s.broker.Enrol("approved-meanwhile")
	s.broker.Stop()
	if _, err := service.Start(s.Context(), s.config()); err == nil || !strings.Contains(err.Error(), "certificate") {
		s.Fatalf("a first start without the broker: %v", err)
	}
	time.Sleep(time.Second) // for the agent's queue to fill

	config, restarted := m.Config, time.Now()
	config.Listen = m.Agents.String()
	m = s.start(config)
	await.True(s, "a sample from the outage", func() bool {
		samples, _ := s.st.Samples(s.Context(), machine.Identity.Load().ID)
		for _, sample := range samples {
			if sample.Time.After(stopped) && sample.Time.Before(restarted) {
				return true
			}
		}
		return false
	})
	s.dial(m, late).endsWith(codes.NotFound)
	s.awaitAlert(store.AlertBroker, true)
	s.broker.Restart()
	s.powerOn(m, late)
	s.awaitAlert(store.AlertBroker, false)
}

func restore(s *site) {
	m := s.start(s.config())
	kept, stolen := s.known("kept"), s.known("stolen")
	backup := filepath.Join(s.TempDir(), "backup")
	s.must(os.CopyFS(backup, os.DirFS(s.broker.Dir)))
	s.act("stolen", protocol.ActRevoke)
	lost := s.known("lost")
	putBack := func() {
		s.broker.Stop()
		s.must(os.RemoveAll(s.broker.Dir))
		s.must(os.CopyFS(s.broker.Dir, os.DirFS(backup)))
		s.must(os.WriteFile(filepath.Join(s.broker.Dir, "RESTORED"), nil, 0o600))
		s.broker.Restart()
		await.True(s, "the advice to replay", func() bool {
			alerts, _, _ := s.st.Alerts(s.Context(), 0, 0)
			text, _ := json.Marshal(alerts)
			return bytes.Contains(text, []byte("fleet-manager feed"))
		})
	}

	putBack()
	at, err := os.ReadDir(filepath.Join(s.broker.Dir, "journal"))
	s.must(err)
	var journal []byte
	for _, file := range at {
		if strings.HasSuffix(file.Name(), ".jsonl") {
			journal, err = os.ReadFile(filepath.Join(s.broker.Dir, "journal", file.Name()))
			s.must(err)
		}
	}
	lines, err := s.st.FeedLines(s.Context(), uint64(bytes.Count(journal, []byte("\n"))), 100)
	s.must(err)
	s.must(s.broker.Admin(protocol.AdminReplay, bytes.Join(lines, nil), nil))
	s.must(s.broker.Admin(protocol.AdminResume, protocol.Act{}, nil))
	s.awaitAlert(store.AlertFeed, false)
	session := s.dial(m, lost).accepted()

	putBack()
	s.must(s.broker.Admin(protocol.AdminResume, protocol.Act{AcceptGap: true}, nil))
	s.dial(m, s.known("new")).accepted()
	s.dial(m, kept).accepted()
	session.endsWith(codes.PermissionDenied)
	s.dial(m, stolen).endsWith(codes.PermissionDenied)
	s.awaitAlert(store.AlertRevocationLost, true)
}

func alertsAndAudit(s *site) {
	const secret = "sixteen characters or more"
	var calls atomic.Int64
	var heard sync.Map
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		seconds, signature, _ := strings.Cut(strings.TrimPrefix(r.Header.Get("Fleet-Signature"), "t="), ",v1=")
		mac := hmac.New(sha256.New, []byte(secret))
		mac.Write([]byte(seconds + "." + string(body)))
		var e store.Event
		if calls.Add(1) == 1 || fmt.Sprintf("%x", mac.Sum(nil)) != signature || json.Unmarshal(body, &e) != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		heard.Store(e.Type+" "+e.Alert+" "+e.HostName, true)
	}))
	s.Cleanup(receiver.Close)
	hears := func(what string) {
		await.True(s, what, func() bool { _, ok := heard.Load(what); return ok })
	}
	config := s.config()
	config.SilentAfter, config.AuditLog = time.Millisecond, filepath.Join(config.Dir, "audit.jsonl")
	var err error
	config.Webhook, err = export.NewWebhook(receiver.URL, secret)
	s.must(err)
	s.must(os.WriteFile(config.AuditLog, []byte(`{"cut sh`), 0o600))
	m := s.start(config)

	host := s.known("ws")
	_, err = host.CheckIn(protocol.CheckIn{Alert: &protocol.Alert{Code: "dot1x-refused", Message: "no"}})
	s.must(err)
	hears("alert-raised cannot-authenticate ws")
	_, err = host.CheckIn(protocol.CheckIn{})
	s.must(err)
	hears("alert-resolved cannot-authenticate ws")
	s.must(os.Rename(config.AuditLog, config.AuditLog+".1"))
	_, off := s.powerOn(m, host)
	off()
	hears("alert-raised silent ws")

	var log []byte
	await.True(s, "the audit log", func() bool {
		log, _ = os.ReadFile(config.AuditLog)
		return bytes.Contains(log, []byte(`"alert":"silent"`))
	})
	rotated, err := os.ReadFile(config.AuditLog + ".1")
	s.must(err)
	for i, line := range bytes.Split(bytes.TrimSpace(append(rotated, log...)), []byte("\n"))[1:] {
		var e store.Event
		if json.Unmarshal(line, &e) != nil || e.ID != int64(i+1) {
			s.Fatalf("line %d is %s", i+1, line)
		}
	}
}

func ownCertificate(s *site) {
	s.broker.ServerLifetime = 6 * time.Second
	s.broker.Restart()
	config := s.config()
	config.ConsoleURL = "https://fleet.example.org"
	m := s.start(config)
	s.broker.ServerLifetime = 24 * time.Hour
	s.broker.Restart()
	await.True(s, "a renewal", func() bool {
		conn, err := tls.Dial("tcp", m.Console.String(), &tls.Config{RootCAs: s.broker.Bundle.Roots})
		if err != nil {
			return false
		}
		defer conn.Close()
		return time.Until(conn.ConnectionState().PeerCertificates[0].NotAfter) > time.Hour
	})
	s.dial(m, s.known("ws")).accepted()
	if !strings.HasPrefix(m.FirstLink, config.ConsoleURL+"/") {
		s.Errorf("the first link is %q", m.FirstLink)
	}
}
