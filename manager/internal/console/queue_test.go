package console

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/internal/fingerprint"
	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store"
	"fleetidentity/simtest/must"
)

// abbreviated returns the words as a hurried admin types them.
func abbreviated(words string) string {
	return regexp.MustCompile(`(\w{4})\w+`).ReplaceAllString(strings.ToUpper(words), "$1")
}

func approvingByWords(t test) {
	r := newRig(t)
	desk, host := r.admin("Büro Süd"), r.broker.NewHost()
	r.broker.Enrol("taken")
	words := ask(host)
	nearly := "zoo zoo " + strings.Join(strings.Fields(words)[2:], " ")

	desk.post("/queue/review", "word", "abandon ability").is(http.StatusBadRequest, "6 words, not 2")
	desk.post("/queue/review", "word", "zoo zoo zoo wrold zoo zoo").is(http.StatusBadRequest, "Word 4", "did you mean", "world")
	desk.post("/queue/review", "word", nearly).is(http.StatusNotFound, "No waiting machine has these words")
	desk.post("/queue/approve", "word", nearly, "id", host.KeyID(), "identity", "new").says("No waiting machine has these words")
	desk.post("/queue/invited", "shown", desk.post("/queue/review", "word", words).shown()).says("Approved 0 of 1")

	desk.post("/queue/review", "word", abbreviated(words)).says("The words match", host.Context.Serial, "no TPM proved")
	refused := desk.approve(words, "identity", "new", "name", "taken", "asset_tag", "A-7").is(http.StatusConflict, "taken")
	if kept := refused.find(`name="asset_tag" value="([^"]*)"`); kept != "A-7" {
		t.Errorf("the refused form kept %q", kept)
	}
	desk.approve(words, "labels", "no pair").is(http.StatusBadRequest, "not a label")
	desk.approve(abbreviated(words), "identity", "new", "name", "desk-1", "asset_tag", "A-7", "labels", "team=cad").says("Approved desk-1")
	desk.get("/queue").lacks("Approved")

	if h := r.record("desk-1"); h.Approver != "Büro Süd" || h.Key != host.KeyID() || h.AssetTag != "A-7" || h.Labels["team"] != "cad" {
		t.Errorf("the broker has %+v", h)
	}
	r.sync()
	desk.get("/audit?host=desk-1").says("Büro Süd via manager")
}

func noPageGivesAwayTheLastFourWords(t test) {
	r := newRig(t)
	desk, host := r.admin("desk-admin"), r.broker.NewHost()
	words := strings.Fields(ask(host))
	check := func(page reply) {
		t.Helper()
		source := strings.Replace(page.body, strings.Join(fingerprint.List(), " "), "", 1)
		// Any one word may be in the page's prose.
		if strings.Contains(source, strings.Join(words[:3], " ")) || strings.Contains(source, strings.Join(words[3:], " ")) {
			t.Errorf("%s has more than two words", page.Request.URL)
		}
	}
	check(desk.get("/queue").says(words[0] + " " + words[1]))
	check(desk.get("/queue/deny").says(words[0] + " " + words[1]))
	check(desk.post("/queue/review", "word", abbreviated(strings.Join(words, " "))).says("The words match"))
	desk.get("/queue?q=" + url.QueryEscape(strings.Join(words[:2], " "))).says("1 waiting")
	desk.get("/queue?q=" + url.QueryEscape(strings.Join(words[:3], " "))).says("No waiting machine matches")
	check(desk.post("/queue/deny", "id", host.KeyID()).says("Denied 1 machine"))
	r.sync()
	check(desk.get("/audit?type=denied").lacks("No event"))
}

