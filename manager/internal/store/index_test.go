package store_test

import (
	"slices"
	"testing"

	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store"
	"fleetidentity/manager/internal/store/storetest"
)

// The matches lie on both sides of the entry at which the first page gives up.
func TestAPageThatGivesUpLosesNothing(t *testing.T) {
	t.Parallel()
	f := &fleet{T: t, st: storetest.Open(t)}
	var want []string
	events := make([]protocol.Event, 1400)
	for i := range events {
		host := storetest.Record(i)
		if both := i%2 == 1 && (i >= 1217 && i <= 1223 || i == 1399); both || i%2 == 0 {
			if host.Labels["team"] = "cad"; both {
				want = append(want, host.Name)
			}
		}
		events[i] = protocol.Event{Type: protocol.EventApproved, Host: &host}
	}
	storetest.Feed(t, f.st, events...)
	for limit := 1; limit <= 16; limit++ {
		q := store.HostQuery{Labels: store.Labels{"site": "south", "team": "cad"}, Limit: limit, Glance: true}
		page, err := f.st.Hosts(t.Context(), q)
		f.must(err)
		if limit == 1 && (len(page.Hosts) > 0 || page.Next == "") {
			t.Errorf("the first page read as far as a match: %+v", page)
		}
		if got := f.names(q); !slices.Equal(got, want) {
			t.Errorf("pages of %d list %v, want %v", limit, got, want)
		}
		q.Glance = false
		page, err = f.st.Hosts(t.Context(), q)
		f.must(err)
		f.equal("a whole page, and whether it has a next", []any{len(page.Hosts), page.Next != ""}, []any{min(limit, len(want)), limit < len(want)})
	}
}
