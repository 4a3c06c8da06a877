package store_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"fleetidentity/internal/agentpb"
	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store"
	"fleetidentity/manager/internal/store/storetest"
)

// cases run on SQLite here, and on PostgreSQL in postgres_test.go.
var cases = map[string]func(*fleet){
	"search agrees with a scan":      searchAgreesWithAScan,
	"search as people type":          searchAsPeopleType,
	"the feed is all or nothing":     feedIsAllOrNothing,
	"labels outlast the feed":        labelsOutlastTheFeed,
	"a rewind keeps revocations":     rewindKeepsRevocations,
	"alerts come and go":             alertsComeAndGo,
	"the newest stream counts":       newestStreamCounts,
	"invitations expire":             invitationsExpire,
	"writers take turns":             writersTakeTurns,
	"a newer format is refused":      newerFormatIsRefused,
	"waves follow the map":           wavesFollowTheMap,
	"only a reboot is proof":         onlyARebootIsProof,
	"bad waves halt":                 badWavesHalt,
	"a halt takes orders back":       haltTakesOrdersBack,
	"held and absent hosts":          heldAndAbsentHosts,
	"reboots keep to the window":     rebootsKeepToTheWindow,
	"a MAC steers only its owner":    macSteersOnlyItsOwner,
	"labels bring hosts in":          labelsBringHostsIn,
	"bad rollouts are refused":       badRolloutsAreRefused,
	"our absence is not a failure":   ourAbsenceIsNotAFailure,
	"a halt outlasts a lost stream":  haltOutlastsALostStream,
	"a new MAC brings no image":      newMACBringsNoImage,
	"windows follow the wall clock":  windowsFollowTheWallClock,
	"big rollouts take short turns":  bigRolloutsTakeShortTurns,
	"a large wave takes short turns": aLargeWaveTakesShortTurns,
	"a long list holds nothing up":   aLongListHoldsNothingUp,
	"a halt names the new failure":   aHaltNamesTheNewFailure,
	"boot events are bounded":        bootEventsAreBounded,
	"an alert is its replica's":      alertIsItsReplicas,
	"old faults are not the image's": oldFaultsAreExcused,
}

func TestSQLite(t *testing.T) {
	runCases(t, func(t testing.TB) string { return filepath.Join(t.TempDir(), "odd ?#% name.db") })
}

func runCases(t *testing.T, source func(testing.TB) string) {
	for name, run := range cases {
		t.Run(name, func(t *testing.T) {
			f := &fleet{T: t, source: source(t), now: time.Now()}
			f.st = storetest.OpenAt(t, f.source)
			f.st.Now = func() time.Time { return f.now }
			run(f)
		})
	}
}

// A fleet is a store with a clock that the test moves. Hosts are storetest.Record(i).
type fleet struct {
	*testing.T
	st             *store.Store
	source         string
	now, listening time.Time
	boots          int
}

func (f *fleet) must(err error) {
	f.Helper()
	storetest.Must(f, err)
}

