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
	// Bookmark is the file that holds the last ID written. Each replica has its own.
	Bookmark string
}

// Sync appends the events that are new.
func (a AuditLog) Sync(ctx context.Context, st *store.Store) error {
	var last int64
	if saved, err := os.ReadFile(a.Bookmark); err == nil {
		_ = json.Unmarshal(saved, &last) // a damaged bookmark costs only repeats
	} else if !errors.Is(err, fs.ErrNotExist) {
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
		last = events[len(events)-1].ID
		saved, _ := json.Marshal(last)
		if err := atomicfile.Write(a.Bookmark, saved, 0o600); err != nil {
			return err
		}
	}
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