func aKnownTPMNeedsAChoice(t test) {
	r := newRig(t)
	desk, chip := r.admin("desk-admin"), brokertest.NewChip()
	desk.approve(ask(chip.NewHost(r.broker.Client)), "name", "desk-1").says("Approved desk-1")
	id := r.record("desk-1").ID
	r.sync()
	desk.post("/hosts/" + id + "/revoke").says("Revoked.")

	wiped := chip.NewHost(r.broker.Client)
	words := ask(wiped)
	desk.get("/queue").says("was revoked host desk-1")
	if chosen := desk.post("/queue/review", "word", words).says("Replace desk-1").find(`value="(\w+)" required checked`); chosen != "" {
		t.Errorf("%q is chosen for the admin", chosen)
	}
	desk.approve(words, "identity", "").is(http.StatusConflict, "choose")
	desk.approve(words, "identity", "was").says("Approved desk-1")
	if h := r.record(id); h.Key != wiped.KeyID() || h.State != protocol.StateActive {
		t.Errorf("the replaced host is %+v", h)
	}

	desk.approve(ask(chip.NewHost(r.broker.Client)), "identity", "new", "name", "desk-2", "replace", "desk-1").says("Approved desk-2")
	if r.record("desk-2").ID == id {
		t.Error("a new host took the old one's ID")
	}

	mainboard := r.broker.NewHost()
	words = ask(mainboard)
	desk.approve(words, "identity", "other").is(http.StatusBadRequest, "Name the host")
	desk.approve(words, "identity", "other", "replace", "desk-1").says("Approved desk-1")
	if r.record(id).Key != mainboard.KeyID() {
		t.Error("the swapped mainboard did not take the host over")
	}
}

func aReenrolmentKeepsTheHost(t test) {
	r := newRig(t)
	desk, old, next := r.admin("desk-admin"), r.broker.Enrol("desk-1"), r.broker.NewHost()
	r.sync()
	desk.post("/hosts/desk-1/reenrol").says("Ordered to re-enrol")
	old.HandOver(must.Get(old.CheckIn(protocol.CheckIn{})).Reenrol.ID, next)
	words := ask(next)
	desk.get("/queue/deny").says("1 machine left out")
	desk.post("/queue/review", "word", words).says("re-enrols desk-1").lacks("A new host")
	if desk.approve(words).says("Approved desk-1"); r.record(old.ID).Key != next.KeyID() {
		t.Error("the host does not have its new key")
	}
}

func onlyWhatWasReviewedIsApproved(t test) {
	r := newRig(t)
	desk, old, next := r.admin("desk-admin"), r.broker.Enrol("desk-1"), r.broker.NewHost()
	words := ask(next)
	asNew := desk.post("/queue/review", "word", words).says("A new host").shown()
	r.sync()
	desk.post("/hosts/desk-1/reenrol").says("Ordered to re-enrol")
	old.HandOver(must.Get(old.CheckIn(protocol.CheckIn{})).Reenrol.ID, next)
	ask(next)
	again := desk.post("/queue/approve", "word", words, "identity", "new", "shown", asNew).is(http.StatusConflict, "has changed", "re-enrols desk-1")
	if r.record(old.ID).Key == next.KeyID() {
		t.Error("what was shown as a new host took over desk-1")
	}
	desk.post("/queue/approve", "word", words, "shown", again.shown()).says("Approved desk-1")

	chip := brokertest.NewChip()
	desk.upload("ek_hash,name\n" + chip.Hash() + ",kiosk\n").says("1 new")
	ask(chip.NewHost(r.broker.Client))
	asKiosk := desk.get("/queue/invited").says("invited as kiosk").shown()
	desk.upload("ek_hash,name\n" + chip.Hash() + ",payroll\n").says("1 changed")
	if desk.post("/queue/invited", "shown", asKiosk).says("Approved 0 of 1", "changed or left"); r.queued() != 1 {
		t.Error("a machine that was shown as kiosk was approved as payroll")
	}
}

func aHeldBrokerSaysWhy(t test) {
	r := newRig(t)
	desk := r.admin("desk-admin")
	r.broker.Jump(100 * 24 * time.Hour)
	desk.get("/queue").says("The broker reports a problem", "clock")
}

func anOverrideNeedsAReason(t test) {
	r := newRig(t)
	r.broker.EKRoots = []string{r.broker.CAFile} // no TPM chains to it
	r.broker.Restart()
	desk, words := r.admin("desk-admin"), ask(r.broker.NewHost())
	desk.get("/queue").says("needs an override")
	desk.approve(words).is(http.StatusForbidden, "override with a reason")
	desk.approve(words, "override", "lab machine").says("Approved")
	r.sync()
	desk.get("/audit?type=approved").says("override: lab machine")
}

