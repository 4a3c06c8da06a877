package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"time"
)

// turnSize is how many hosts or invitations a long task handles in one turn at the
// database. A revocation waits for one turn, whatever the size of the fleet.
const turnSize = 1000

// A txn reads from the database or, inside [Store.write], reads and writes. Its
// first error sticks: later calls do nothing and return zero values, and the
// transaction is rolled back. The rules built on it need not check each step.
type txn struct {
	ctx context.Context
	now time.Time
	err error

	db       *sql.DB
	tx       *sql.Tx
	prepared map[string]*sql.Stmt
	added    map[counter]int64 // written at commit
	stored   map[counter]int64
	standing []*Rollout // see adopt
}

type counter struct{ kind, name string }

func (s *Store) read(ctx context.Context) *txn {
	return &txn{ctx: ctx, now: s.Now().UTC(), db: s.DB}
}

func (s *Store) write(ctx context.Context, change func(*txn)) error {
	return s.Tx(ctx, func(tx *sql.Tx) error {
		t := &txn{
			ctx: ctx, now: s.Now().UTC(), tx: tx,
			prepared: map[string]*sql.Stmt{}, added: map[counter]int64{}, stored: map[counter]int64{},
		}
		change(t)
		for c, n := range t.added {
			if n != 0 {
				t.exec(`INSERT INTO counters VALUES ($1, $2, $3) ON CONFLICT (kind, name) DO UPDATE SET n = counters.n + $3`, c.kind, c.name, n)
			}
			if n < 0 {
				t.exec(`DELETE FROM counters WHERE kind = $1 AND name = $2 AND n = 0`, c.kind, c.name)
			}
		}
		return t.err
	})
}

// ok records err, and reports whether all is still well.
func (t *txn) ok(err error) bool {
	if t.err == nil {
		t.err = err
	}
	return t.err == nil
}

func (t *txn) prepare(query string) *sql.Stmt {
	if t.err == nil && t.prepared[query] == nil {
		t.prepared[query], t.err = t.tx.PrepareContext(t.ctx, query)
	}
	return t.prepared[query]
}

func (t *txn) exec(query string, args ...any) {
	if stmt := t.prepare(query); t.err == nil {
		// The transaction already ends with its context, and watching it again for
		// each statement costs a goroutine.
		_, t.err = stmt.Exec(args...)
	}
}

// each calls row after scanning each row into dest. row must not query.
func (t *txn) each(query string, args, dest []any, row func()) {
	var rows *sql.Rows
	if t.tx == nil && t.err == nil {
		rows, t.err = t.db.QueryContext(t.ctx, query, args...)
	} else if stmt := t.prepare(query); t.err == nil {
		rows, t.err = stmt.Query(args...)
	}
	if t.err != nil {
		return
	}
	defer rows.Close()
	for rows.Next() && t.ok(rows.Scan(dest...)) {
		row()
	}
	t.ok(rows.Err())
}

// column returns the only column of a query.
func (t *txn) column[T any](query string, args ...any) []T {
	var value T
	values := []T{}
	t.each(query, args, []any{&value}, func() { values = append(values, value) })
	return values
}

// docs decodes the only column of a query, which holds JSON.
func (t *txn) docs[T any](query string, args ...any) []*T {
	var raw sql.RawBytes
	values := []*T{}
	t.each(query, args, []any{&raw}, func() { values = append(values, t.decode[T](raw)) })
	return values
}

func (t *txn) decode[T any](raw []byte) *T {
	value := new(T)
	t.ok(json.Unmarshal(raw, value))
	return value
}

func (t *txn) encode(value any) string {
	raw, err := json.Marshal(value)
	t.ok(err)
	return string(raw)
}

func first[T any](values []T) (value T) {
	if len(values) > 0 {
		value = values[0]
	}
	return value
}

// need fails the transaction with ErrNotFound unless found.
func (t *txn) need(found bool, what string, name any) bool {
	if !found {
		t.ok(fmt.Errorf("%s %q: %w", what, fmt.Sprint(name), ErrNotFound))
	}
	return t.err == nil
}

func (t *txn) count(c counter) int64 {
	n, known := t.stored[c]
	if !known {
		n = first(t.column[int64](`SELECT n FROM counters WHERE kind = $1 AND name = $2`, c.kind, c.name))
		if t.tx != nil {
			t.stored[c] = n
		}
	}
	return n + t.added[c]
}

func (t *txn) set(c counter, n int64) { t.added[c] += n - t.count(c) }

// next returns the next number of a sequence, from 1.
func (t *txn) next(sequence counter) int64 {
	t.added[sequence]++
	return t.count(sequence)
}

// tally returns the committed counters of one kind.
func (t *txn) tally(kind string) map[string]int {
	var name string
	var n int
	counts := map[string]int{}
	t.each(`SELECT name, n FROM counters WHERE kind = $1`, []any{kind}, []any{&name, &n}, func() { counts[name] = n })
	return counts
}

var (
	eventSequence    = counter{"sequence", "event"}
	rolloutSequence  = counter{"sequence", "rollout"}
	revisionSequence = counter{"sequence", "revision"}
	mapSequence      = counter{"sequence", "map"}
	openAlerts       = counter{"total", "alerts"}
)

// pageSize bounds what a caller asks for; 0 means 50.
func pageSize(limit int) int {
	if limit <= 0 {
		return 50
	}
	return min(limit, 1000)
}