func (f *fleet) equal(what string, got, want any) {
	f.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		f.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func (f *fleet) host(i int) *store.Host {
	f.Helper()
	h, err := f.st.Host(f.Context(), storetest.Record(i).ID)
	f.must(err)
	return h
}

func (f *fleet) event(kind string, i int, edit func(*protocol.Host)) {
	record := storetest.Record(i)
	edit(&record)
	storetest.Feed(f, f.st, protocol.Event{Type: kind, Host: &record})
}

func (f *fleet) revoke(i int) {
	f.event(protocol.EventRevoked, i, func(h *protocol.Host) { h.State = protocol.StateRevoked })
}

func (f *fleet) report(i int, r store.Report) {
	f.Helper()
	if r.HostID, r.At = storetest.Record(i).ID, f.now; r.ConnectedAt.IsZero() {
		r.ConnectedAt = f.host(i).ConnectedAt
	}
	f.must(f.st.Record(f.Context(), "replica", []*store.Report{&r}))
}

func (f *fleet) boot(i int, image string, failed ...string) {
	f.boots++
	f.report(i, store.Report{ConnectedAt: f.now, Status: &store.Status{
		BootID: fmt.Sprint("boot", f.boots), Image: image, SystemState: "running", FailedUnits: failed, Capabilities: []string{agentpb.CapReboot},
	}})
}

func (f *fleet) names(q store.HostQuery) (names []string) {
	for {
		page, err := f.st.Hosts(f.Context(), q)
		f.must(err)
		for _, h := range page.Hosts {
			names = append(names, h.Name)
		}
		if q.After = page.Next; q.After == "" {
			return names
		}
	}
}

func (f *fleet) alerts() (kinds []string) {
	alerts, _, err := f.st.Alerts(f.Context(), 0, 0)
	f.must(err)
	for _, a := range alerts {
		kinds = append(kinds, a.Kind)
	}
	counts, err := f.st.Counts(f.Context())
	f.must(err)
	f.equal("count of alerts", counts.Alerts, len(kinds))
	return kinds
}

func searchAgreesWithAScan(f *fleet) {
	const n = 60
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	storetest.Seed(f, f.st, n)
	for range 200 {
		switch i := random.IntN(n); random.IntN(8) {
		case 0:
			f.revoke(i)
		case 1:
			f.report(i, store.Report{Closed: true})
		case 2:
			f.must(f.st.SetLabels(f.Context(), "desk-admin", f.host(i).Name, store.Labels{"site": pick("north", "North", "northern")}))
		case 3:
			f.event(protocol.EventReplaced, i, func(h *protocol.Host) { h.Location = pick("zinc zone", "zoo", "Zürich zoo zinc") })
		default:
			f.boot(i, pick("1", "1.1"))
		}
	}
	var hosts []*store.Host
	want := store.Counts{Hosts: n, ByState: map[string]int{}, ByImage: map[string]int{}}
	for i := range n {
		h := f.host(i)
		hosts = append(hosts, h)
		if want.ByState[h.State]++; h.State != protocol.StateActive {
			continue
		}
		if want.Offline++; h.Online {
			want.Online, want.Offline = want.Online+1, want.Offline-1
		}
		if h.Status.Image != "" {
			want.ByImage[h.Status.Image]++
		}
	}
	counts, err := f.st.Counts(f.Context())
	f.must(err)
	f.equal("counts", counts, want)

	for range 150 {
		q := store.HostQuery{
			Search: pick("", "", "z", "zo", "ZÜ", "z zinc", "room"), State: pick("", "", "active", "revoked"), Flag: pick("", "", "online"),
			Image: pick("", "", "1"), Labels: []store.Labels{nil, {"site": "north"}}[random.IntN(2)], Limit: 1 + random.IntN(9),
		}
		var want []string
		for _, h := range hosts {
			lacks := func(word string) bool { return !strings.Contains(" "+strings.ToLower(h.Location), " "+word) }
			if !slices.ContainsFunc(strings.Fields(strings.ToLower(q.Search)), lacks) && (q.State == "" || q.State == h.State) && (q.Flag == "" || h.Online) &&
				(q.Image == "" || q.Image == h.Status.Image && h.State == protocol.StateActive) && q.Labels.Selects(h) {
				want = append(want, h.Name)
			}
		}
		got := f.names(q)
		if q.Search != "" {
			slices.Sort(got)
		}
		f.equal(fmt.Sprintf("%+v", q), got, want)
	}
}

func searchAsPeopleType(f *fleet) {
	storetest.Seed(f, f.st, 30)
	for _, typed := range []string{" DESK-000026 ", "52:54:00:00:00:1A", "52-54-00-00-00-1a", "52540000001a", "5254.0000.001A", "a000026", "sn0000026", storetest.Record(26).ID[:8]} {
		f.equal(typed, f.names(store.HostQuery{Search: typed}), []string{"desk-000026"})
	}
	f.event(protocol.EventApproved, 7, func(h *protocol.Host) { h.AssetTag = "2027.0001.0042" })
	f.equal("a tag that looks like a MAC", f.names(store.HostQuery{Search: "2027.0001.0042"}), []string{"desk-000007"})
	f.equal("SQL", f.names(store.HostQuery{Search: "x' OR 1=1 --\x00\xff", Image: "%\x00"}), []string(nil))
	for _, cursor := range []string{"!", "AA", "CXc6eA"} {
		if _, err := f.st.Hosts(f.Context(), store.HostQuery{After: cursor}); !errors.As(err, new(store.InputError)) {
			f.Errorf("cursor %q: %v", cursor, err)
		}
	}
	if _, err := f.st.Host(f.Context(), "desk\x00"); !errors.Is(err, store.ErrNotFound) {
		f.Error(err)
	}
}

func feedIsAllOrNothing(f *fleet) {
	other := storetest.Open(f)
	storetest.Seed(f, other, 3)
	lines, err := other.FeedLines(f.Context(), 0, 3)
	f.must(err)
	if err := f.st.ApplyFeed(f.Context(), store.Cursor{}, [][]byte{lines[0], lines[2]}); !errors.Is(err, protocol.ErrBrokenChain) {
		f.Fatal(err)
	}
	f.equal("hosts after a failure", len(f.names(store.HostQuery{})), 0)
	f.must(f.st.ApplyFeed(f.Context(), store.Cursor{}, lines))
	if err := f.st.ApplyFeed(f.Context(), store.Cursor{}, lines); !errors.Is(err, store.ErrCursorMoved) {
		f.Fatal(err)
	}
	events, next, err := f.st.Events(f.Context(), store.EventQuery{Actor: "admin", Limit: 2})
	f.must(err)
	f.equal("the first page", []any{events[0].HostName, events[0].Source, len(events), next}, []any{"desk-000002", "broker", 2, int64(2)})
}

func labelsOutlastTheFeed(f *fleet) {
	storetest.Seed(f, f.st, 1)
	f.must(f.st.SetLabels(f.Context(), "desk-admin", "Desk-000000", store.Labels{"ring": "0"}))
	storetest.Feed(f, f.st, protocol.Event{Type: protocol.EventRenewed, HostID: f.host(0).ID, Renewal: &protocol.Cert{Serial: "new"}})
	f.equal("serial", f.host(0).Serial, "new")
	f.event(protocol.EventReplaced, 0, func(h *protocol.Host) { h.Labels["odd"] = "a, b" })
	f.must(f.st.EditLabels(f.Context(), "desk-admin", "desk-000000", func(l store.Labels) { l["ring"] = "1" }))
	f.equal("labels", f.host(0).Labels, map[string]string{"ring": "1", "odd": "a, b"})
}

func rewindKeepsRevocations(f *fleet) {
	storetest.Seed(f, f.st, 3)
	f.revoke(0)
	f.event(protocol.EventRotationDone, 1, func(h *protocol.Host) { h.Key = "rotated" })
	storetest.Feed(f, f.st, protocol.Event{Invitations: []protocol.Invitation{{EKHash: "ab", State: protocol.InvitationRevoked}}})
	at, err := f.st.Cursor(f.Context())
	f.must(err)
	f.must(f.st.Rewind(f.Context(), at, 2))
	f.equal("keys", [][]string{f.host(0).Keys(), f.host(1).Keys(), f.host(2).Keys()}, [][]string{nil, {storetest.Record(1).Key}, nil})
	f.equal("the lost host", f.host(2).State, protocol.StateUnknown)
	f.equal("alerts", f.alerts(), []string{store.AlertRevocationLost})
	f.must(f.st.StoreInvitations(f.Context()))
	invitations, err := f.st.InvitationCounts(f.Context())
	f.must(err)
	f.equal("invitations", len(invitations), 0)

	f.event(protocol.EventRotationDone, 0, func(h *protocol.Host) { h.Key = "the thief's" })
	f.equal("keys after a rotation", f.host(0).Keys(), []string(nil))
	f.event(protocol.EventReenrolled, 0, func(h *protocol.Host) { h.Key = "approved" })
	f.equal("keys after an approval", f.host(0).Keys(), []string{"approved"})
}

func alertsComeAndGo(f *fleet) {
	storetest.Seed(f, f.st, 1)
	sweep := func(after time.Duration, want ...string) {
		f.Helper()
		f.now = f.now.Add(after)
		f.must(errors.Join(f.st.SweepExpiring(f.Context()), f.st.SweepSilent(f.Context(), time.Hour)))
		f.equal("alerts", f.alerts(), want)
	}
	sweep(2 * time.Hour) // it has no agent
	f.boot(0, "1")
	f.report(0, store.Report{Closed: true})
	sweep(59 * time.Minute)
	sweep(2*time.Minute, store.AlertSilent)
	f.boot(0, "1")
	sweep(22 * 24 * time.Hour)
	sweep(24*time.Hour, store.AlertNearExpiry)
	storetest.Feed(f, f.st, protocol.Event{HostID: f.host(0).ID, Renewal: &protocol.Cert{Serial: "new", IssuedAt: f.now, NotAfter: f.now.Add(time.Hour)}})
	sweep(0)
	f.event(protocol.EventAlert, 0, func(h *protocol.Host) {
		h.Alert, h.Serial = &protocol.Alert{Code: "dot1x-refused"}, "new"
	})
	f.equal("alerting", f.names(store.HostQuery{Flag: store.FlagAlerting}), []string{"desk-000000"})
	f.revoke(0)
	sweep(0)
	raised, _, err := f.st.Events(f.Context(), store.EventQuery{Type: store.EventAlertRaised, HostID: f.host(0).ID})
	f.must(err)
	f.equal("times raised", len(raised), 3)
}

func newestStreamCounts(f *fleet) {
	storetest.Seed(f, f.st, 1)
	_, err := f.st.Heartbeat(f.Context(), "replica", store.NoMap)
	f.must(err)
	f.boot(0, "1")
	f.report(0, store.Report{ConnectedAt: f.now.Add(-time.Second), Closed: true})
	f.equal("online after an old stream's end", f.host(0).Online, true)

	var sent []store.Sample
	for i := range store.RingSize + 7 {
		sent = append(sent, store.Sample{Time: time.Unix(int64(i), 0).UTC(), CPU: 0.5, Rx: float64(i)})
	}
	f.report(0, store.Report{Samples: sent})
	kept, err := f.st.Samples(f.Context(), f.host(0).ID)
	f.must(err)
	f.equal("samples", kept, sent[7:])

	f.must(f.st.Reap(f.Context()))
	f.equal("online while its replica lives", f.host(0).Online, true)
	f.now = f.now.Add(2 * store.ReplicaTimeout)
	leads, err := f.st.Heartbeat(f.Context(), "successor", store.NoMap)
	f.must(errors.Join(err, f.st.Reap(f.Context())))
	f.equal("leads, online", []bool{leads, f.host(0).Online}, []bool{true, false})
}

func invitationsExpire(f *fleet) {
	storetest.Feed(f, f.st, protocol.Event{Invitations: []protocol.Invitation{
		{EKHash: "aa", State: protocol.InvitationOpen, ExpiresAt: f.now.Add(time.Hour), Location: "Lab"},
		{EKHash: "bb", State: protocol.InvitationOpen, ExpiresAt: f.now.Add(3 * time.Hour), Location: "Lab"},
	}})
	f.now = f.now.Add(2 * time.Hour)
	f.must(f.st.SweepInvitations(f.Context()))
	found, _, err := f.st.Invitations(f.Context(), store.InvitationQuery{State: protocol.InvitationExpired, Search: "lab"})
	f.must(err)
	f.equal("expired", []any{len(found), found[0].EKHash}, []any{1, "aa"})
}

func writersTakeTurns(f *fleet) {
	var writers sync.WaitGroup
	for _, st := range []*store.Store{f.st, storetest.OpenAt(f, f.source), storetest.OpenAt(f, f.source)} {
		writers.Go(func() {
			for range 20 {
				if err := st.Audit(f.Context(), store.Event{Type: "test"}); err != nil {
					f.Error(err)
				}
			}
		})
	}
	writers.Wait()
	events, err := f.st.EventsAfter(f.Context(), 0)
	f.must(err)
	f.equal("events, last ID", []int64{int64(len(events)), events[len(events)-1].ID}, []int64{60, 60})
}

func newerFormatIsRefused(f *fleet) {
	_, err := f.st.DB.Exec(`INSERT INTO goose_db_version (version_id, is_applied) VALUES (999, true)`)
	f.must(err)
	if _, err := store.Open(f.Context(), f.source); err == nil || !strings.Contains(err.Error(), "upgrade fleet-manager") {
		f.Fatal(err)
	}
	if info, err := os.Stat(f.source); err == nil && info.Mode().Perm() != 0o600 {
		f.Errorf("the file's mode is %v", info.Mode())
	}
}

func FuzzLabels(f *testing.F) {
	f.Add(" ring = 0,\r\nroom=Lab 2,, ")
	f.Add("a=b=c, a")
	f.Fuzz(func(t *testing.T, text string) {
		labels, err := store.ParseLabels(text)
		if err != nil {
			return
		}
		if again, err := store.ParseLabels(labels.String()); err != nil || !cmp.Equal(again, labels) {
			t.Fatalf("%q gave %q, then %q, %v", text, labels, again, err)
		}
	})
}
