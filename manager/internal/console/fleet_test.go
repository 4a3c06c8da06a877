package console

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store"
	"fleetidentity/manager/internal/store/storetest"
	"fleetidentity/simtest/must"
)

// seeded returns an admin of n hosts that only the store knows.
func seeded(t test, n int) *user {
	st := t.store()
	storetest.Seed(t, st, n)
	return serve(t.T, st, "http://localhost").admin("desk-admin")
}

// listed follows a list to its end, and counts the seeded hosts' names in it.
func (u *user) listed(path string) (n int) {
	u.t.Helper()
	seen := map[string]bool{}
	for path != "" {
		page := u.get(path).says()
		for _, name := range regexp.MustCompile(`>desk-\d+<`).FindAllString(page.body, -1) {
			if n++; seen[name] {
				u.t.Errorf("%s repeats %s", path, name)
			}
			seen[name] = true
		}
		path = page.nextPage()
	}
	return n
}

func emptyPagesSaySo(t test) {
	desk := seeded(t, 0)
	for path, phrase := range map[string]string{
		"/queue": "No machine is waiting", "/queue/invited": "No such machine", "/hosts": "No hosts yet", "/alerts": "Nothing needs attention",
		"/invitations": "No invitations yet", "/rollouts": "No rollouts yet", "/audit?host=nobody": "No event matches",
	} {
		desk.get(path).says(phrase)
	}
	for _, path := range []string{"/hosts/nobody", "/rollouts/1", "/rollouts/x"} {
		desk.get(path).is(http.StatusNotFound, "Not found")
	}
}

func searchFiltersAndPaging(t test) {
	desk := seeded(t, 120)
	desk.report(storetest.Record(7).ID, store.Status{Image: "v2"})
	for path, want := range map[string]int{
		"/hosts": 120, "/hosts?labels=site%3Dnorth": 60, "/hosts?q=SN0000007": 1, "/hosts?q=52:54:00:00:00:07": 1, "/hosts?q=room+107&show=offline": 2,
		"/hosts?show=online": 1, "/hosts?image=v2": 1, "/hosts?show=revoked": 0, "/hosts?show=vendor": 0,
		"/hosts?show=unknown-ek": 120, "/hosts?q=%25": 120, "/audit?type=approved": 120,
	} {
		if got := desk.listed(path); got != want {
			t.Errorf("%s lists %d hosts, want %d", path, got, want)
		}
	}
	desk.get("/hosts").says("v2 (1)")
	desk.get("/hosts?labels=north").is(http.StatusBadRequest, "not a label")
	desk.get("/hosts?from=x").is(http.StatusBadRequest, "start from the first page")
}

// sparse returns a store in which two conditions that many hosts meet are both met only by the last.
func sparse(t test) *store.Store {
	const n = 1700
	st := t.store()
	events := make([]protocol.Event, n)
	for i := range events {
		host := storetest.Record(i)
		if host.Labels["site"] == "north" || i == n-1 {
			host.Labels["team"] = "cad"
		}
		events[i] = protocol.Event{Type: protocol.EventApproved, Host: &host}
	}
	storetest.Feed(t, st, events...)
	return st
}

const sparseLabels = "labels=site%3Dsouth,team%3Dcad"

func aSparseSearchLosesNothing(t test) {
	desk := serve(t.T, sparse(t), "http://localhost").admin("desk-admin")
	first := desk.get("/hosts?"+sparseLabels).says("Still searching").lacks("No host matches", "Next page")
	desk.get(first.find(`id="unfinished".*href="([^"]*)"`)).says("desk-001699").lacks("Still searching", "Next page")
	desk.get("/hosts?q=nothing").says("No host matches").lacks("Still searching")
	desk.get("/rollouts/new?image=v2&"+sparseLabels).says("moves 1 host", "desk-001699")
	desk.post("/rollouts/new?image=v2&" + sparseLabels).says("Started, for 1 host")
	desk.post("/rollouts/new?image=v2").says("still taking in its hosts").lacks("Started, for")
}

