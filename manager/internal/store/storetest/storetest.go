// Package storetest gives tests an empty store, and fills it as the feed would.
package storetest

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store"
)

// Open returns an empty SQLite store.
func Open(t testing.TB) *store.Store {
	t.Helper()
	return OpenAt(t, filepath.Join(t.TempDir(), "manager.db"))
}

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
		Binding: protocol.Binding{
			Name: fmt.Sprintf("desk-%06d", i), AssetTag: fmt.Sprintf("A%06d", i), Location: fmt.Sprint("Room ", 100+i%40),
			Labels: map[string]string{"site": []string{"north", "south"}[i%2]},
		},
		Cert:     protocol.Cert{Serial: fmt.Sprintf("%032x", i), IssuedAt: now, NotAfter: now.Add(720 * time.Hour)},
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
