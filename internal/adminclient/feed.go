package adminclient

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"time"

	jsonv2 "encoding/json/v2"

	"fleetidentity/internal/protocol"
)

// ErrFork reports that the broker's journal no longer holds the record at a
// cursor: it was restored from an older copy, or rewritten.
var ErrFork = errors.New("the broker's journal does not continue this copy of the feed")

// A Cursor names the last record that a reader has. The zero value is the start.
type Cursor struct {
	Seq  uint64 `json:"seq"`
	Hash string `json:"hash"`
}

// A Record is one verified line of the feed.
type Record struct {
	Event  protocol.Event // empty until [Record.Decode]; CatchUp and Follow call that
	Line   []byte         // as in the journal, with its newline
	Cursor Cursor         // store it with whatever the event changes
}

// Next checks that a line follows the cursor. It leaves the event undecoded,
// because that takes most of the time and a copy has no use for it.
func (at Cursor) Next(line []byte) (Record, error) {
	event, hash, err := protocol.OpenLine(at.Hash, line)
	r := Record{Line: line, Cursor: Cursor{Seq: at.Seq + 1, Hash: hash}}
	switch {
	case err != nil:
		return Record{}, fmt.Errorf("record %d: %w", r.Cursor.Seq, err)
	case bytes.HasPrefix(event, fmt.Appendf(nil, `{"v":%d,"seq":%d,`, protocol.JournalVersion, r.Cursor.Seq)):
		return r, nil
	}
	return r, r.Decode()
}

// Decode fills r.Event.
func (r *Record) Decode() error {
	event, _, err := protocol.SplitLine(r.Line)
	if err == nil {
		err = jsonv2.Unmarshal(event, &r.Event)
	}
	switch {
	case err != nil:
	case r.Event.Version != protocol.JournalVersion:
		err = fmt.Errorf("it has format %d and this program reads format %d", r.Event.Version, protocol.JournalVersion)
	case r.Event.Seq != r.Cursor.Seq:
		err = protocol.ErrBrokenChain
	default:
		return nil
	}
	return fmt.Errorf("record %d: %w", r.Cursor.Seq, err)
}

// Feed returns the next lines after seq, unverified, waiting up to wait for the first.
func (c *Client) Feed(ctx context.Context, seq uint64, wait time.Duration) ([]byte, error) {
	return c.send(ctx, request{route: protocol.AdminFeed, query: url.Values{
		"after": {strconv.FormatUint(seq, 10)}, "wait": {strconv.Itoa(int(wait.Seconds()))},
	}})
}

// CatchUp hands apply every record after from, in verified batches that are
// never empty, and returns the cursor of the last batch that apply accepted.
func (c *Client) CatchUp(ctx context.Context, from Cursor, apply func([]Record) error) (Cursor, error) {
	return c.Lines(ctx, from, false, decoded(apply))
}

// Follow is [Client.CatchUp], and then waits for more. It returns only with an
// error; unless that is [ErrFork], pause and call it again with the cursor.
func (c *Client) Follow(ctx context.Context, from Cursor, apply func([]Record) error) (Cursor, error) {
	return c.Lines(ctx, from, true, decoded(apply))
}

func decoded(apply func([]Record) error) func([]Record) error {
	return func(batch []Record) error {
		for i := range batch {
			if err := batch[i].Decode(); err != nil {
				return err
			}
		}
		return apply(batch)
	}
}

// Lines is [Client.CatchUp] or [Client.Follow], with the events left undecoded.
func (c *Client) Lines(ctx context.Context, at Cursor, follow bool, apply func([]Record) error) (Cursor, error) {
	var wait time.Duration
	if follow {
		wait = 30 * time.Second
	}
	// A fork of equal length sends no new line to fail on, so start one record early.
	overlap := at.Seq > 0
	for {
		after, patience := at.Seq, wait
		if overlap {
			after, patience = at.Seq-1, 0
		}
		lines, err := c.Feed(ctx, after, patience)
		if protocol.CodeOf(err) == protocol.CodeConflict || err == nil && overlap && len(lines) == 0 {
			return at, fmt.Errorf("%w: it ends before record %d", ErrFork, at.Seq)
		}
		if err != nil || len(lines) == 0 && wait == 0 {
			return at, err
		}
		batch := make([]Record, 0, bytes.Count(lines, []byte("\n")))
		end := at
		for line := range bytes.Lines(lines) {
			if overlap {
				if _, hash, _ := protocol.SplitLine(line); hash != at.Hash {
					return at, fmt.Errorf("%w: its record %d differs", ErrFork, at.Seq)
				}
				overlap = false
				continue
			}
			record, err := end.Next(line)
			if errors.Is(err, protocol.ErrBrokenChain) && end.Seq > 0 {
				err = fmt.Errorf("%w: %w", ErrFork, err)
			}
			if err != nil {
				return at, err
			}
			batch, end = append(batch, record), record.Cursor
		}
		if len(batch) > 0 {
			if err := apply(batch); err != nil {
				return at, err
			}
		}
		at = end
	}
}
