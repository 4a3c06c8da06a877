//go:build benchmark

package managed

import (
	"cmp"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"
	"time"

	"fleetidentity/simtest/await"
	"fleetidentity/simtest/internal/rig"
	"fleetidentity/simtest/simhost"
)

func verdict(met bool) string { return map[bool]string{true: "met", false: "MISSED"}[met] }

// TestBenchmarkAgentMemory hurries the agent through two hours' reports first, so
// that its heap has reached its size.
func TestBenchmarkAgentMemory(t *testing.T) {
	s, ca := newSite(t), rig.FreeAddress()
	s.manager("--report-interval", "200ms")
	s.check(s.InitStepCA(ca))
	s.started(s.StepCA(ca))
	where := []string{"--ca-url", "https://" + ca, "--root", rig.StepRoot}
	s.run(append([]string{"step", "ca", "certificate", "ws", "ws.crt", "ws.key", "--provisioner", "admin", "--provisioner-password-file", rig.StepPassword}, where...)...)
	step := s.started(s.Start(append([]string{"step", "ca", "renew", "--daemon"}, append(where, "ws.crt", "ws.key")...)...))
	agent := s.agent("ws", "--poll", "30ms")
	s.awaitHost("ws", "online", func(r record) bool { return r.Online })
	time.Sleep(24 * time.Second)
	ours, theirs := megabytes(agent, "VmRSS"), megabytes(step, "VmRSS")
	if ours <= 0 || theirs <= 0 || s.metric("streams") != 1 {
		t.Fatal(agent.Output(), step.Output())
	}
	fmt.Printf("agent's resident memory %6.2fx  %.1f MB (%.1f private) against %.1f MB (%.1f) of step ca renew --daemon; target 2x: %s\n",
		theirs/ours, ours, megabytes(agent, "RssAnon"), theirs, megabytes(step, "RssAnon"), verdict(theirs >= 2*ours))
}

// TestBenchmarkStreams runs the real agent's loop, at its default pace, for each of
// $FLEET_STREAMS hosts. They share the machine with the manager.
func TestBenchmarkStreams(t *testing.T) {
	n, err := strconv.Atoi(cmp.Or(os.Getenv("FLEET_STREAMS"), "15000"))
	s := newSite(t)
	s.check(err)
	defer debug.SetGCPercent(debug.SetGCPercent(200))
	manager := s.manager()
	hosts := s.enrol(n)
	await.True(t, "the inventory", func() bool { return s.metric("hosts") == n })
	allHave := func(sessions []int64) bool {
		for i, h := range hosts {
			if !h.Connected.Load() || h.Sessions.Load() <= sessions[i] {
				return false
			}
		}
		return s.metric("streams") == n && s.metric("hosts_online") == n
	}
	sessions := make([]int64, n)
	for _, h := range hosts {
		s.powerOn(h, 0)
		time.Sleep(time.Millisecond)
	}
	await.True(t, "all streams", func() bool { return allHave(sessions) })
	time.Sleep(65 * time.Second) // a full round of reports
	if !allHave(sessions) {
		t.Fatalf("streams were lost:\n%s", manager.Output())
	}
	peak := megabytes(manager, "VmHWM")

	for i, h := range hosts {
		sessions[i] = h.Sessions.Load()
	}
	began := time.Now()
	manager.Kill()
	manager = s.manager()
	await.True(t, "all streams again", func() bool { return allHave(sessions) })
	back := time.Since(began)
	peak = max(peak, megabytes(manager, "VmHWM"))
	fmt.Printf("%d streams: peak %.0f MB, target 2000: %s; all back %.1f s after kill -9, target 60: %s\n", n, peak, verdict(peak < 2000), back.Seconds(), verdict(back < time.Minute))
}

// TestSoak keeps hosts coming, going, renewing, rotating, being revoked and being
// rolled for $FLEET_SOAK. The last quarter must need no more than the second.
func TestSoak(t *testing.T) {
	length, err := time.ParseDuration(cmp.Or(os.Getenv("FLEET_SOAK"), "20m"))
	s := newSite(t)
	s.check(err)
	const poll = 200 * time.Millisecond
	manager := s.manager("--report-interval", "1s", "--audit-log", "audit.jsonl", "--silent-after", "2s")
	processes := map[string]*rig.Process{"broker": s.broker, "manager": manager, "agent": s.agent("ws", "--poll", "100ms")}
	hosts, switches := s.enrol(100), map[*simhost.Host]func(){}
	for _, h := range hosts {
		switches[h] = s.powerOn(h, poll)
	}
	type use struct{ memory, descriptors []float64 }
	var quarters [4]map[string]use
	began, turn := time.Now(), 0
	for q := range quarters {
		quarters[q] = map[string]use{}
		for ; time.Since(began) < length*time.Duration(q+1)/4; turn++ {
			i := turn * 37 % len(hosts)
			h := hosts[i]
			switch id := h.Identity.Load().ID; turn % 11 {
			case 0:
				s.run("fleetctl", "revoke", id)
				await.True(t, "the stream to close", func() bool { return !h.Connected.Load() })
				switches[h]()
				delete(switches, h)
				hosts[i] = s.enrol(1)[0]
				switches[hosts[i]] = s.powerOn(hosts[i], poll)
			case 1, 2:
				s.run("fleetctl", "rotate", id)
			case 3:
				s.run("fleetctl", "rotate", "ws")
				_, _ = s.Run(s.Host("fleet-renew", "ws")...) // the broker may ration its certificates
			default:
				switches[h]()
				switches[h] = s.powerOn(h, poll)
			}
			if turn%100 == 50 {
				s.run("fleet-manager", "rollout", "start", fmt.Sprint("2.", turn), "--all", "--first-wave", "10", "--settle", "1s", "--timeout", "4s", "--max-failures", "100")
			}
			for name, p := range processes {
				open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.PID()))
				s.check(err)
				u := quarters[q][name]
				quarters[q][name] = use{append(u.memory, megabytes(p, "RssAnon")), append(u.descriptors, float64(len(open)))}
			}
			time.Sleep(200 * time.Millisecond)
		}
	}
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	for name := range processes {
		early, late := quarters[1][name], quarters[3][name]
		fmt.Printf("%-8s %.1f MB, then %.1f MB; %.0f descriptors, then %.0f (%d turns)\n", name,
			median(early.memory), median(late.memory), median(early.descriptors), median(late.descriptors), turn)
		if median(late.memory) > 1.25*median(early.memory)+4 || median(late.descriptors) > median(early.descriptors)+20 {
			t.Errorf("the %s grows", name)
		}
	}
	s.awaitHost("ws", "online", func(r record) bool { return r.Online })
}
