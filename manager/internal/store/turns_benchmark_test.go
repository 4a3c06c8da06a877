//go:build benchmark

package store_test

import (
	"fmt"
	"math"
	"sync"
	"testing"
	"time"

	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store"
	"fleetidentity/manager/internal/store/storetest"
)

// TestBenchmarkWaits prints the longest that a write waits while 100,000 hosts are
// rolled: one of the same manager, such as a revocation, and one of a command or
// another replica, which has its own connection.
func TestBenchmarkWaits(t *testing.T) {
	const hosts, largestWave = 100_000, 5000
	f := &fleet{T: t, source: benchmarkDatabase(t)(t), now: time.Now()}
	f.st = storetest.OpenAt(t, f.source)
	storetest.Busy(t, f.st, hosts)
	writers := []*store.Store{f.st, storetest.OpenAt(t, f.source)}
	fmt.Printf("%-44s %9s %12s %9s\n", "longest wait of a write, in seconds", "the work", "same manager", "another")
	measure := func(name string, work func()) {
		var longest [2]time.Duration
		var probes sync.WaitGroup
		done, began := make(chan struct{}), time.Now()
		for i, st := range writers {
			probes.Go(func() {
				for {
					asked := time.Now()
					if err := st.Audit(t.Context(), store.Event{Type: "probe"}); err != nil {
						t.Error(err)
					}
					longest[i] = max(longest[i], time.Since(asked))
					select {
					case <-done:
						return
					case <-time.After(20 * time.Millisecond):
					}
				}
			})
		}
		work()
		took := time.Since(began)
		close(done)
		probes.Wait()
		fmt.Printf("%-44s %9.2f %12.2f %9.2f\n", name, took.Seconds(), longest[0].Seconds(), longest[1].Seconds())
	}
	var id int64
	measure("a rollout takes in every host", func() {
		id = f.start(store.RolloutSpec{Image: "v3", FirstWave: largestWave})
		f.stepOnce()
	})
	measure("it asks the largest wave to reboot", func() {
		_, err := f.st.Heartbeat(t.Context(), "replica", math.MaxInt32)
		f.must(err)
		for range largestWave / 1000 {
			f.stepOnce()
		}
	})
	measure("it watches that wave", f.stepOnce)
	measure("it is cancelled", func() {
		f.must(f.st.SteerRollout(t.Context(), "admin", id, store.RolloutCancelled))
		f.stepOnce()
	})
	measure("a rollout takes over the offline half", func() {
		f.start(store.RolloutSpec{Image: "v4", Selector: store.Labels{"site": "south"}})
		f.stepOnce()
	})
	measure("it waits for one of them", f.stepOnce)
	measure("as many invitations arrive in one list", func() {
		storetest.Feed(t, f.st, protocol.Event{Type: protocol.EventInvited, Invitations: f.invitations(hosts)})
		f.must(f.st.StoreInvitations(t.Context()))
	})
}