func actsOnAHost(t test) {
	r := newRig(t)
	desk, host := r.admin("desk-admin"), r.broker.Enrol("desk-1")
	r.sync()
	path := "/hosts/" + host.ID
	desk.get(path).says("has not reported yet", "Rotate the key").lacks("Allow renewal", "Adopt")
	desk.post(path, "labels", "team=cad, floor=2").says("Labels saved", "floor=2, team=cad")
	desk.post(path, "labels", "team").is(http.StatusBadRequest, "not a label")
	desk.post(path + "/explode").is(http.StatusNotFound)

	for _, step := range []struct {
		act   string
		holds func(protocol.Host) bool
	}{
		{protocol.ActRotate, func(h protocol.Host) bool { return h.Rotation.By == "desk-admin" }},
		{protocol.ActRevoke, func(h protocol.Host) bool { return h.State == protocol.StateRevoked && h.Reason == "why" }},
		{protocol.ActReenrol, func(h protocol.Host) bool { return h.Reenrol != nil }},
		{protocol.ActRetire, func(h protocol.Host) bool { return h.State == protocol.StateRetired }},
	} {
		r.sync()
		if desk.get(path).find(`action="[^"]*/(`+step.act+`)"`) == "" {
			t.Errorf("%s is not offered", step.act)
		}
		if desk.post(path+"/"+step.act, "reason", "why").says(); !step.holds(r.record(host.ID)) {
			t.Errorf("after %s the broker has %+v", step.act, r.record(host.ID))
		}
	}
	r.sync()
	desk.post(path+"/rotate").says("retired desk-admin", "revoked desk-admin").lacks("Rotation requested.", "Rotate the key")
}

func anExpiredHostCanBeAllowed(t test) {
	r := newRig(t)
	desk, host := r.admin("desk-admin"), r.broker.Enrol("desk-1")
	r.broker.Advance(40 * 24 * time.Hour)
	r.sync()
	if desk.post("/hosts/" + host.ID + "/allow").says("may renew"); !r.record(host.ID).Allowed {
		t.Error("the broker has not allowed it")
	}

	lapsed, other := storetest.Record(0), seeded(t, 0)
	lapsed.NotAfter = time.Now().Add(-time.Hour)
	storetest.Feed(t, other.Store, protocol.Event{Type: protocol.EventApproved, Host: &lapsed})
	other.get("/hosts/"+lapsed.ID).says("expired", "Allow renewal")
	lapsed.State = protocol.StateUnknown
	storetest.Feed(t, other.Store, protocol.Event{Host: &lapsed})
	other.get("/hosts/" + lapsed.ID).says("Adopt").lacks("Allow renewal")
}

func invitingMachines(t test) {
	r := newRig(t)
	desk := r.admin("desk-admin")
	r.broker.Enrol("taken")
	stored := func() []protocol.Invitation { return must.Get(r.Broker.Invitations(t.Context())) }
	list := "\ufeffDelivery 7;;\r\n\r\nName;EK Hash;Asset Tag;Colour\r\n"
	for i := range 60 {
		list += fmt.Sprintf("desk-%d;%064X;A%d;grey\r\n", i, i+10, i)
	}
	desk.upload(list+"bad;12;;\r\n").is(http.StatusBadRequest, "Nobody was invited", "Row 64:")
	desk.upload(list+"taken;"+strings.Repeat("f", 64)+";;\r\n").is(http.StatusBadRequest, "Row 64:", "taken")
	desk.upload("no header").is(http.StatusBadRequest, "column titled ek_hash")
	desk.upload(list, "days", "0").is(http.StatusBadRequest, "days")
	desk.upload(list, "check", "1").says("60 new", "Nothing is stored yet", "Columns not read: Colour")
	if len(stored()) != 0 {
		t.Fatal("a dry run or a refused list stored invitations")
	}

	desk.upload(list, "days", "7").says("60 new", "Columns not read: Colour")
	desk.upload("ek_hash,asset_tag\n"+strings.Repeat("d", 64)+",1234.00", "check", "1").says("Row 2", "looks like a formatted number")
	desk.upload(list, "days", "7").says("60 unchanged")
	r.sync()
	if first := stored()[0]; first.By != "desk-admin" || time.Until(first.ExpiresAt).Round(24*time.Hour) != 7*24*time.Hour {
		t.Errorf("the first is %+v", first)
	}
	desk.get(desk.get("/invitations?state=open").says("60 open").nextPage()).says("desk-9")
	desk.get(desk.upload("no header").nextPage()).says("desk-9")
	desk.post("/invitations/revoke", "ek_hash", stored()[0].EKHash).says("Revoked the invitation of desk-0")
	desk.upload(list, "days", "7").says("59 unchanged, 1 skipped as revoked")
	desk.upload(list, "days", "7", "reopen", "on").says("1 new, 59 unchanged")

	desk.post("/invitations", "ek_hash", "xyz").is(http.StatusBadRequest, "xyz")
	desk.post("/invitations", "ek_hash", strings.Repeat("e", 64), "name", "taken").is(http.StatusBadRequest, "taken")
	desk.post("/invitations", "ek_hash", strings.Repeat("AB:", 31)+"AB", "name", "single").says("1 new")
	r.sync()
	desk.get("/invitations?q=sing").says("single").lacks("desk-1", "Invite the list")
	if desk.get("/invitations?state=open").find(`type="hidden" name="state" value="(\w+)"`) != "open" {
		t.Error("a search would forget the state")
	}
}

