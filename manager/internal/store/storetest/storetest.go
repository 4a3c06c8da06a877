// Package storetest gives tests an empty store, and fills it as the feed would.
package storetest

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"fleetidentity/internal/agentpb"
	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store"
)

// Open returns an empty SQLite store.
func Open(t testing.TB) *store.Store {
	t.Helper()
	return OpenAt(t, SQLite(t))
}

// SQLite returns the path of a database that does not exist yet.
func SQLite(t testing.TB) string { return filepath.Join(t.TempDir(), "manager.db") }

// OpenAt opens a store until the test ends.
func OpenAt(t testing.TB, source string) *store.Store {
	t.Helper()
	st, err := store.Open(t.Context(), source)
	Must(t, err)
	t.Cleanup(func() { st.Close() })
	return st
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Record returns a plausible active host, the same for the same i.
func Record(i int) protocol.Host {
	now := time.Now().UTC()
	return protocol.Host{
		ID: fmt.Sprintf("%08x%024x", uint32(i)*2654435761, i), State: protocol.StateActive, Key: fmt.Sprintf("%032x", i),
		Name: fmt.Sprintf("desk-%06d", i), AssetTag: fmt.Sprintf("A%06d", i), Location: fmt.Sprint("Room ", 100+i%40),
		Labels: map[string]string{"site": []string{"north", "south"}[i%2]},
		Serial: fmt.Sprintf("%032x", i), IssuedAt: now, NotAfter: now.Add(720 * time.Hour),
		Approver: "admin", ApprovedAt: now, Fingerprint: "abandon ability able about above absent",
		Context: protocol.Context{
			MAC: fmt.Sprintf("52:54:00:%02x:%02x:%02x", byte(i>>16), byte(i>>8), byte(i)), Model: "Workstation", Serial: fmt.Sprintf("SN%07d", i),
		},
		Attestation: protocol.Attestation{Proof: protocol.ProofUnknown},
	}
}

// Seed approves Record(0) to Record(n-1).
func Seed(t testing.TB, st *store.Store, n int) {
	t.Helper()
	events := make([]protocol.Event, n)
	for i := range events {
		events[i] = protocol.Event{Type: protocol.EventApproved, Actor: "admin", Host: new(Record(i))}
	}
	Feed(t, st, events...)
}

// Busy approves n hosts, each by an invitation. The northern half are online, a
// tenth have an alert, a tenth are revoked, and the first has a full chart.
func Busy(t testing.TB, st *store.Store, n int) {
	t.Helper()
	var events []protocol.Event
	var reports []*store.Report
	for i := range n {
		host, now := Record(i), time.Now()
		switch i % 10 {
		case 3:
			host.Alert = &protocol.Alert{Code: "dot1x-refused", Message: "refused"}
		case 5:
			host.State = protocol.StateRevoked
		}
		invitation := protocol.Invitation{EKHash: host.ID + host.ID, Binding: host.Binding, State: protocol.InvitationUsed, HostID: host.ID}
		events = append(events, protocol.Event{Type: protocol.EventApproved, Actor: "admin", Host: &host, Invitations: []protocol.Invitation{invitation}})
		if i%2 == 0 {
			reports = append(reports, &store.Report{HostID: host.ID, ConnectedAt: now, At: now, Status: &store.Status{BootID: "1", Image: "v1", Capabilities: []string{agentpb.CapReboot}}})
		}
	}
	for i := range store.RingSize {
		reports[0].Samples = append(reports[0].Samples, store.Sample{Time: time.Unix(int64(60*i), 0), CPU: 0.5})
	}
	Feed(t, st, events...)
	Must(t, st.Record(t.Context(), "replica", reports))
}

// Feed appends events to the store's copy of the feed, and applies them.
func Feed(t testing.TB, st *store.Store, events ...protocol.Event) {
	t.Helper()
	for chunk := range slices.Chunk(events, 5000) {
		from, err := st.Cursor(t.Context())
		Must(t, err)
		lines, hash := make([][]byte, len(chunk)), from.Hash
		for i, e := range chunk {
			e.Version, e.Seq, e.Time = protocol.JournalVersion, from.Seq+uint64(i)+1, st.Now()
			raw, err := json.Marshal(e)
			Must(t, err)
			lines[i], hash = protocol.SealLine(hash, raw)
		}
		Must(t, st.ApplyFeed(t.Context(), from, lines))
	}
}
