//go:build benchmark

package console

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"fleetidentity/manager/internal/store"
	"fleetidentity/manager/internal/store/storetest"
	"fleetidentity/simtest/must"
)

const (
	smallFleet, largeFleet = 1000, 100_000
	rounds                 = 41
	target                 = 2.0
)

// busyFleet returns an admin of n hosts that are in a rollout. Only the store knows
// them: no page asks the broker about an enrolled host.
func busyFleet(t *testing.T, n int) *user {
	st := storetest.Open(t)
	storetest.Busy(t, st, n)
	must.Get(st.CreateRollout(t.Context(), "admin", store.RolloutSpec{Image: "v2"}))

	r := serve(t, st, "http://localhost")
	for range 20 {
		ask(r.broker.NewHost())
	}
	return r.admin("desk-admin")
}

// TestBenchmarkPages prints the median time of each page in both fleets, asked
// by turns. Each query fills as many rows in the one as in the other.
func TestBenchmarkPages(t *testing.T) {
	fleets := [2]*user{busyFleet(t, smallFleet), busyFleet(t, largeFleet)}
	var missed []string
	measured := 0
	measure := func(name string, paths [2]string) {
		var times [2][]time.Duration
		for range rounds {
			for i, u := range fleets {
				start := time.Now()
				page := u.get(paths[i])
				times[i] = append(times[i], time.Since(start))
				page.says()
			}
		}
		small, large := slices.Sorted(slices.Values(times[0]))[rounds/2], slices.Sorted(slices.Values(times[1]))[rounds/2]
		ratio := large.Seconds() / small.Seconds()
		if measured++; ratio > target {
			missed = append(missed, fmt.Sprintf("%s (%.1f times)", name, ratio))
		}
		fmt.Printf("%-52s %7.2f ms %7.2f ms %6.2f\n", name, 1000*small.Seconds(), 1000*large.Seconds(), ratio)
	}
	fmt.Printf("%-52s %10d %10d %6s\n", "page, by hosts in the fleet", smallFleet, largeFleet, "ratio")
	for _, path := range []string{
		"/queue", "/queue/deny", "/queue/invited", "/admins", "/alerts",
		"/hosts", "/hosts?q=desk", "/hosts?q=desk-000777", "/hosts?q=52:54:00:00:03:09", "/hosts?q=nothing", "/hosts?q=room+10",
		"/hosts?show=online", "/hosts?show=alerting", "/hosts?show=revoked", "/hosts?image=v1", "/hosts?labels=site=south",
		"/hosts?q=workstation&show=online&labels=site=north", "/hosts/desk-000000",
		"/hosts?show=online&labels=site=south",  // each condition has half the fleet, and both have none
		"/hosts?show=revoked&labels=site=north", // the same, but only the large fleet reaches the bound on a page's search
		"/invitations", "/invitations?state=used", "/invitations?q=A000777",
		"/rollouts", "/rollouts/1", "/rollouts/1?show=waiting", "/rollouts/1?show=failed", "/rollouts/new?image=v3&labels=site=north",
		"/audit", "/audit?type=approved", "/audit?actor=admin", "/audit?host=desk-000777", "/audit?actor=desk-admin&type=approved",
		"/audit?host=desk-000777&type=approved", "/audit?actor=admin&type=booted", "/audit?host=desk-000777&actor=admin",
		"/audit?host=desk-000777&actor=admin&type=approved",
	} {
		measure(path, [2]string{path, path})
	}
	for _, path := range []string{"/hosts", "/invitations", "/rollouts/1", "/audit"} {
		paths := [2]string{path, path}
		for i, n := range []int{smallFleet, largeFleet} {
			for range n / 100 {
				paths[i] = fleets[i].get(paths[i]).nextPage()
			}
		}
		measure(path+", halfway through", paths)
	}
	pages, slow := measured, missed
	// The script asks for this after a glance that did not fill its page. It walks half the fleet.
	const whole = "/hosts?show=online&labels=site=south&whole=1"
	measure(whole, [2]string{whole, whole})
	fmt.Printf("console: %d of %d pages are at most %.0f times as slow\n", pages-len(slow), pages, target)
	for _, page := range slow {
		fmt.Println("MISSED:", page)
	}
	timeRoutes(t, busyFleet(t, 100), fleets[1])
}
