package console

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store"
	"fleetidentity/manager/internal/store/storetest"
)

// seeded returns an admin of n hosts that only the store knows.
func seeded(t *testing.T, n int) *user {
	st := storetest.Open(t)
	storetest.Seed(t, st, n)
	return serve(t, brokertest.Start(t, brokertest.Options{}), st).admin("ada")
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

func TestEmptyPagesSaySo(t *testing.T) {
	t.Parallel()
	ada := seeded(t, 0)
	for path, phrase := range map[string]string{
		"/queue": "No machine is waiting", "/queue/invited": "No such machine", "/hosts": "No hosts yet", "/alerts": "Nothing needs attention",
		"/invitations": "No invitations yet", "/rollouts": "No rollouts yet", "/audit?host=nobody": "No event matches",
	} {
		ada.get(path).says(phrase)
	}
	for _, path := range []string{"/hosts/nobody", "/rollouts/1", "/rollouts/x"} {
		ada.get(path).is(http.StatusNotFound, "Not found")
	}
}

func TestSearchFiltersAndPaging(t *testing.T) {
	t.Parallel()
	ada := seeded(t, 120)
	ada.report(storetest.Record(7).ID, store.Status{Image: "v2"})
	for path, want := range map[string]int{
		"/hosts": 120, "/hosts?labels=site%3Dnorth": 60, "/hosts?q=SN0000007": 1, "/hosts?q=52:54:00:00:00:07": 1, "/hosts?q=room+107&show=offline": 2,
		"/hosts?show=online": 1, "/hosts?image=v2": 1, "/hosts?show=revoked": 0, "/hosts?show=vendor": 0,
		"/hosts?show=unknown-ek": 120, "/hosts?q=%25": 120, "/audit?type=approved": 120,
	} {
		if got := ada.listed(path); got != want {
			t.Errorf("%s lists %d hosts, want %d", path, got, want)
		}
	}
	ada.get("/hosts?labels=north").is(http.StatusBadRequest, "not a label")
	ada.get("/hosts?from=x").is(http.StatusBadRequest, "start from the first page")
}

func TestActsOnAHost(t *testing.T) {
	t.Parallel()
	r := newRig(t, brokertest.Options{})
	ada, host := r.admin("ada"), r.broker.Enrol("desk-1")
	r.sync()
	path := "/hosts/" + host.ID
	ada.get(path).says("has not reported yet", "Rotate the key").lacks("Allow renewal", "Adopt")
	ada.post(path, "labels", "team=cad, floor=2").says("Labels saved", "floor=2, team=cad")
	ada.post(path, "labels", "team").is(http.StatusBadRequest, "not a label")
	ada.post(path + "/explode").is(http.StatusNotFound)

	for _, step := range []struct {
		act   string
		holds func(protocol.Host) bool
	}{
		{protocol.ActRotate, func(h protocol.Host) bool { return h.Rotation.By == "ada" }},
		{protocol.ActRevoke, func(h protocol.Host) bool { return h.State == protocol.StateRevoked && h.Reason == "why" }},
		{protocol.ActReenrol, func(h protocol.Host) bool { return h.Reenrol != nil }},
		{protocol.ActRetire, func(h protocol.Host) bool { return h.State == protocol.StateRetired }},
	} {
		r.sync()
		if ada.get(path).find(`action="[^"]*/(`+step.act+`)"`) == "" {
			t.Errorf("%s is not offered", step.act)
		}
		if ada.post(path+"/"+step.act, "reason", "why").says(); !step.holds(r.record(host.ID)) {
			t.Errorf("after %s the broker has %+v", step.act, r.record(host.ID))
		}
	}
	r.sync()
	ada.post(path+"/rotate").says("retired ada", "revoked ada").lacks("Rotation requested.", "Rotate the key")
}

func TestAnExpiredHostCanBeAllowed(t *testing.T) {
	t.Parallel()
	r := newRig(t, brokertest.Options{})
	ada, host := r.admin("ada"), r.broker.Enrol("desk-1")
	r.broker.Advance(40 * 24 * time.Hour)
	r.sync()
	if ada.post("/hosts/" + host.ID + "/allow").says("may renew"); !r.record(host.ID).Allowed {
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

func TestInvitations(t *testing.T) {
	t.Parallel()
	r := newRig(t, brokertest.Options{})
	ada := r.admin("ada")
	r.broker.Enrol("taken")
	stored := func() []protocol.Invitation { return must(r.Broker.Invitations(t.Context())) }
	list := "\ufeffDelivery 7;;\r\n\r\nName;EK Hash;Asset Tag;Colour\r\n"
	for i := range 60 {
		list += fmt.Sprintf("desk-%d;%064X;A%d;grey\r\n", i, i+10, i)
	}
	ada.upload(list+"bad;12;;\r\n").is(http.StatusBadRequest, "Nobody was invited", "Row 64:")
	ada.upload(list+"taken;"+strings.Repeat("f", 64)+";;\r\n").is(http.StatusBadRequest, "Row 64:", "taken")
	ada.upload("no header").is(http.StatusBadRequest, "column titled ek_hash")
	ada.upload(list, "days", "0").is(http.StatusBadRequest, "days")
	ada.upload(list, "check", "1").says("60 new", "Nothing is stored yet", "Columns not read: Colour")
	if len(stored()) != 0 {
		t.Fatal("a dry run or a refused list stored invitations")
	}

	ada.upload(list, "days", "7").says("60 new", "Columns not read: Colour")
	ada.upload("ek_hash,asset_tag\n"+strings.Repeat("d", 64)+",1234.00", "check", "1").says("Row 2", "looks like a formatted number")
	ada.upload(list).says("60 unchanged")
	r.sync()
	if first := stored()[0]; first.By != "ada" || time.Until(first.ExpiresAt).Round(24*time.Hour) != 7*24*time.Hour {
		t.Errorf("the first is %+v", first)
	}
	ada.get(ada.get("/invitations?state=open").says("60 open").nextPage()).says("desk-9")
	ada.post("/invitations/revoke", "ek_hash", stored()[0].EKHash).says("Revoked the invitation of desk-0")
	ada.upload(list).says("59 unchanged, 1 skipped as revoked")
	ada.upload(list, "reopen", "on").says("1 new, 59 unchanged")

	ada.post("/invitations", "ek_hash", "xyz").is(http.StatusBadRequest, "xyz")
	ada.post("/invitations", "ek_hash", strings.Repeat("e", 64), "name", "taken").is(http.StatusBadRequest, "taken")
	ada.post("/invitations", "ek_hash", strings.Repeat("AB:", 31)+"AB", "name", "single").says("1 new")
	r.sync()
	ada.get("/invitations?q=sing").says("single").lacks("desk-1")
}

func TestRollouts(t *testing.T) {
	t.Parallel()
	ada := seeded(t, 2*selectedCount+2)
	ada.get("/rollouts/new?image=v2").says("moves 402 hosts", "every active host")
	ada.get("/rollouts/new?image=v2&labels=site%3Dnorth").says("moves up to 201 hosts")
	ada.get("/rollouts/new?image=v2&labels=site%3Dwest").is(http.StatusBadRequest, "No active host")
	ada.post("/rollouts/new", "image", "../v2").is(http.StatusBadRequest, "not an image version")
	ada.post("/rollouts/new", "image", "v2", "wave_size", "-1").is(http.StatusBadRequest, "not a whole number")
	ada.post("/rollouts/new", "image", "v2", "labels", "north").is(http.StatusBadRequest, "not a label")
	ada.get("/rollouts").says("No rollouts yet")

	ada.post("/rollouts/new", "image", "v2", "labels", "site=north", "wave_size", "7", "timeout", "20", "window", "22:00-05:00").
		says("Started, for 201 hosts", "then 7 at a time", "within 22:00-05:00", "20 minutes to come back", "by ada")
	if n := ada.listed("/rollouts/1?show=waiting"); n != 201 {
		t.Errorf("%d members are listed", n)
	}
	for _, state := range []string{store.RolloutHalted, store.RolloutRunning, store.RolloutCancelled} {
		ada.post("/rollouts/1", "state", state).says("Rollout of v2 " + state)
	}
	ada.post("/rollouts/1", "state", store.RolloutRunning).says("cannot become running")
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
