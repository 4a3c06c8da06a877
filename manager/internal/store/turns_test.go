package store_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"sync"
	"testing"
	"time"

	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store"
	"fleetidentity/manager/internal/store/storetest"
)

func bigRolloutsTakeShortTurns(f *fleet) {
	const n = 1004
	storetest.Seed(f, f.st, n)
	all := f.start(store.RolloutSpec{Image: "B"})
	f.expect(all, store.RolloutRunning, "", map[string]int{"waiting": 1000})

	// Others have their turns meanwhile, and the rollout does not undo them.
	f.revoke(n - 1)
	north := f.start(store.RolloutSpec{Image: "C", Selector: store.Labels{"site": "north"}})
	f.stepOnce()
	f.expect(all, store.RolloutRunning, "", map[string]int{"waiting": n/2 - 1, "skipped": 500})
	f.expect(north, store.RolloutRunning, "", map[string]int{"waiting": n / 2})
}

func aLargeWaveTakesShortTurns(f *fleet) {
	storetest.Busy(f, f.st, 2010) // 1,005 are online
	_, err := f.st.Heartbeat(f.Context(), "replica", math.MaxInt32)
	f.must(err)
	id := f.start(store.RolloutSpec{Image: "B", Selector: store.Labels{"site": "north"}, FirstWave: 1003})
	for _, asked := range []int{1000, 1003, 1003} {
		f.stepOnce()
		f.expect(id, store.RolloutRunning, "", map[string]int{"asked": asked, "waiting": 1005 - asked})
	}
	r, err := f.st.Rollout(f.Context(), id)
	f.must(err)
	f.equal("waves", r.Wave, 1)
}

func (f *fleet) invitations(n int) []protocol.Invitation {
	list := make([]protocol.Invitation, n)
	for i := range list {
		list[i] = protocol.Invitation{EKHash: fmt.Sprintf("%064x", i), Binding: storetest.Record(i).Binding, State: protocol.InvitationOpen, ExpiresAt: f.now.Add(time.Hour)}
	}
	return list
}

func aLongListHoldsNothingUp(f *fleet) {
	counted := func(want map[string]int) {
		f.Helper()
		counts, err := f.st.InvitationCounts(f.Context())
		f.must(err)
		f.equal("invitations", counts, want)
	}
	storetest.Seed(f, f.st, 1)
	list := f.invitations(1200)
	withdrawn := list[1100]
	withdrawn.State = protocol.InvitationRevoked
	storetest.Feed(f, f.st, protocol.Event{Invitations: list}, protocol.Event{Invitations: []protocol.Invitation{withdrawn}})
	f.revoke(0)
	f.equal("the host behind the list", f.host(0).State, protocol.StateRevoked)
	counted(map[string]int{})
	soon, cancel := context.WithTimeout(f.Context(), 50*time.Millisecond)
	defer cancel()
	if f.st.AwaitFeed(soon, 2) == nil {
		f.Error("the list counts as applied")
	}

	var replicas sync.WaitGroup
	var errs [2]error
	for i, st := range []*store.Store{f.st, storetest.OpenAt(f, f.source)} {
		replicas.Go(func() { errs[i] = st.StoreInvitations(f.Context()) })
	}
	replicas.Wait()
	f.must(errors.Join(errs[0], errs[1], f.st.AwaitFeed(f.Context(), 4)))
	counted(map[string]int{"open": 1199, "revoked": 1})

	at, err := f.st.Cursor(f.Context())
	f.must(errors.Join(err, f.st.Rewind(f.Context(), at, 2), f.st.StoreInvitations(f.Context())))
	counted(map[string]int{"open": 1200})
}

// The commands are other processes, which SQLite does not queue.
func TestALongTaskLetsACommandIn(t *testing.T) {
	t.Parallel()
	source := storetest.SQLite(t)
	manager, command := storetest.OpenAt(t, source), storetest.OpenAt(t, source)
	done := make(chan error, 1)
	start := sync.OnceFunc(func() { go func() { done <- command.Audit(t.Context(), store.Event{Type: "test"}) }() })
	for turn := 0; len(done) == 0; turn++ {
		if turn == 30 {
			t.Fatal("the command still waits")
		}
		storetest.Must(t, manager.Tx(t.Context(), func(*sql.Tx) error {
			start()
			time.Sleep(170 * time.Millisecond) // the turn's work
			return nil
		}))
	}
	storetest.Must(t, <-done)
}
