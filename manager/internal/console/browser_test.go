//go:build realparts

package console

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"fleetidentity/broker/brokertest"
	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store"
	"fleetidentity/manager/internal/store/storetest"
	"fleetidentity/simtest/must"
	"fleetidentity/simtest/postgres"
)

const fleetSize = 56

// A tour is one admin's day, from the first link to a broker that has stopped.
type tour struct {
	*browser
	r     *rig
	chips []*brokertest.Chip
	hosts []*brokertest.Host
}

// TestRealBrowserOnLocalhost has the default address and SQLite.
func TestRealBrowserOnLocalhost(t *testing.T) {
	r := serve(t, sparse(test{t, storetest.SQLite}), "http://localhost")
	b := newBrowser(r)
	b.open(strings.TrimPrefix(must.Get(FirstAdminLink(t.Context(), r.Store, r.URL)), r.URL), "Your name")
	b.submit("No machine is waiting", press("desk-admin\r"))
	b.open("/hosts", "desk-000000")
	b.submit("desk-001699", fill("[name=labels]", "site=south, team=cad\r")) // the script finishes the search
	b.look("fleet-long-search")
}

// TestRealBrowser has HTTPS, HTTP/2 and PostgreSQL, as a large site does.
func TestRealBrowser(t *testing.T) {
	r := serve(t, test{t, postgres.Start(t).Database}.store(), "https://fleet.example.com").following()
	b := &tour{browser: newBrowser(r), r: r}
	for _, part := range []func(){b.firstAdmin, b.invitations, b.words, b.choices, b.fleet, b.rollouts, b.admins, b.failures} {
		part()
	}
}

func (b *tour) machine(i int) *brokertest.Host {
	for len(b.chips) <= i {
		b.chips = append(b.chips, brokertest.NewChip())
	}
	h := b.chips[i].NewHost(b.r.broker.Client)
	h.Context.Switch, h.Context.Port = fmt.Sprintf("sw-floor%d", 1+i/20), fmt.Sprintf("Gi1/0/%d", 1+i%20)
	return h
}

func (b *tour) firstAdmin() {
	link := must.Get(FirstAdminLink(b.t.Context(), b.r.Store, b.url))
	b.open(strings.TrimPrefix(link, b.url), "Your name")
	b.look("register")
	b.submit("No machine is waiting", press("desk-admin\tPhone\r"))
	b.await(`location.protocol == "https:" && performance.getEntriesByType("navigation")[0].nextHopProtocol == "h2"`)
	b.look("queue-empty")
	b.submit("No hosts yet", click(`nav [href="/hosts"]`))
	b.look("fleet-empty")
	b.submit("Sign in with a passkey", click(".me button"))
	b.open(strings.TrimPrefix(link, b.url), "has been used")
	b.open("/invitations", "Sign in with a passkey")
	b.look("signin")
	b.submit("No invitations yet", press("\r"))
}

func (b *tour) invitations() {
	list := "EK Hash;Name;Asset Tag;Location;label:team;Colour\n"
	for i := range fleetSize + 3 {
		b.hosts = append(b.hosts, b.machine(i))
		team := []string{"anim", "comp", "edit", "light"}[i%4]
		list += fmt.Sprintf("%s;%s-%02d;WS-%d;Floor %d, desk %d;%s;grey\n", b.chips[i].Hash(), team, 1+i/4, 4100+i, 1+i/20, 1+i%20, team)
	}
	choose := func(content string) step {
		path := filepath.Join(b.t.TempDir(), "delivery.csv")
		storetest.Must(b.t, os.WriteFile(path, []byte(content), 0o600))
		return chromedp.SetUploadFiles(chromedp.CSS("[type=file]"), []string{path})
	}
	b.do(choose(list+"12ab;short\n"+b.chips[0].Hash()+";twice\n"), click("#check"))
	b.sees("Row 62:")
	b.look("invitations-faults")
	b.do(choose(list), click("#check"))
	b.sees("The list is good: 59 new")
	b.look("invitations-dry-run")
	b.submit("Invitations: 59 new", click("#import")) // the file is still chosen
	b.submit("1 new", click("#one summary"), fill("#one [name=ek_hash]", strings.Repeat("c", 64)+"\ta-spare\r"))
	b.submit("Revoked the invitation of a-spare", click("#list button"))
	b.look("invitations")

	b.open("/queue", "No machine is waiting")
	for _, h := range b.hosts[:fleetSize] {
		ask(h)
	}
	b.sees("56 invited machines") // with no reload
	b.submit("Approve 56 machines", click("#invited"))
	b.look("approve-invited")
	b.submit("Approved 56 invited machines", click("#batch button"))
	for _, h := range b.hosts[:fleetSize] {
		must.Get(h.Status(0))
	}
}

