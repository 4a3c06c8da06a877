//go:build benchmark

package store_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"fleetidentity/manager/internal/store"
	"fleetidentity/manager/internal/store/storetest"
	"fleetidentity/simtest/postgres"
)

// benchmarkDatabase is SQLite, or with FLEET_BENCHMARK_POSTGRES=1 PostgreSQL, which is slow to fill.
func benchmarkDatabase(t *testing.T) func(testing.TB) string {
	if os.Getenv("FLEET_BENCHMARK_POSTGRES") != "" {
		return postgres.Start(t).Database
	}
	return storetest.SQLite
}

// TestBenchmarkLists times each query behind a page at 1,000 and at 100,000 hosts.
func TestBenchmarkLists(t *testing.T) {
	source := benchmarkDatabase(t)
	var stores [2]*store.Store
	for i, n := range []int{1000, 100_000} {
		began := time.Now()
		stores[i] = storetest.OpenAt(t, source(t))
		storetest.Seed(t, stores[i], n)
		seeded := time.Now()
		_, err := stores[i].CreateRollout(t.Context(), "desk-admin", store.RolloutSpec{Image: "B"})
		storetest.Must(t, err)
		storetest.Must(t, stores[i].StepRollouts(t.Context(), began))
		fmt.Printf("%d hosts: read from the feed in %.1f s, put in a rollout in %.1f s\n", n, seeded.Sub(began).Seconds(), time.Since(seeded).Seconds())
	}
	type query = func(context.Context, *store.Store) error
	hosts := func(q store.HostQuery, pages int) query {
		return func(ctx context.Context, st *store.Store) error {
			q := q
			for range pages {
				page, err := st.Hosts(ctx, q)
				if q.After = page.Next; err != nil || len(page.Hosts) == 0 {
					return fmt.Errorf("no hosts: %w", err)
				}
			}
			return nil
		}
	}
	for _, c := range []struct {
		name string
		run  query
	}{
		{"hosts, three pages", hosts(store.HostQuery{}, 3)},
		{"hosts by state and label", hosts(store.HostQuery{State: "active", Flag: store.FlagOffline, Labels: store.Labels{"site": "north"}}, 1)},
		{"search for a common word", hosts(store.HostQuery{Search: "work"}, 1)},
		{"search for a name", hosts(store.HostQuery{Search: "desk-000777"}, 1)},
		{"search for a MAC", hosts(store.HostQuery{Search: "52:54:00:00:03:09"}, 1)},
		{"search for a room", hosts(store.HostQuery{Search: "room 117", Limit: 20}, 1)},
		{"one host", func(ctx context.Context, st *store.Store) error { _, err := st.Host(ctx, "desk-000777"); return err }},
		{"totals", func(ctx context.Context, st *store.Store) error { _, err := st.Counts(ctx); return err }},
		{"audit", func(ctx context.Context, st *store.Store) error {
			_, _, err := st.Events(ctx, store.EventQuery{Type: "approved"})
			return err
		}},
		{"a host's history", func(ctx context.Context, st *store.Store) error {
			_, _, err := st.Events(ctx, store.EventQuery{HostID: storetest.Record(7).ID, Type: "approved", Actor: "admin"})
			return err
		}},
		{"rollouts", func(ctx context.Context, st *store.Store) error { _, _, err := st.Rollouts(ctx, 0, 0); return err }},
		{"a rollout's hosts", func(ctx context.Context, st *store.Store) error {
			_, _, err := st.Members(ctx, 1, "waiting", "", 0)
			return err
		}},
		{"a rollout's failures", func(ctx context.Context, st *store.Store) error {
			_, _, err := st.Members(ctx, 1, "failed", "", 0)
			return err
		}},
	} {
		const rounds = 41
		var times [2][]time.Duration
		for i := range 2 * rounds {
			began := time.Now()
			storetest.Must(t, c.run(t.Context(), stores[i%2]))
			times[i%2] = append(times[i%2], time.Since(began))
		}
		small, large := slices.Sorted(slices.Values(times[0]))[rounds/2], slices.Sorted(slices.Values(times[1]))[rounds/2]
		fmt.Printf("%-28s %5.2fx  %9s at 100,000 against %9s at 1,000; at most 2x: %s\n", c.name, float64(large)/float64(small),
			large.Round(time.Microsecond), small.Round(time.Microsecond), map[bool]string{true: "met", false: "MISSED"}[large <= 2*small])
	}
}
