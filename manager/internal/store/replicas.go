package store

import (
	"context"
	"time"
)

// ReplicaTimeout is how long a replica may miss its heartbeat before it counts as dead.
const ReplicaTimeout = 20 * time.Second

// NoMap is the map version of a replica that writes no image map.
const NoMap = -1

// Heartbeat says that a replica lives and which image map it has written. It
// reports whether the replica leads: one live replica does.
func (s *Store) Heartbeat(ctx context.Context, replica string, mapVersion int64) (leads bool, err error) {
	err = s.write(ctx, func(t *txn) {
		t.exec(`INSERT INTO replicas VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET seen_at = $2, map_version = $3`, replica, t.now.UnixMilli(), mapVersion)
		leads = replica == first(t.column[string](`SELECT id FROM replicas WHERE seen_at > $1 ORDER BY id LIMIT 1`, t.liveSince()))
	})
	return leads && err == nil, err
}

func (t *txn) liveSince() int64 { return t.now.Add(-ReplicaTimeout).UnixMilli() }

func (t *txn) lives(replica string) bool {
	return len(t.column[int](`SELECT 1 FROM replicas WHERE id = $1 AND seen_at > $2`, replica, t.liveSince())) > 0
}

// Leave says that a replica has stopped. Its hosts stay online until it is reaped,
// so that a quick restart does not show as an outage.
func (s *Store) Leave(ctx context.Context, replica string) error {
	return s.write(ctx, func(t *txn) {
		t.exec(`UPDATE replicas SET seen_at = $2 WHERE id = $1`, replica, t.liveSince())
	})
}

// Reap marks the hosts of dead replicas as offline.
func (s *Store) Reap(ctx context.Context) error {
	t := s.read(ctx)
	for _, id := range t.column[string](`SELECT id FROM replicas WHERE seen_at < $1`, t.liveSince()-ReplicaTimeout.Milliseconds()/2) {
		t.ok(s.sweep(ctx, func(h *Host) { h.Replica = "" }, `replica = $1`, id))
		if t.err == nil {
			t.ok(s.write(ctx, func(t *txn) { t.exec(`DELETE FROM replicas WHERE id = $1 AND seen_at < $2`, id, t.liveSince()) }))
		}
	}
	return t.err
}

// MapEntry tells the boot server which image one machine gets.
type MapEntry struct{ MAC, Image string }

// MapVersion returns a number that grows whenever the image map changes.
func (s *Store) MapVersion(ctx context.Context) (int64, error) {
	t := s.read(ctx)
	n := t.count(mapSequence)
	return n, t.err
}

// ImageMap returns the image map, in the order of the MACs, none of them twice.
func (s *Store) ImageMap(ctx context.Context) ([]MapEntry, error) {
	var entries []MapEntry
	var e MapEntry
	t := s.read(ctx)
	t.each(`SELECT mac, min(want_image) FROM hosts WHERE mac <> '' AND want_image <> '' GROUP BY mac ORDER BY mac`, nil, []any{&e.MAC, &e.Image}, func() {
		entries = append(entries, e)
	})
	return entries, t.err
}

// mapWritten returns the newest map that every live map writer has written, or NoMap.
func (t *txn) mapWritten() int64 {
	return first(t.column[int64](`SELECT coalesce(min(map_version), -1) FROM replicas WHERE seen_at > $1 AND map_version >= 0`, t.liveSince()))
}

// Bookmark returns how far the reader with this name has got in the events.
func (s *Store) Bookmark(ctx context.Context, name string) (int64, error) {
	t := s.read(ctx)
	id := t.count(counter{"bookmark", name})
	return id, t.err
}

// SetBookmark moves a bookmark forward.
func (s *Store) SetBookmark(ctx context.Context, name string, id int64) error {
	return s.write(ctx, func(t *txn) {
		c := counter{"bookmark", name}
		t.added[c] = max(0, id-t.count(c))
	})
}
