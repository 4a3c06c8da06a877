package store_test

import (
	"errors"
	"slices"
	"strings"
	"time"

	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store"
	"fleetidentity/manager/internal/store/storetest"
)

func (f *fleet) online(n int) {
	storetest.Seed(f, f.st, n)
	for i := range n {
		f.boot(i, "A")
	}
}

func (f *fleet) start(spec store.RolloutSpec) int64 {
	f.Helper()
	r, err := f.st.CreateRollout(f.Context(), "desk-admin", spec)
	f.must(err)
	return r.ID
}

func (f *fleet) stepOnce() { f.must(f.st.StepRollouts(f.Context(), f.listening)) }

// pass lets time go by, in which the hosts that are online report and the map is written.
func (f *fleet) pass(d time.Duration) {
	f.stepOnce()
	f.now = f.now.Add(d)
	for _, i := range f.where(func(h *store.Host) bool { return h.Online }) {
		f.report(i, store.Report{})
	}
	for range 2 {
		f.stepOnce()
		version, err := f.st.MapVersion(f.Context())
		f.must(err)
		_, err = f.st.Heartbeat(f.Context(), "replica", version)
		f.must(err)
	}
	f.stepOnce()
}

func (f *fleet) where(is func(*store.Host) bool) (found []int) {
	for i := range len(f.names(store.HostQuery{})) {
		if is(f.host(i)) {
			found = append(found, i)
		}
	}
	return found
}

func (f *fleet) asked() []int {
	return f.where(func(h *store.Host) bool { return h.Want.RebootFrom != "" })
}

func (f *fleet) mapped(image string) []int {
	entries, err := f.st.ImageMap(f.Context())
	f.must(err)
	return f.where(func(h *store.Host) bool { return slices.Contains(entries, store.MapEntry{MAC: h.MAC(), Image: image}) })
}

// obey boots the hosts that were asked, and lets them settle.
func (f *fleet) obey() (count int) {
	for _, i := range f.asked() {
		f.boot(i, f.host(i).Want.Image)
		count++
	}
	f.pass(store.DefaultSettle)
	return count
}

func (f *fleet) expect(id int64, state, reason string, counts map[string]int) {
	f.Helper()
	r, err := f.st.Rollout(f.Context(), id)
	f.must(err)
	f.equal("the rollout", []any{r.State, r.Counts}, []any{state, counts})
	if !strings.Contains(r.Reason, reason) {
		f.Fatalf("the reason is %q, without %q", r.Reason, reason)
	}
}

func wavesFollowTheMap(f *fleet) {
	f.online(12)
	id := f.start(store.RolloutSpec{Image: "B", Selector: store.Labels{"site": "north"}, WaveSize: 3})
	f.stepOnce()
	f.expect(id, store.RolloutRunning, "no manager writes an image map", map[string]int{"mapped": 1, "waiting": 5})
	_, err := f.st.Heartbeat(f.Context(), "slow boot server", 0)
	f.must(err)
	f.pass(time.Second)
	f.equal("asked before every map is written", f.asked(), []int(nil))
	f.pass(store.ReplicaTimeout)
	f.equal("waves", []int{f.obey(), f.obey(), f.obey(), f.obey()}, []int{1, 3, 2, 0})
	f.expect(id, store.RolloutDone, "", map[string]int{"healthy": 6})
	f.equal("the map", f.mapped("B"), []int{0, 2, 4, 6, 8, 10})
}

