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
)

// abbreviated returns the words as a hurried admin types them.
func abbreviated(words string) string {
	return regexp.MustCompile(`(\w{4})\w+`).ReplaceAllString(strings.ToUpper(words), "$1")
}

func TestApprovingByWords(t *testing.T) {
	t.Parallel()
	r := newRig(t, brokertest.Options{})
	ada, host := r.admin("Ada Ünal"), r.broker.NewHost()
	r.broker.Enrol("taken")
	words := ask(host)
	nearly := "zoo zoo " + strings.Join(strings.Fields(words)[2:], " ")

	ada.post("/queue/review", "word", "abandon ability").is(http.StatusBadRequest, "6 words, not 2")
	ada.post("/queue/review", "word", "zoo zoo zoo wrold zoo zoo").is(http.StatusBadRequest, "Word 4", "did you mean", "world")
	ada.post("/queue/review", "word", nearly).is(http.StatusNotFound, "No waiting machine has these words")
	ada.post("/queue/approve", "word", nearly, "id", host.KeyID(), "identity", "new").says("No waiting machine has these words")
	ada.post("/queue/invited", "id", host.KeyID()).says("Approved 0 of 1")

	ada.post("/queue/review", "word", abbreviated(words)).says("The words match", host.Context.Serial, "no TPM proved")
	refused := ada.post("/queue/approve", "word", words, "identity", "new", "name", "taken", "asset_tag", "A-7").is(http.StatusConflict, "taken")
	if kept := refused.find(`name="asset_tag" value="([^"]*)"`); kept != "A-7" {
		t.Errorf("the refused form kept %q", kept)
	}
	ada.post("/queue/approve", "word", words, "labels", "no pair").is(http.StatusBadRequest, "not a label")
	ada.post("/queue/approve", "word", abbreviated(words), "identity", "new", "name", "desk-1", "asset_tag", "A-7", "labels", "team=cad").says("Approved desk-1")
	ada.get("/queue").lacks("Approved")

	if h := r.record("desk-1"); h.Approver != "Ada Ünal" || h.Key != host.KeyID() || h.AssetTag != "A-7" || h.Labels["team"] != "cad" {
		t.Errorf("the broker has %+v", h)
	}
	r.sync()
	ada.get("/audit?host=desk-1").says("Ada Ünal via manager")
}

func TestNoPageGivesAwayTheLastFourWords(t *testing.T) {
	t.Parallel()
	r := newRig(t, brokertest.Options{})
	ada, host := r.admin("ada"), r.broker.NewHost()
	words := strings.Fields(ask(host))
	check := func(page reply) {
		t.Helper()
		source := strings.Replace(page.body, strings.Join(fingerprint.List(), " "), "", 1)
		// Any one word may be in the page's prose.
		if strings.Contains(source, strings.Join(words[:3], " ")) || strings.Contains(source, strings.Join(words[3:], " ")) {
			t.Errorf("%s has more than two words", page.Request.URL)
		}
	}
	check(ada.get("/queue").says(words[0] + " " + words[1]))
	check(ada.get("/queue/deny").says(words[0] + " " + words[1]))
	check(ada.post("/queue/review", "word", abbreviated(strings.Join(words, " "))).says("The words match"))
	ada.get("/queue?q=" + url.QueryEscape(strings.Join(words[:2], " "))).says("1 waiting")
	ada.get("/queue?q=" + url.QueryEscape(strings.Join(words[:3], " "))).says("No waiting machine matches")
	check(ada.post("/queue/deny", "id", host.KeyID()).says("Denied 1 machine"))
	r.sync()
	check(ada.get("/audit?type=denied").lacks("No event"))
}

func TestAKnownTPMNeedsAChoice(t *testing.T) {
	t.Parallel()
	r := newRig(t, brokertest.Options{})
	ada, chip := r.admin("ada"), brokertest.NewChip()
	ada.post("/queue/approve", "word", ask(chip.NewHost(r.broker.Client)), "name", "desk-1").says("Approved desk-1")
	id := r.record("desk-1").ID
	r.sync()
	ada.post("/hosts/" + id + "/revoke").says("Revoked.")

	wiped := chip.NewHost(r.broker.Client)
	words := ask(wiped)
	ada.get("/queue").says("was revoked host desk-1")
	if chosen := ada.post("/queue/review", "word", words).says("Replace desk-1").find(`value="(\w+)" required checked`); chosen != "" {
		t.Errorf("%q is chosen for the admin", chosen)
	}
	ada.post("/queue/approve", "word", words, "identity", "new").is(http.StatusConflict, "choose") // from a form that did not show the former host
	ada.post("/queue/approve", "word", words, "identity", "was", "was", id).says("Approved desk-1")
	if h := r.record(id); h.Key != wiped.KeyID() || h.State != protocol.StateActive {
		t.Errorf("the replaced host is %+v", h)
	}

	ada.post("/queue/approve", "word", ask(chip.NewHost(r.broker.Client)), "identity", "new", "was", id, "name", "desk-2", "replace", "desk-1").says("Approved desk-2")
	if r.record("desk-2").ID == id {
		t.Error("a new host took the old one's ID")
	}

	mainboard := r.broker.NewHost()
	words = ask(mainboard)
	ada.post("/queue/approve", "word", words, "identity", "other").is(http.StatusBadRequest, "Name the host")
	ada.post("/queue/approve", "word", words, "identity", "other", "replace", "desk-1").says("Approved desk-1")
	if r.record(id).Key != mainboard.KeyID() {
		t.Error("the swapped mainboard did not take the host over")
	}
}