const typed = `[...document.querySelectorAll("[name=word]")].map(box => box.value).join(" ")`

func (b *tour) words() {
	desk, stray, odd := b.machine(70), b.r.broker.NewHost(), b.r.broker.NewHost()
	odd.Context.Model, odd.Context.Serial = `<img src=x onerror="throw 1">`, strings.Repeat("W", 200)
	words := ask(desk)
	ask(odd)
	b.open("/queue", "2 waiting")
	b.look("queue-long-text")
	b.do(click("#e" + odd.KeyID()))
	ask(stray)
	b.sees("3 waiting")
	b.submit("Denied 1 machine", click("#deny")) // the tick outlived the refresh

	ask(b.hosts[fleetSize])
	ask(b.machine(3))
	b.open("/queue", "4 waiting")
	b.await(`document.activeElement.ariaLabel == "Word 1"`)
	b.do(press(abbreviated(strings.Join(strings.Fields(words)[:4], " ")) + " pr"))
	b.await(`document.getElementById("offers").innerText.split(/\s+/).join() == "practice,praise,predict,prefer"`)
	b.look("queue")
	b.do(click("#offers button:nth-child(2)"), press("wrold\r"))
	b.sees("Word 6, \"wrold\", is not on the word list; did you mean")
	b.look("queue-typo")
	b.await(`document.activeElement.ariaLabel == "Word 6"`)
	last := strings.Fields(words)[4:]
	b.do(press(kb.Backspace + kb.Backspace + abbreviated(last[0]+" "+last[1]+" ")))
	b.await(fmt.Sprintf("%s == %q", typed, words))
	b.submit("The words match", press("\r"))
	b.look("review")
	b.submit("Approved reception", fill("[name=name]", "reception\tWS-4007\tLobby\r"))
	if h := b.r.record("reception"); h.Approver != "desk-admin" || h.Key != desk.KeyID() || h.Location != "Lobby" {
		b.t.Errorf("the broker has %+v", h)
	}
}

// paste puts all six words into the first box at once, and sends them.
func (b *tour) paste(words string) {
	b.do(chromedp.Focus(chromedp.CSS("[name=word]")))
	must.Get(chromedp.Call(b.ctx, input.InsertText, input.InsertTextParams{Text: words}))
	b.submit("The words match", press("\r"))
}

func (b *tour) choices() {
	b.submit("Deny 2 machines", click("#deny-all"))
	b.look("deny-all")
	b.submit("Denied 2 machines", click("#batch button"))

	b.open("/hosts/light-02", "Actions")
	b.submit("Replacing light-02", click("#replace summary"), click("#replace a"))
	mainboard := b.machine(71)
	b.paste(ask(mainboard))
	b.submit("Approved light-02", click("#approve .primary"))
	if b.r.record(b.hosts[7].ID).Key != mainboard.KeyID() {
		b.t.Error("the new mainboard did not take the host over")
	}

	b.open("/hosts/light-01", "Actions")
	b.submit("Revoked. left on a train", click("#revoke summary"), fill("#revoke input", "left on a train\r"))
	b.look("host-revoked")
	b.open("/queue", "Queue")
	b.paste(ask(b.machine(3)))
	b.sees("was revoked host light-01")
	b.await(`!document.getElementById("approve").checkValidity()`)
	b.look("review-was")
	b.submit("Approved light-01", click("[value=was]"), click("#approve .primary"))

	b.r.broker.EKRoots = []string{b.r.broker.CAFile} // no TPM chains to it
	b.r.broker.Restart()
	b.paste(ask(b.machine(72)))
	b.look("review-override")
	b.submit("Approved", fill("[name=override]", "a loan machine\r"))
}

func (b *tour) boot(i int, image string, failed ...string) {
	status := store.Status{
		BootID: image, BootedAt: time.Now().Add(-5 * time.Hour), Image: image, Kernel: "6.12.48", SecureBoot: true, MACsec: true,
		SystemState: "running", FailedUnits: failed, Link: "eno1", Address: fmt.Sprint("10.20.0.", 10+i), AgentVersion: "0.1.0",
	}
	if failed != nil {
		status.SystemState = "degraded"
	}
	b.r.report(b.hosts[i].ID, status)
}