func batchesCoverOnlyWhatWasShown(t test) {
	r := newRig(t)
	desk, early, late := r.admin("desk-admin"), brokertest.NewChip(), brokertest.NewChip()
	desk.upload("ek_hash,name,asset_tag\n" + early.Hash() + ",early,A1\n" + late.Hash() + ",late,A2\n").says("2 new")
	ask(early.NewHost(r.broker.Client))
	for range queueRows + 1 {
		flood := r.broker.NewHost()
		flood.Context.Port = "Gi0/9"
		ask(flood)
	}
	ask(r.broker.NewHost())
	desk.get("/queue").says("103 waiting", "the oldest 100", "1 invited machine")
	desk.get("/queue/deny").says("Deny 102 machines", "1 machine left out")
	flood, invited := desk.get("/queue/deny?q=gi0/9").batch(), desk.get("/queue/invited").says("Approve 1 machine").shown()

	ask(late.NewHost(r.broker.Client))
	desk.post("/queue/deny").says("Tick the machines")
	desk.post("/queue/deny", "id", flood).says("Denied 101 machines")
	desk.post("/queue/invited", "shown", invited).says("Approved 1 invited machine")
	if h := r.record("early"); h.Approver != "desk-admin" || h.AssetTag != "A1" || r.queued() != 2 {
		t.Errorf("%d wait, and the host is %+v", r.queued(), h)
	}
}

func theBrokerIsDown(t test) {
	r := newRig(t)
	desk, words := r.admin("desk-admin"), ask(r.broker.NewHost())
	r.broker.Enrol("desk-1")
	r.sync()
	r.broker.Stop()
	desk.get("/queue").is(http.StatusBadGateway, "The queue cannot be read", "No answer from the broker").lacks("No machine is waiting")
	page := desk.post("/queue/review", "word", words).is(http.StatusBadGateway)
	if kept := page.find(`name="word" value="([^"]*)"`); kept != strings.Fields(words)[0] {
		t.Errorf("the first box holds %q", kept)
	}
	desk.get("/queue/invited").is(http.StatusBadGateway, "The broker does not answer")
	desk.post("/hosts/desk-1/revoke").says("No answer from the broker").lacks("Revoked.")
	desk.get("/hosts").says("desk-1")
	r.broker.Restart()
	desk.get("/queue").says("No machine is waiting")
}

func untrustedTextStaysText(t test) {
	const odd = `"'><b id=odd>&amp;`
	r := newRig(t)
	desk, host := r.admin("admin "+odd), r.broker.NewHost()
	host.Context = protocol.Context{MAC: odd, Vendor: odd, Model: odd, Serial: odd, UUID: odd, Switch: odd, Port: odd}
	check := func(page reply) {
		t.Helper()
		if page.says(odd); strings.Contains(page.body, "<b id=odd") {
			t.Errorf("%s has markup from outside", page.Request.URL)
		}
	}
	words := ask(host)
	check(desk.get("/queue?q=" + url.QueryEscape(odd)))
	check(desk.get("/queue/deny"))
	check(desk.post("/queue/review", "word", words))
	check(desk.approve(words, "name", "desk-1", "asset_tag", odd, "location", odd, "labels", "k=<b id>"))
	must.Get(host.Status(0))
	must.Get(host.CheckIn(protocol.CheckIn{Alert: &protocol.Alert{Code: "dot1x-refused", Message: odd}}))
	r.sync()
	r.report(host.ID, store.Status{BootID: "1", Image: odd, Kernel: odd, Link: odd, Note: odd, FailedUnits: []string{odd}})
	check(desk.upload("ek_hash,location\n"+strings.Repeat("a", 64)+`,"`+strings.ReplaceAll(odd, `"`, `""`)+`"`, "check", "1"))
	for _, path := range []string{"/hosts", "/hosts/desk-1", "/alerts", "/audit", "/admins"} {
		check(desk.get(path))
	}
}

func TestTheFilterFindsAnInvitedName(t *testing.T) {
	entries := []protocol.Pending{{}, {Invitation: &protocol.Invitation{Name: "anim-01"}}}
	if found := matching(entries, "Anim"); len(found) != 1 || found[0].Invitation == nil {
		t.Errorf("found %+v", found)
	}
}
