package sessions

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"fleetidentity/manager/internal/store"
	"fleetidentity/manager/internal/store/storetest"
)

// The hub's work on the wire is tested in package service.

func TestWithoutTheDatabase(t *testing.T) {
	st, record := storetest.Open(t), storetest.Record(0)
	storetest.Seed(t, st, 1)
	h, err := New(t.Context(), Config{Store: st, Replica: "one", Interval: time.Minute})
	storetest.Must(t, err)
	open, end := context.WithCancelCause(t.Context())
	s := &stream{hostID: record.ID, key: record.Key, end: end, revision: -1}
	storetest.Must(t, h.admit(t.Context(), s))

	away, cancel := context.WithCancel(t.Context())
	cancel()
	for i := range 2 * store.RingSize {
		h.report(s, &store.Report{HostID: s.hostID, At: time.Now(), Status: &store.Status{Image: fmt.Sprint(i)}, Samples: make([]store.Sample, 1)})
		if h.Flush(away) == nil || h.Watch(away) == nil || open.Err() != nil {
			t.Fatal("a short outage went unnoticed, or closed the stream")
		}
	}
	h.watchedAt = h.watchedAt.Add(-blindLimit)
	if h.Watch(away) == nil || !errors.Is(context.Cause(open), errNoStore) {
		t.Fatal("the stream stays open, though no revocation can be seen")
	}

	// A stream that replaces it, and says nothing, still leaves the host offline.
	mute := &stream{hostID: record.ID, key: record.Key, end: end, revision: -1}
	storetest.Must(t, h.admit(t.Context(), mute))
	h.leave(s)
	h.leave(mute)
	storetest.Must(t, h.Flush(t.Context()))
	host, err := st.Host(t.Context(), record.ID)
	if err != nil || host.Online || host.SampleCount != store.RingSize || host.Status.Image != fmt.Sprint(2*store.RingSize-1) {
		t.Fatalf("%+v, %v", host, err)
	}
}
