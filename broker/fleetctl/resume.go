package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"fleetidentity/broker/fleetctl/internal/display"
	"fleetidentity/broker/fleetctl/internal/feedfile"
	"fleetidentity/internal/adminclient"
	"fleetidentity/internal/protocol"
)

// replayBatch bounds, in bytes, the lines of one request.
const replayBatch = 4 << 20

func (a *app) resumeCommand() *cobra.Command {
	var path, reason string
	var acceptGap bool
	cmd := &cobra.Command{
		Use:   "resume --replay FILE | --accept-gap",
		Short: "Let a held broker sign again",
		Long: `Let a held broker sign again.

A restored broker signs nothing, because a host that was revoked after the backup
would be trusted again. Replay a copy that 'fleetctl feed' kept, or accept the gap
and revoke such hosts again yourself. Either goes in the audit log.`,
	}
	cmd.Flags().StringVar(&path, "replay", "", "first bring back the newer records in this `file`")
	cmd.Flags().BoolVar(&acceptGap, "accept-gap", false, "go on without whatever records were lost")
	reasonFlag(cmd, &reason)
	cmd.RunE = a.online(func(ctx context.Context, _ []string) (err error) {
		// With neither flag the broker is only asked: it would take a replay
		// that was interrupted for a whole one.
		hold := a.broker.CheckHold(ctx)
		if hold == nil {
			return a.result(protocol.Count{}, "The broker was not held.")
		}
		if protocol.CodeOf(hold) != protocol.CodeHeld || path == "" && !acceptGap {
			return hold
		}
		replayed := 0
		if path != "" {
			replayed, err = a.replay(ctx, path)
		}
		if err == nil && acceptGap && replayed == 0 {
			err = a.confirm("Hosts that were revoked in the lost records will be trusted again. Accept that?")
		}
		if err != nil {
			return err
		}
		_, err = a.broker.Resume(ctx, acceptGap, reason)
		if protocol.CodeOf(err) == protocol.CodeHeld && path != "" && replayed == 0 {
			return fmt.Errorf("%s holds nothing newer than the broker's journal; if no newer copy exists, use --accept-gap", path)
		}
		if err != nil {
			return err
		}
		return a.result(protocol.Count{Count: replayed}, "Replayed %s. The broker signs again.", display.Plural(replayed, "record"))
	})
	return cmd
}

func (a *app) replay(ctx context.Context, path string) (replayed int, err error) {
	// A pipe would be empty at the second reading, and so pass for a copy with nothing new.
	if stat, err := os.Stat(path); err != nil || !stat.Mode().IsRegular() {
		return 0, cmp.Or(err, fmt.Errorf("%s is not a plain file; the copy is read twice, so save it first", path))
	}
	health, err := a.broker.Health(ctx)
	if err != nil {
		return 0, err
	}
	have, err := a.cursorAt(ctx, health.Seq)
	if err != nil {
		return 0, err
	}
	end, newest, err := checkCopy(path, have)
	if err != nil || end.Seq <= have.Seq {
		return 0, err
	}
	a.note("The copy ends at %s. Anything later is lost: revoke again whatever was revoked since.", display.Stamp(newest))
	if err := a.confirm("Replay it and resume?"); err != nil {
		return 0, err
	}
	var batch []byte
	_, err = feedfile.Scan(path, adminclient.Cursor{}, func(r adminclient.Record) error {
		if r.Cursor.Seq <= have.Seq || r.Cursor.Seq > end.Seq {
			return nil
		}
		if batch = append(batch, r.Line...); len(batch) < replayBatch && r.Cursor != end {
			return nil
		}
		n, err := a.broker.Replay(ctx, batch)
		replayed, batch = replayed+n, nil
		return err
	})
	if err == nil && have.Seq+uint64(replayed) != end.Seq {
		err = fmt.Errorf("%s changed while it was replayed; run this again", path)
	}
	return replayed, err
}

// checkCopy reads a whole copy before any of it is replayed, because half a replay
// would count as one. It returns the cursor and the time of its last record.
func checkCopy(path string, have adminclient.Cursor) (end adminclient.Cursor, newest time.Time, err error) {
	var last adminclient.Record
	end, err = feedfile.Scan(path, adminclient.Cursor{}, func(r adminclient.Record) error {
		if last = r; r.Cursor.Seq == have.Seq && r.Cursor != have {
			return fmt.Errorf("%w: record %d of %s differs", adminclient.ErrFork, have.Seq, path)
		}
		return nil
	})
	if err == nil && end.Seq > 0 {
		err = last.Decode()
	}
	return end, last.Event.Time, err
}
