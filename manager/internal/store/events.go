package store

import (
	"context"
	"fmt"
	"math"
	"time"

	"fleetidentity/internal/protocol"
)

// The manager's own types of event. The broker's are protocol.Event...
const (
	EventLabelled         = "labelled"
	EventBooted           = "booted"
	EventAlertRaised      = "alert-raised"
	EventAlertResolved    = "alert-resolved"
	EventRolloutStarted   = "rollout-started"
	EventRolloutWave      = "rollout-wave"
	EventRolloutHalted    = "rollout-halted"
	EventRolloutResumed   = "rollout-resumed"
	EventRolloutCancelled = "rollout-cancelled"
	EventRolloutDone      = "rollout-done"
	EventRebootAsked      = "reboot-asked"
	EventFeedRewound      = "feed-rewound"

	EventSignedIn       = "signed-in"
	EventPasskeyAdded   = "passkey-added"
	EventPasskeyRemoved = "passkey-removed"
	EventLinkMade       = "console-link-made"
	EventAdminRemoved   = "console-admin-removed"
)

// Event is one entry of the audit trail, and one line of the audit log.
type Event struct {
	Version   int       `json:"v"`
	ID        int64     `json:"id"` // from 1, without gaps
	Time      time.Time `json:"time"`
	Source    string    `json:"source"` // "broker" or "manager"
	Type      string    `json:"type"`
	Actor     string    `json:"actor,omitempty"`
	Via       string    `json:"via,omitempty"`
	HostID    string    `json:"host_id,omitempty"`
	HostName  string    `json:"host_name,omitempty"`
	Detail    string    `json:"detail,omitempty"`
	Alert     string    `json:"alert,omitempty"` // the kind that was raised or resolved
	Rollout   int64     `json:"rollout,omitempty"`
	BrokerSeq uint64    `json:"broker_seq,omitempty"`
}

// Audit records an event. Type is needed; ID, Time and Source are filled in.
func (s *Store) Audit(ctx context.Context, e Event) error {
	return s.write(ctx, func(t *txn) { t.audit(e) })
}

func (t *txn) audit(e Event) int64 {
	e.Version, e.ID, e.Source = 1, t.next(eventSequence), "broker"
	if e.BrokerSeq == 0 {
		e.Time, e.Source = t.now, "manager"
	}
	e.Actor, e.Detail = protocol.Clean(e.Actor), protocol.Clean(e.Detail)
	t.exec(`INSERT INTO events VALUES ($1, $2, $3, $4, $5)`, e.ID, e.Type, e.Actor, e.HostID, t.encode(e))
	return e.ID
}

// EventQuery selects events. With HostID it gives a host's history.
type EventQuery struct {
	HostID, Type, Actor string
	Before              int64 // the last ID of the page before
	Limit               int   // 50 if 0
}

// Events returns a page of events, newest first, and the Before of the next page or 0.
func (s *Store) Events(ctx context.Context, q EventQuery) (events []*Event, next int64, err error) {
	query, args := `SELECT doc FROM events WHERE id < $1`, []any{before(q.Before)}
	for _, filter := range [][2]string{{"host_id", q.HostID}, {"actor", q.Actor}, {"type", q.Type}} {
		if filter[1] != "" {
			args = append(args, protocol.Clean(filter[1]))
			query += fmt.Sprintf(` AND %s = $%d`, filter[0], len(args))
		}
	}
	t := s.read(ctx)
	events, next = t.newestFirst(q.Limit, func(e *Event) int64 { return e.ID }, query, args...)
	return events, next, t.err
}

// EventsAfter returns some of the events after an ID, oldest first.
func (s *Store) EventsAfter(ctx context.Context, id int64) ([]*Event, error) {
	t := s.read(ctx)
	events := t.docs[Event](`SELECT doc FROM events WHERE id > $1 ORDER BY id LIMIT 1000`, id)
	return events, t.err
}

func before(id int64) int64 {
	if id <= 0 {
		return math.MaxInt64
	}
	return id
}

func (t *txn) newestFirst[T any](limit int, id func(*T) int64, query string, args ...any) (page []*T, next int64) {
	limit = pageSize(limit)
	page = t.docs[T](fmt.Sprintf(`%s ORDER BY id DESC LIMIT %d`, query, limit+1), args...)
	if len(page) > limit {
		return page[:limit], id(page[limit-1])
	}
	return page, 0
}
