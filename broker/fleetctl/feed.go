package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"fleetidentity/broker/fleetctl/internal/feedfile"
	"fleetidentity/internal/adminclient"
	"fleetidentity/internal/protocol"
)

func (a *app) feedCommand() *cobra.Command {
	var path string
	var follow bool
	var after uint64
	cmd := &cobra.Command{
		Use:   "feed [--out FILE]",
		Short: "Keep a copy of the journal on another machine",
		Long: `Print the broker's journal, or append what is new to a copy of it.

Keep a copy on another machine: after a restore, 'fleetctl resume --replay' brings
back from it everything since the backup. Every record is checked against the
hash chain, and a broker whose history differs from the copy is refused.`,
		Example: "  fleetctl feed --out /var/backups/fleet-feed.jsonl --follow",
	}
	cmd.Flags().StringVar(&path, "out", "", "append to the copy in this `file`")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "wait for new records, across restarts of the broker")
	cmd.Flags().Uint64Var(&after, "after", 0, "print only the records after this `number`")
	cmd.RunE = a.online(func(ctx context.Context, _ []string) error {
		if err := a.excludes("out", "after"); err != nil {
			return err
		}
		if path == "" {
			from, err := a.cursorAt(ctx, after)
			if err != nil {
				return err
			}
			return a.readFeed(ctx, from, follow, func(records []adminclient.Record) error {
				for i := range records {
					_, _ = a.out.Write(records[i].Line) // Flush reports it
				}
				return a.out.Flush()
			})
		}
		file, err := feedfile.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		from := file.Cursor
		err = a.readFeed(ctx, from, follow, file.Append)
		if errors.Is(err, adminclient.ErrFork) {
			return fmt.Errorf("%w\nIf the broker was restored, run 'fleetctl resume --replay %s'. If it has gone on without those records, keep this file and start a new one", err, path)
		}
		if err != nil {
			return err
		}
		return a.result(file.Cursor, "Added %s to %s, which ends at record %d.", plural(file.Cursor.Seq-from.Seq, "record"), path, file.Cursor.Seq)
	})
	return cmd
}

func (a *app) readFeed(ctx context.Context, at adminclient.Cursor, follow bool, apply func([]adminclient.Record) error) (err error) {
	if !follow {
		_, err = a.broker.CatchUp(ctx, at, apply)
		return err
	}
	for said := ""; ; time.Sleep(time.Second) {
		before := at
		if at, err = a.broker.Follow(ctx, at, apply); !errors.Is(err, adminclient.ErrUnreachable) {
			return err
		}
		if at != before || err.Error() != said {
			said = err.Error()
			a.note("%s; trying again", said)
		}
	}
}

// cursorAt takes the broker's word for the hash of record seq.
func (a *app) cursorAt(ctx context.Context, seq uint64) (at adminclient.Cursor, err error) {
	if seq == 0 {
		return at, nil
	}
	lines, err := a.broker.Feed(ctx, seq-1, 0)
	if err != nil && protocol.CodeOf(err) != protocol.CodeConflict {
		return at, err
	}
	for line := range bytes.Lines(lines) {
		if _, hash, err := protocol.SplitLine(line); err == nil {
			return adminclient.Cursor{Seq: seq, Hash: hash}, nil
		}
	}
	return at, fmt.Errorf("the journal ends before record %d", seq)
}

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
		held, err := a.broker.Resume(ctx, acceptGap, reason)
		switch {
		case protocol.CodeOf(err) == protocol.CodeHeld && path != "" && replayed == 0:
			return fmt.Errorf("%s holds nothing newer than the broker's journal; if no newer copy exists, use --accept-gap", path)
		case err != nil:
			return err
		case !held:
			return a.result(protocol.Count{}, "The broker was not held.")
		}
		return a.result(protocol.Count{Count: replayed}, "Replayed %s. The broker signs again.", plural(replayed, "record"))
	})
	return cmd
}

func (a *app) replay(ctx context.Context, path string) (replayed int, err error) {
	health, err := a.broker.Health(ctx)
	if err != nil {
		return 0, err
	}
	have, err := a.cursorAt(ctx, health.Seq)
	if err != nil {
		return 0, err
	}
	// The whole copy is checked first: half a replay would count as a replay.
	var newest time.Time
	end, err := feedfile.Scan(path, adminclient.Cursor{}, func(r adminclient.Record) error {
		if newest = r.Event.Time; r.Cursor.Seq == have.Seq && r.Cursor != have {
			return fmt.Errorf("%w: record %d of %s differs", adminclient.ErrFork, have.Seq, path)
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	if end.Seq <= have.Seq {
		return 0, nil
	}
	if err := a.confirm("The copy ends at %s, and anything later stays lost. Replay it and resume?", stamp(newest)); err != nil {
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
	return replayed, err
}
