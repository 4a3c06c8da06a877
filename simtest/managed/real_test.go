//go:build realparts

package managed

import (
	"errors"
	"io"
	"net"
	"os/exec"
	"strings"
	"testing"
	"time"

	"fleetidentity/simtest/await"
	"fleetidentity/simtest/internal/rig"
	"fleetidentity/simtest/postgres"
)

func (s *site) fails(code int, text string, args ...string) {
	s.t.Helper()
	out, err := s.Command(args...).CombinedOutput()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != code || !strings.Contains(string(out), text) {
		s.t.Errorf("%v: want exit code %d and %q, got %v and %s", args, code, text, err, out)
	}
}

func TestRealAgent(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.manager("--report-interval", "200ms")
	agent := s.agent("ws", "--poll", "50ms")
	api := rig.FreeAddress()
	s.started(s.Start("fleet-hostapi", "--listen", api, "--agent-state", "ws.json", "--link-status", "link.json"))
	says := func(text string) {
		await.True(t, text, func() bool { return strings.Contains(get("http://"+api+"/v1/status"), text) })
	}
	says(`"connected":true`)
	says(`"name":"ws"`)

	seen := s.awaitHost("ws", "online", func(r record) bool { return r.Online && r.Status.Image == "1.0" && r.Status.Kernel != "" })
	s.run(s.Host("fleet-renew", "ws", "--force")...)
	seen = s.awaitHost("ws", "renewed", func(r record) bool { return r.Serial != seen.Serial && r.Status.CertSerial == r.Serial })
	s.run("fleetctl", "rotate", "ws")
	s.run(s.Host("fleet-renew", "ws")...)
	seen = s.awaitHost("ws", "rotated", func(r record) bool { return r.Serial != seen.Serial && r.Status.CertSerial == r.Serial })
	says(seen.Serial)

	s.run("fleetctl", "revoke", "ws")
	_, err := agent.Await("this host is revoked")
	s.check(err)
	says(`"connected":false`)
	s.fails(2, "loopback", "fleet-hostapi", "--listen", "192.0.2.1:0")
	s.fails(2, "HOST:PORT", "fleet-agent", "--manager", "no-port", "--tpm", "none")
}

func TestRealCommands(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.manager("--report-interval", "200ms")
	for _, h := range s.enrol(3) {
		s.powerOn(h, 100*time.Millisecond)
		id := h.Identity.Load().ID
		s.awaitHost(id, "online", func(r record) bool { return r.Online })
		s.run("fleet-manager", "label", id, "ring=0", "old=x")
		s.run("fleet-manager", "label", id, "old=")
	}
	start := func(image string, flags ...string) []string {
		return append([]string{"fleet-manager", "rollout", "start", image, "--label", "ring=0", "--settle", "1ms", "--wait"}, flags...)
	}
	s.run(start("2.0")...)
	if out := s.run("fleet-manager", "hosts", "--image", "2.0"); strings.Count(out, "  ring=0\n") != 3 {
		t.Error(out)
	}
	s.fails(3, "1 failed, 2 waiting", start("3.0-broken", "--timeout", "8s")...)
	if out := s.run("fleet-manager", "alerts") + s.run("fleet-manager", "rollout", "hosts", "2"); strings.Count(out, "kiosk.service") != 2 {
		t.Error(out)
	}
	if ours, theirs := s.run("fleet-manager", "feed"), s.run("fleetctl", "feed"); ours == "" || ours != theirs {
		t.Errorf("the copy of the feed differs:\n%s\n%s", ours, theirs)
	}
	if out := s.run("fleet-manager", "admin", "link", "desk-admin"); !strings.Contains(out, "http://localhost:") {
		t.Error(out)
	}
	s.fails(2, "label all", "fleet-manager", "rollout", "start", "2.0")
	s.fails(1, "--all", "fleet-manager", "rollout", "start", "2.0", "--label", "")
	s.fails(2, "unknown command", "fleet-manager", "rollout", "begin")
	s.fails(2, "required flag", "fleet-manager", "serve")
	s.fails(1, "--dir", "fleet-manager", "hosts", "--dir", "elsewhere")
	s.fails(1, "not found", "fleet-manager", "rollout", "halt", "9")
	s.fails(1, "not a label", "fleet-manager", "label", "nobody", "ring")
}

// balance is a TCP load balancer that prefers its backends in order.
func (s *site) balance(backends ...string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.check(err)
	s.t.Cleanup(func() { listener.Close() })
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		to.Close()
	}
	go func() {
		for front, err := listener.Accept(); err == nil; front, err = listener.Accept() {
			for _, address := range backends {
				if back, err := net.Dial("tcp", address); err == nil {
					go pipe(front, back)
					go pipe(back, front)
					break
				}
			}
		}
	}()
	return listener.Addr().String()
}

func TestRealReplicaDies(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Env = append(s.Env, "FLEET_MANAGER_DATABASE="+postgres.Start(t).Database(t), "FLEET_MANAGER_REPORT_INTERVAL=200ms")
	first := rig.FreeAddress()
	leader := s.started(s.Manager(first, "--dir", "first"))
	s.manager()
	balancer, hosts := s.balance(first, s.agents), s.enrol(8)
	for _, h := range hosts {
		h.Manager, h.BootTime = balancer, 500*time.Millisecond
		s.powerOn(h, 100*time.Millisecond)
	}
	await.True(t, "all on the first replica", func() bool { return s.metric("hosts_online") == len(hosts) && s.metric("streams") == 0 })
	rollout := s.started(s.Start("fleet-manager", "rollout", "start", "2.0", "--all", "--wave-size", "4", "--settle", "1ms", "--wait"))
	_, err := rollout.Await("wave 2")
	s.check(err)

	leader.Kill()
	late := s.enrol(1)[0].Identity.Load().ID
	s.check(rollout.Wait())
	s.awaitHost(late, "in the inventory", func(r record) bool { return r.State == "active" })
	for _, h := range hosts {
		s.awaitHost(h.Identity.Load().ID, "on the new image", func(r record) bool { return r.Online && r.Status.Image == "2.0" })
		if h.Boots.Load() != 2 {
			t.Errorf("a host booted %d times", h.Boots.Load())
		}
	}
	if n := s.metric("streams"); n != len(hosts) {
		t.Errorf("the survivor has %d streams", n)
	}
}