func (b *tour) fleet() {
	var samples []store.Sample
	for i := range store.RingSize {
		x := float64(i)
		if wave := math.Abs(math.Sin(x/9) * math.Cos(x/3.7)); i < 70 || i > 80 {
			samples = append(samples, store.Sample{Time: time.Now().Add(time.Duration(i-store.RingSize) * time.Minute), CPU: 0.1 + 0.7*wave, Memory: 0.3 + x/400, Rx: 9e6 * wave * wave, Tx: 4e5 * (1 - wave)})
		}
	}
	b.r.report(b.hosts[0].ID, store.Status{}, samples...)
	for i := range fleetSize {
		if i%9 != 8 {
			b.boot(i, "2027.01")
		}
	}
	must.Get(b.hosts[8].CheckIn(protocol.CheckIn{Alert: &protocol.Alert{Code: "dot1x-refused", Message: "the switch refused this host's certificate"}}))
	b.r.sync()

	b.open("/hosts", "cannot authenticate")
	b.look("fleet")
	b.submit("reception", click("[rel=next]"))
	b.submit("Alerts", click(`.tiles [href="/alerts"]`))
	b.look("alerts")
	b.open("/hosts", "Fleet")
	b.submit("anim-01", fill("[name=q]", "ws-4100\r"))
	b.submit("Network in", click("td.lead a"))
	b.submit("Labels saved", fill("#labels input", kb.End+", gpu=large\r"))
	b.submit("Rotation requested", click("#rotate summary"), click("#rotate button"))
	b.open("/hosts/anim-01", "rotation requested")
	b.look("host")
	b.do(click("#revoke summary"))
	b.prefer("dark")
	b.look("host-dark")
	b.prefer("light")
	b.submit("rotation requested", click(`[href^="/audit?host="]`))
	b.open("/audit", "via manager")
	b.look("audit")
}

func (b *tour) rollouts() {
	b.open("/rollouts", "No rollouts yet")
	b.submit("Image version", click(`[href="/rollouts/new"]`))
	b.do(fill("[name=image]", "2027.02\tteam=anim"), fill("[name=wave_size]", "4"))
	b.look("rollout-new")
	b.submit("moves 14 hosts to image 2027.02", press("\r"))
	b.submit("Image version", click("[name=edit]"))
	b.submit("team=anim", click("#plan .primary"))
	b.look("rollout-review")
	b.submit("then 4 at a time", click("#start .primary"))

	// Time is played from 100 minutes ago, two a step. The first host comes back healthy, and of the next wave all but one.
	ctx, st := b.t.Context(), *b.r.Store
	for step := 0; must.Get(st.Rollout(ctx, 1)).State == store.RolloutRunning && step < 50; step++ {
		b.r.skew = time.Duration(2*step-100) * time.Minute
		st.Now = func() time.Time { return time.Now().Add(b.r.skew) }
		must.Get(st.Heartbeat(ctx, "replica", math.MaxInt32))
		storetest.Must(b.t, st.StepRollouts(ctx, time.Time{}))
		asked, _, _ := st.Members(ctx, 1, store.MemberAsked, "", 0)
		for n, member := range asked {
			i := slices.IndexFunc(b.hosts, func(h *brokertest.Host) bool { return h.ID == member.HostID })
			if member.Wave == 2 && n == 0 {
				b.boot(i, "2027.02", "kiosk.service")
			} else {
				b.boot(i, "2027.02")
			}
		}
	}
	b.sees("Halted:") // with no reload
	b.look("rollout")
	b.submit("The rollout is running", click("#resume"))
	b.submit("The rollout is halted", click("#halt"))
	b.open("/rollouts", "1 failed")
	b.look("rollouts")
}

func (b *tour) admins() {
	b.open("/admins", "Your passkeys")
	b.submit("Send this link to night-admin", fill("#invite input", "night-admin\r"))
	b.look("admins")
	b.submit("Remove night-admin?", click(`[href="/admins?remove=night-admin"]`))
	b.look("admins-remove")
	b.submit("Removed night-admin", click("#remove button"))

	b.submit("where the new passkey", click("#add-passkey button"))
	b.submit("Your name", click("#here"))
	b.do(press("Laptop\r"))
	b.sees("already holds your passkey")
	b.newAuthenticator()
	b.submit("Queue", click("#register button"))
	b.open("/admins", "2 passkeys")
	b.submit("Removed the passkey Phone", click(`[aria-label="Remove Phone"]`))
}

func (b *tour) failures() {
	b.open("/hosts/nobody", "Not found")
	b.look("not-found")
	b.open("/queue", "No machine is waiting")
	b.r.broker.Stop()
	b.sees("The queue cannot be read")
	b.prefer("dark")
	b.look("queue-broker-down")
	b.r.broker.Restart()
	b.sees("No machine is waiting")

	must.Get(b.r.people.Link(b.t.Context(), "desk-admin", true))
	b.sees("Sign in with a passkey") // a live page notices that its session has ended
	b.do(press("\r"))
	b.sees("not registered here")
}
