// Package feed keeps the store in step with the broker's event feed. Call [Next]
// again whenever it returns; any number of replicas may do so at once.
package feed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"time"

	"fleetidentity/internal/adminclient"
	"fleetidentity/manager/internal/store"
)

// batchSize keeps each turn at the database short.
const batchSize = 500

// Next applies all that the store lacks, then waits up to patience for the broker to have more.
func Next(ctx context.Context, st *store.Store, broker *adminclient.Client, patience time.Duration) error {
	at, err := st.Cursor(ctx)
	if err != nil {
		return err
	}
	_, err = broker.CatchUp(ctx, adminclient.Cursor(at), func(records []adminclient.Record) error {
		for batch := range slices.Chunk(records, batchSize) {
			lines := make([][]byte, len(batch))
			for i, record := range batch {
				lines[i] = record.Line
			}
			if err := st.ApplyFeed(ctx, at, lines); err != nil {
				return err
			}
			at = store.Cursor(batch[len(batch)-1].Cursor)
		}
		return nil
	})
	if err == nil {
		_, err = broker.Feed(ctx, at.Seq, patience)
	} else if errors.Is(err, adminclient.ErrFork) {
		err = rewind(ctx, st, broker, at)
	}
	if errors.Is(err, store.ErrCursorMoved) {
		return nil
	}
	return err
}

// rewind takes the store back to the last event that the broker still has.
//
// While the broker's journal is only shorter, our copy is what can refill it, and
// is kept. The two part when an admin resumes the broker without a replay.
func rewind(ctx context.Context, st *store.Store, broker *adminclient.Client, at store.Cursor) error {
	health, err := broker.Health(ctx)
	if err != nil {
		return err
	}
	common := uint64(sort.Search(int(min(at.Seq, health.Seq)), func(after int) bool {
		ours, ourErr := st.FeedLines(ctx, uint64(after), 1)
		theirs, theirErr := broker.Feed(ctx, uint64(after), 0)
		err = errors.Join(err, ourErr, theirErr)
		return err != nil || len(ours) == 0 || !bytes.HasPrefix(theirs, ours[0])
	}))
	switch {
	case err != nil:
		return err
	case common == at.Seq:
		return fmt.Errorf("the broker's feed is damaged after event %d, or was refilled just now", common)
	case common == health.Seq:
		return fmt.Errorf("the broker has lost its events %d to %d: give the output of `fleet-manager feed` to `fleetctl resume --replay`", common+1, at.Seq)
	}
	return st.Rewind(ctx, at, common)
}
