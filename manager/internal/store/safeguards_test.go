package store_test

import (
	"time"

	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store"
	"fleetidentity/manager/internal/store/storetest"
)

func haltOutlastsALostStream(f *fleet) {
	f.online(1)
	id := f.start(store.RolloutSpec{Image: "B"})
	f.pass(0)
	f.report(0, store.Report{Closed: true})
	f.must(f.st.SteerRollout(f.Context(), "desk-admin", id, store.RolloutHalted))
	f.equal("orders that a returning host would get", f.asked(), []int(nil))
	f.report(0, store.Report{ConnectedAt: f.now})
	f.pass(0)
	f.expect(id, store.RolloutHalted, "", map[string]int{"waiting": 1})
	f.equal("mapped to the halted image", f.mapped("B"), []int(nil))
}

func newMACBringsNoImage(f *fleet) {
	f.online(2)
	south := store.Labels{"site": "south"}
	f.start(store.RolloutSpec{Image: "B", Selector: south})
	f.pass(0)
	f.obey()
	id := f.start(store.RolloutSpec{Image: "C", Selector: south})
	f.pass(0)
	f.event(protocol.EventReplaced, 1, func(h *protocol.Host) { h.Context.MAC = storetest.Record(0).Context.MAC })
	f.equal("steered by the copy", f.mapped("C"), []int(nil))
	f.must(f.st.SteerRollout(f.Context(), "desk-admin", id, store.RolloutCancelled))
	f.equal("steered by the copy's old image", f.mapped("B"), []int(nil))
}

func windowsFollowTheWallClock(f *fleet) {
	f.online(1)
	at := func(text string) time.Time {
		t, _ := time.Parse(time.DateTime, text) // "" is the zero time
		return t
	}
	for _, c := range []struct{ window, now, closes string }{
		{"22:00-02:30 Europe/Berlin", "2027-03-28 23:00:00", "2027-03-29 00:30:00"}, // the night after 02:30 was skipped
		{"22:00-02:30 Europe/Berlin", "2027-03-29 00:45:00", ""},
		{"02:00-04:00 America/New_York", "2027-03-14 06:30:00", ""}, // 01:30, before the skipped hour
		{"02:00-04:00 America/New_York", "2027-03-14 07:00:00", "2027-03-14 08:00:00"},
		{"22:00-05:00 Europe/Berlin", "2027-10-30 20:00:00", "2027-10-31 04:00:00"}, // eight hours long
		{"23:00-00:00", "2027-05-01 23:59:59", "2027-05-02 00:00:00"},
		{"23:00-00:00", "2027-05-02 00:00:00", ""},
	} {
		f.now = at(c.now)
		f.start(store.RolloutSpec{Image: "B", Window: store.Window(c.window), Timeout: 48 * time.Hour})
		f.pass(0)
		f.equal(c.window+" at "+c.now, f.host(0).Want.RebootBy, at(c.closes))
	}
}

func bootEventsAreBounded(f *fleet) {
	storetest.Seed(f, f.st, 1)
	for day := 1; day <= 2; day++ {
		for range store.MaxBootEvents + 5 {
			f.boot(0, "A")
		}
		events, _, err := f.st.Events(f.Context(), store.EventQuery{Type: store.EventBooted, Limit: 1000})
		f.must(err)
		f.equal("events", len(events), day*store.MaxBootEvents)
		f.now = f.now.Add(24 * time.Hour)
	}
}

func alertIsItsReplicas(f *fleet) {
	_, err := f.st.Heartbeat(f.Context(), "failing", store.NoMap)
	f.must(err)
	f.must(f.st.SetReplicaAlert(f.Context(), "failing", store.AlertAuditLog, "the disk is full"))
	f.must(f.st.SetReplicaAlert(f.Context(), "well", store.AlertAuditLog, ""))
	f.equal("alerts while it lives", f.alerts(), []string{store.AlertAuditLog})
	f.now = f.now.Add(store.ReplicaTimeout)
	f.must(f.st.SetReplicaAlert(f.Context(), "well", store.AlertAuditLog, ""))
	f.equal("alerts once it is dead", f.alerts(), []string(nil))
}
