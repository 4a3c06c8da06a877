package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"fleetidentity/internal/protocol"
)

// ErrCursorMoved reports that another replica got there first. Nothing was changed.
var ErrCursorMoved = errors.New("the feed's cursor has moved")

// Cursor is the place reached in the broker's feed. The store keeps every line
// before it, so it is also a copy from which a restored broker can be refilled.
type Cursor struct {
	Seq  uint64
	Hash string
}

// Cursor returns the last line that was applied.
func (s *Store) Cursor(ctx context.Context) (Cursor, error) {
	t := s.read(ctx)
	c := t.cursor()
	return c, t.err
}

func (t *txn) cursor() (c Cursor) {
	var line []byte
	t.each(`SELECT seq, line FROM feed ORDER BY seq DESC LIMIT 1`, nil, []any{&c.Seq, &line}, func() {
		_, c.Hash, t.err = protocol.SplitLine(line)
	})
	return c
}

// sealed is a line that was checked when it was stored.
type sealed struct{ Event protocol.Event }

// AwaitFeed returns once the event seq has been applied. After an act, pass it the
// Seq of the broker's health, and a context that ends soon.
func (s *Store) AwaitFeed(ctx context.Context, seq uint64) error {
	for {
		t := s.read(ctx)
		applied, backlog := t.cursor().Seq >= seq, uint64(t.count(backlogLine))
		if t.err != nil || applied && (backlog == 0 || backlog > seq) {
			return t.err
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// FeedLines returns up to limit lines of the feed after seq.
func (s *Store) FeedLines(ctx context.Context, after uint64, limit int) ([][]byte, error) {
	t := s.read(ctx)
	lines := t.column[[]byte](`SELECT line FROM feed WHERE seq > $1 ORDER BY seq LIMIT $2`, after, limit)
	return lines, t.err
}

// ApplyFeed applies the lines that follow from, and moves the cursor in the same
// transaction. It fails with [protocol.ErrBrokenChain] if the lines continue another history.
func (s *Store) ApplyFeed(ctx context.Context, from Cursor, lines [][]byte) error {
	// A line can hold many megabytes, so it is read before the turn.
	events, hash := make([]protocol.Event, len(lines)), from.Hash
	for i, line := range lines {
		raw, next, err := protocol.OpenLine(hash, line)
		if err == nil {
			hash, err = next, json.Unmarshal(raw, &events[i])
		}
		if err != nil {
			return err
		}
	}
	return s.write(ctx, func(t *txn) {
		if t.cursor() != from {
			t.ok(ErrCursorMoved)
			return
		}
		for i, e := range events {
			if e.Host != nil {
				e.HostID = e.Host.ID
			}
			t.exec(`INSERT INTO feed VALUES ($1, $2, $3)`, e.Seq, e.HostID, lines[i])
			t.apply(&e)
		}
	})
}

func (t *txn) apply(e *protocol.Event) {
	event := Event{BrokerSeq: e.Seq, Time: e.Time, Type: e.Type, Actor: e.Actor, Via: e.Via, HostID: e.HostID, Detail: describe(e)}
	h := t.host(e.HostID)
	if h == nil {
		h = &Host{}
	}
	record := fold(h.Host, e)
	event.HostName = record.Name
	t.audit(event)
	t.takeInvitations(e)
	if e.Host == nil && (e.Renewal == nil || h.ID == "") {
		return
	}
	t.change(h, func() {
		if e.Host == nil {
			record.Labels = h.BrokerLabels
		}
		h.setRecord(record)
		// Only a human's approval of a new key lifts the bar.
		if e.Type == protocol.EventReenrolled || e.Type == protocol.EventReplaced {
			h.Barred = false
		}
	})
}

func fold(record protocol.Host, e *protocol.Event) protocol.Host {
	switch {
	case e.Host != nil:
		return *e.Host
	case e.Renewal != nil:
		return record.Renewed(*e.Renewal)
	}
	return record
}

// setRecord takes the broker's record, and keeps what is the manager's own.
func (h *Host) setRecord(record protocol.Host) {
	labels := Labels{}
	maps.Copy(labels, h.Labels)
	for key, value := range record.Labels {
		if h.BrokerLabels[key] != value {
			labels[protocol.Clean(key)] = protocol.Clean(value)
		}
	}
	h.BrokerLabels = record.Labels
	record.Labels, record.LastSeen, record.DER, record.Earlier = labels, h.LastSeen, nil, nil
	h.Host = record
	h.Barred = h.Barred || h.State == protocol.StateRevoked || h.State == protocol.StateRetired
	switch {
	case h.Reenrol != nil:
		h.Want.CheckIn = h.Reenrol.ID
	case h.Rotation != nil && h.Rotation.State == protocol.RotationRequested:
		h.Want.CheckIn = h.Rotation.ID
	default:
		h.Want.CheckIn = ""
	}
}

func describe(e *protocol.Event) string {
	var parts []string
	if e.Reason != "" {
		parts = append(parts, e.Reason)
	}
	switch {
	case e.Renewal != nil:
		parts = append(parts, "serial "+e.Renewal.Serial)
	case e.Host != nil && e.Host.ApprovedAt.Equal(e.Time):
		parts = append(parts, e.Host.Fingerprint)
	case e.Host == nil && len(e.Invitations) > 0:
		parts = append(parts, fmt.Sprint("invitations: ", len(e.Invitations)))
	case len(e.Denied) > 0:
		parts = append(parts, fmt.Sprint("requests: ", len(e.Denied)))
	}
	for _, admin := range e.Admins {
		parts = append(parts, admin.Name+" ("+admin.Role+")")
	}
	return strings.Join(parts, "; ")
}

// Rewind forgets the feed after seq, where a restored broker's history parted from
// ours. Hosts return to their record at seq, or become unknown; labels, the audit trail and bars stay.
func (s *Store) Rewind(ctx context.Context, from Cursor, seq uint64) error {
	return s.write(ctx, func(t *txn) {
		if t.cursor() != from {
			t.ok(ErrCursorMoved)
			return
		}
		touched := t.column[string](`SELECT DISTINCT host_id FROM feed WHERE seq > $1`, seq)
		t.exec(`DELETE FROM feed WHERE seq > $1`, seq)
		t.audit(Event{Type: EventFeedRewound, Detail: fmt.Sprintf("the broker was restored, and has lost its events %d to %d", seq+1, from.Seq)})
		t.forgetInvitations()
		for _, id := range touched {
			h := t.host(id)
			if h == nil {
				continue
			}
			record := h.Host
			record.State, record.Labels = protocol.StateUnknown, h.BrokerLabels
			for _, line := range t.column[[]byte](`SELECT line FROM feed WHERE host_id = $1 ORDER BY seq`, id) {
				record = fold(record, &t.decode[sealed](line).Event)
			}
			t.change(h, func() { h.setRecord(record) })
		}
	})
}