func anImportSaysAllItsCaveats(t test) {
	desk := newRig(t).admin("desk-admin")
	list := "ek_hash,asset_tag"
	for i := range 20 {
		list += fmt.Sprint(",Supplier's column ", i)
	}
	list += "\n" + strings.Repeat("d", 64) + ",1234.00" + strings.Repeat(",x", 20)
	for _, page := range []reply{desk.upload(list, "check", "1").says("Nothing is stored yet"), desk.upload(list).says("1 open")} {
		page.says("1 new", "Row 2", "looks like a formatted number", "Columns not read", "Supplier's column 19")
	}
}

func rollingOut(t test) {
	desk := seeded(t, 2*selectedCount+2)
	desk.get("/rollouts/new?image=v2").says("moves 1,002 hosts", "every active host")
	desk.get("/rollouts/new?image=v2&labels=site%3Dnorth").says("moves up to 501 hosts")
	desk.get("/rollouts/new?image=v2&first_wave=400&max_failures=399").says("First 400 hosts", "tolerates 399 failures", span(store.DefaultTimeout)+" to come back")
	desk.get("/rollouts/new?image=v2&labels=site%3Dwest").is(http.StatusBadRequest, "No active host")
	desk.get("/rollouts/new?image=v2&window=night").is(http.StatusBadRequest, "not a window") // before the review, not after
	desk.post("/rollouts/new", "image", "../v2").is(http.StatusBadRequest, "not an image version")
	desk.post("/rollouts/new", "image", "v2", "wave_size", "-1").is(http.StatusBadRequest, "not a whole number")
	desk.post("/rollouts/new", "image", "v2", "labels", "north").is(http.StatusBadRequest, "not a label")
	desk.get("/rollouts").says("No rollouts yet")

	desk.post("/rollouts/new", "image", "v2", "labels", "site=north", "wave_size", "7", "timeout", "20", "window", "22:00-05:00").
		says("Started, for 501 hosts", "then 7 at a time", "within 22:00-05:00", "20 minutes to come back", "by desk-admin")
	if n := desk.listed("/rollouts/1?show=waiting"); n != 501 {
		t.Errorf("%d members are listed", n)
	}
	for _, state := range []string{store.RolloutHalted, store.RolloutRunning, store.RolloutCancelled} {
		desk.post("/rollouts/1", "state", state).says("Rollout of v2 " + state)
	}
	desk.post("/rollouts/1", "state", store.RolloutRunning).says("cannot become running")
}

func TestAChartBreaksAtAnOutage(t *testing.T) {
	var samples []store.Sample
	for _, minute := range []int64{0, 1, 2, 8, 9, 10} {
		samples = append(samples, store.Sample{Time: time.Unix(60*minute, 0), CPU: 0.5, Rx: float64(minute) * 1024})
	}
	all := charts(samples)
	if want := "M0.0,52.0 10.0,52.0 20.0,52.0h0M80.0,52.0 90.0,52.0 100.0,52.0h0"; all[0].Line != want || all[0].Now != "50%" {
		t.Errorf("the CPU chart is %+v", all[0])
	}
	if all[2].Peak != "10 KiB/s" || strings.Contains(all[3].Line, "NaN") {
		t.Errorf("the network charts are %+v", all[2:])
	}
}
