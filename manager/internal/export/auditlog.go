// Package export carries the audit trail out of the store: every event to a file
// of JSON lines, and alerts to a webhook. Both deliver in order and at least once;
// an event's ID tells repeats apart.
package export

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"

	"fleetidentity/internal/atomicfile"
	"fleetidentity/manager/internal/store"
)

// AuditLog appends to Path, which may be rotated by renaming it at any time.
type AuditLog struct {
	Path string
	// Bookmark is the file that holds the last event written. Each replica has its own.
	Bookmark string
}

// Sync appends the events that are new.
func (a AuditLog) Sync(ctx context.Context, st *store.Store) error {
	last, err := a.resume(ctx, st)
	if err != nil {
		return err
	}
	for {
		events, err := st.EventsAfter(ctx, last)
		if err != nil || len(events) == 0 {
			return err
		}
		if err := a.append(events); err != nil {
			return err
		}
		newest := events[len(events)-1]
		saved, _ := json.Marshal(newest)
		if err := atomicfile.Write(a.Bookmark, saved, 0o600); err != nil {
			return err
		}
		last = newest.ID
	}
}

// resume returns the ID of the last event written, or 0 if the store does not have
// that event: a restored database gives the same IDs to other events.
func (a AuditLog) resume(ctx context.Context, st *store.Store) (int64, error) {
	saved, err := os.ReadFile(a.Bookmark)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	var last store.Event
	_ = json.Unmarshal(saved, &last) // a damaged bookmark costs only repeats
	found, _, err := st.Events(ctx, store.EventQuery{Before: last.ID + 1, Limit: 1})
	if err != nil || len(found) == 0 || found[0].ID != last.ID || !found[0].Time.Equal(last.Time) {
		return 0, err
	}
	return last.ID, nil
}

func (a AuditLog) append(events []*store.Event) error {
	f, err := os.OpenFile(a.Path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o640)
	if err != nil {
		return err
	}
	defer f.Close()
	var lines bytes.Buffer
	// A line that a crash or a full disk cut short must not swallow the next.
	if info, err := f.Stat(); err == nil && info.Size() > 0 {
		end := []byte{'\n'}
		if _, err := f.ReadAt(end, info.Size()-1); err == nil && end[0] != '\n' {
			lines.WriteByte('\n')
		}
	}
	for _, e := range events {
		if err := json.NewEncoder(&lines).Encode(e); err != nil {
			return err
		}
	}
	if _, err := f.Write(lines.Bytes()); err != nil {
		return err
	}
	return f.Sync()
}