func badWavesHalt(f *fleet) {
	f.online(3)
	for reason, misbehave := range map[string]func(int){
		`came back with image "A"`: func(i int) { f.boot(i, "A") },
		"is not back":              func(i int) { f.report(i, store.Report{Closed: true}) },
		"kiosk.service":            func(i int) { f.boot(i, "B", "kiosk.service") },
		"rebooted again":           func(i int) { f.boot(i, "B"); f.pass(time.Second); f.boot(i, "B") },
	} {
		id := f.start(store.RolloutSpec{Image: "B"})
		f.pass(0)
		canary := f.asked()[0]
		misbehave(canary)
		f.pass(store.DefaultTimeout + time.Second)
		f.pass(24 * time.Hour)
		f.expect(id, store.RolloutHalted, reason, map[string]int{"failed": 1, "waiting": 2})
		f.equal("asked, mapped", [][]int{f.asked(), f.mapped("B")}, [][]int{nil, nil})
		f.equal("alerts", f.alerts(), []string{store.AlertRolloutHalted})

		f.boot(canary, "A")
		f.must(f.st.SteerRollout(f.Context(), "desk-admin", id, store.RolloutRunning))
		f.pass(0)
		if next := f.asked(); len(next) != 1 || next[0] == canary {
			f.Fatalf("after a resume %v are asked; %d failed", next, canary)
		}
		f.must(f.st.SteerRollout(f.Context(), "desk-admin", id, store.RolloutCancelled))
		f.equal("alerts", f.alerts(), []string(nil))
	}
}

func haltTakesOrdersBack(f *fleet) {
	f.online(4)
	id := f.start(store.RolloutSpec{Image: "B", FirstWave: 3})
	f.pass(0)
	wave := f.asked()
	f.report(wave[0], store.Report{Closed: true})
	f.boot(wave[1], "A")
	f.pass(0)
	f.expect(id, store.RolloutHalted, "", map[string]int{"asked": 1, "failed": 1, "waiting": 2})
	f.equal("mapped", f.mapped("B"), wave[:1])
	f.boot(wave[0], "B")
	f.pass(store.DefaultSettle)
	f.expect(id, store.RolloutHalted, "", map[string]int{"healthy": 1, "failed": 1, "waiting": 2})
}

func heldAndAbsentHosts(f *fleet) {
	f.online(3)
	f.report(1, store.Report{Closed: true})
	f.report(2, store.Report{Closed: true})
	id := f.start(store.RolloutSpec{Image: "B"})
	f.pass(0)
	f.pass(store.DefaultTimeout + time.Second) // an inhibitor holds host 0
	f.expect(id, store.RolloutRunning, "come online", map[string]int{"deferred": 1, "waiting": 2})
	f.equal("mapped while unproved", f.mapped("B"), []int(nil))
	f.pass(2 * time.Hour)
	f.equal("asked again", f.obey(), 1)
	f.expect(id, store.RolloutDone, "", map[string]int{"healthy": 1, "deferred": 2})
	f.equal("mapped", f.mapped("B"), []int{0, 1, 2})

	f.boot(1, "B")
	f.pass(0)
	f.pass(store.DefaultSettle)
	f.expect(id, store.RolloutDone, "", map[string]int{"healthy": 2, "deferred": 1})
}

func rebootsKeepToTheWindow(f *fleet) {
	f.now = time.Date(2027, 7, 1, 19, 0, 0, 0, time.UTC) // 21:00 in Berlin
	f.online(2)
	id := f.start(store.RolloutSpec{Image: "B", Window: " 22:00 – 5:00 Europe/Berlin"})
	f.pass(59 * time.Minute)
	f.expect(id, store.RolloutRunning, "window", map[string]int{"waiting": 2})
	f.pass(7 * time.Hour)
	f.equal("the order's end", f.host(f.asked()[0]).Want.RebootBy, time.Date(2027, 7, 2, 3, 0, 0, 0, time.UTC))
	f.obey()
	f.expect(id, store.RolloutRunning, "window", map[string]int{"healthy": 1, "waiting": 1})
}

func macSteersOnlyItsOwner(f *fleet) {
	f.online(6)
	for i, mac := range []string{"52:54:00:00:00:01\ndhcp-script=x", "ff:ff:ff:ff:ff:ff", "*:*:*:*:*:*", "52-54-00-00-00-05", "52-54-00-AA-00-04"} {
		f.event(protocol.EventReplaced, i, func(h *protocol.Host) { h.Context.MAC = mac })
	}
	id := f.start(store.RolloutSpec{Image: "B", FirstWave: 10})
	f.pass(0)
	f.expect(id, store.RolloutRunning, "", map[string]int{"asked": 1, "skipped": 5})
	entries, err := f.st.ImageMap(f.Context())
	f.must(err)
	f.equal("the map", entries, []store.MapEntry{{MAC: "52:54:00:aa:00:04", Image: "B"}})
	f.revoke(4)
	f.pass(0)
	f.equal("the map after a revocation", f.mapped("B"), []int(nil))
	f.expect(id, store.RolloutDone, "", map[string]int{"skipped": 6})
}