func TestAReenrolmentKeepsTheHost(t *testing.T) {
	t.Parallel()
	r := newRig(t, brokertest.Options{})
	ada, old, next := r.admin("ada"), r.broker.Enrol("desk-1"), r.broker.NewHost()
	r.sync()
	ada.post("/hosts/desk-1/reenrol").says("Ordered to re-enrol")
	old.HandOver(must(old.CheckIn(protocol.CheckIn{})).Reenrol.ID, next)
	words := ask(next)
	ada.get("/queue/deny").says("1 machine left out")
	ada.post("/queue/review", "word", words).says("re-enrols desk-1").lacks("A new host")
	if ada.post("/queue/approve", "word", words).says("Approved desk-1"); r.record(old.ID).Key != next.KeyID() {
		t.Error("the host does not have its new key")
	}
}

func TestAHeldBrokerSaysWhy(t *testing.T) {
	t.Parallel()
	r := newRig(t, brokertest.Options{})
	ada := r.admin("ada")
	r.broker.Jump(100 * 24 * time.Hour)
	ada.get("/queue").says("The broker reports a problem", "clock")
}

func TestAnOverrideNeedsAReason(t *testing.T) {
	t.Parallel()
	r := newRig(t, brokertest.Options{})
	r.broker.EKRoots = []string{r.broker.CAFile} // no TPM chains to it
	r.broker.Restart()
	ada, words := r.admin("ada"), ask(r.broker.NewHost())
	ada.get("/queue").says("needs an override")
	ada.post("/queue/approve", "word", words).is(http.StatusForbidden, "override with a reason")
	ada.post("/queue/approve", "word", words, "override", "lab machine").says("Approved")
	r.sync()
	ada.get("/audit?type=approved").says("override: lab machine")
}

func TestBatchesCoverOnlyWhatWasShown(t *testing.T) {
	t.Parallel()
	r := newRig(t, brokertest.Options{})
	ada, early, late := r.admin("ada"), brokertest.NewChip(), brokertest.NewChip()
	ada.upload("ek_hash,name,asset_tag\n" + early.Hash() + ",early,A1\n" + late.Hash() + ",late,A2\n").says("2 new")
	ask(early.NewHost(r.broker.Client))
	for range queueRows + 1 {
		flood := r.broker.NewHost()
		flood.Context.Port = "Gi0/9"
		ask(flood)
	}
	ask(r.broker.NewHost())
	ada.get("/queue").says("103 waiting", "the oldest 100", "1 invited machine")
	ada.get("/queue/deny").says("Deny 102 machines", "1 machine left out")
	flood, invited := ada.get("/queue/deny?q=gi0/9").batch(), ada.get("/queue/invited").says("Approve 1 machine").batch()

	ask(late.NewHost(r.broker.Client))
	ada.post("/queue/deny").says("Tick the machines")
	ada.post("/queue/deny", "id", flood).says("Denied 101 machines")
	ada.post("/queue/invited", "id", invited).says("Approved 1 invited machine")
	if h := r.record("early"); h.Approver != "ada" || h.AssetTag != "A1" || r.queued() != 2 {
		t.Errorf("%d wait, and the host is %+v", r.queued(), h)
	}
}

func TestTheBrokerIsDown(t *testing.T) {
	t.Parallel()
	r := newRig(t, brokertest.Options{})
	ada, words := r.admin("ada"), ask(r.broker.NewHost())
	r.broker.Enrol("desk-1")
	r.sync()
	r.broker.Stop()
	ada.get("/queue").is(http.StatusBadGateway, "The queue cannot be read", "No answer from the broker").lacks("No machine is waiting")
	page := ada.post("/queue/review", "word", words).is(http.StatusBadGateway)
	if kept := page.find(`name="word" value="([^"]*)"`); kept != strings.Fields(words)[0] {
		t.Errorf("the first box holds %q", kept)
	}
	ada.get("/queue/invited").is(http.StatusBadGateway, "The broker does not answer")
	ada.post("/hosts/desk-1/revoke").says("No answer from the broker").lacks("Revoked.")
	ada.get("/hosts").says("desk-1")
	r.broker.Restart()
	ada.get("/queue").says("No machine is waiting")
}

func TestUntrustedTextStaysText(t *testing.T) {
	t.Parallel()
	const odd = `"'><b id=odd>&amp;`
	r := newRig(t, brokertest.Options{})
	ada, host := r.admin(odd), r.broker.NewHost()
	host.Context = protocol.Context{MAC: odd, Vendor: odd, Model: odd, Serial: odd, UUID: odd, Switch: odd, Port: odd}
	check := func(page reply) {
		t.Helper()
		if page.says(odd); strings.Contains(page.body, "<b id=odd") {
			t.Errorf("%s has markup from outside", page.Request.URL)
		}
	}
	words := ask(host)
	check(ada.get("/queue?q=" + url.QueryEscape(odd)))
	check(ada.get("/queue/deny"))
	check(ada.post("/queue/review", "word", words))
	check(ada.post("/queue/approve", "word", words, "name", "desk-1", "asset_tag", odd, "location", odd, "labels", "k=<b id>"))
	must(host.Status(0))
	must(host.CheckIn(protocol.CheckIn{Alert: &protocol.Alert{Code: "dot1x-refused", Message: odd}}))
	r.sync()
	r.report(host.ID, store.Status{BootID: "1", Image: odd, Kernel: odd, Link: odd, Note: odd, FailedUnits: []string{odd}})
	check(ada.upload("ek_hash,location\n"+strings.Repeat("a", 64)+`,"`+strings.ReplaceAll(odd, `"`, `""`)+`"`, "check", "1"))
	for _, path := range []string{"/hosts", "/hosts/desk-1", "/alerts", "/audit", "/admins"} {
		check(ada.get(path))
	}
}