func labelsBringHostsIn(f *fleet) {
	f.online(2)
	north := store.Labels{"site": "north"}
	first := f.start(store.RolloutSpec{Image: "B", Selector: north})
	f.pass(0)
	f.obey()
	f.must(f.st.SetLabels(f.Context(), "desk-admin", "desk-000001", north))
	f.pass(0)
	f.expect(first, store.RolloutRunning, "", map[string]int{"healthy": 1, "asked": 1})

	back := f.start(store.RolloutSpec{Image: "A", FirstWave: 2})
	f.pass(0)
	f.expect(first, store.RolloutDone, "", map[string]int{"healthy": 1, "skipped": 1})
	f.equal("reboots for the way back", f.obey(), 1)
	f.expect(back, store.RolloutDone, "", map[string]int{"healthy": 2})

	f.event(protocol.EventApproved, 2, func(*protocol.Host) {})
	f.pass(0)
	f.equal("the map, with a new host", f.mapped("A"), []int{0, 1, 2})
}

func badRolloutsAreRefused(f *fleet) {
	f.online(1)
	for _, spec := range []store.RolloutSpec{
		{}, {Image: "../etc"}, {Image: "B\"; x"}, {Image: "$host"}, {Image: "B", WaveSize: -1}, {Image: "B", Timeout: -1},
		{Image: "B", Window: "night"}, {Image: "B", Window: "1:00-2:00 Mars/Base"}, {Image: "B", Selector: store.Labels{"site": "moon"}},
	} {
		if _, err := f.st.CreateRollout(f.Context(), "desk-admin", spec); !errors.As(err, new(store.InputError)) {
			f.Errorf("%+v: %v", spec, err)
		}
	}
	f.equal("the first ID", f.start(store.RolloutSpec{Image: "B"}), int64(1))
}

func ourAbsenceIsNotAFailure(f *fleet) {
	f.online(1)
	id := f.start(store.RolloutSpec{Image: "B"})
	f.pass(0)
	f.report(0, store.Report{Closed: true})
	f.now = f.now.Add(time.Hour)
	f.listening = f.now
	f.pass(time.Minute)
	f.obey()
	f.expect(id, store.RolloutDone, "", map[string]int{"healthy": 1})
}

func oldFaultsAreExcused(f *fleet) {
	f.online(1)
	f.boot(0, "A", "printer.service")
	id := f.start(store.RolloutSpec{Image: "B"})
	f.pass(0)
	f.boot(0, "B", "printer.service")
	f.pass(store.DefaultSettle)
	f.expect(id, store.RolloutDone, "", map[string]int{"healthy": 1})
}

func onlyARebootIsProof(f *fleet) {
	f.online(6)
	f.boot(0, "B")
	f.boot(1, "B")
	id := f.start(store.RolloutSpec{Image: "B"})
	f.pass(0)
	f.pass(store.DefaultTimeout + time.Second) // an inhibitor holds the one that was asked
	f.expect(id, store.RolloutRunning, "", map[string]int{"healthy": 2, "deferred": 1, "asked": 1, "waiting": 2})
}

func aHaltNamesTheNewFailure(f *fleet) {
	f.online(3)
	id := f.start(store.RolloutSpec{Image: "B"})
	for failed := 1; failed <= 2; failed++ {
		f.pass(time.Second)
		canary := f.asked()[0]
		f.boot(canary, "A")
		f.pass(0)
		f.expect(id, store.RolloutHalted, f.host(canary).Name, map[string]int{"failed": failed, "waiting": 3 - failed})
		f.must(f.st.SteerRollout(f.Context(), "desk-admin", id, store.RolloutRunning))
	}
}
