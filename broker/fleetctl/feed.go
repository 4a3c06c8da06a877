package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"fleetidentity/broker/fleetctl/internal/display"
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
		return a.result(file.Cursor, "Added %s to %s, which ends at record %d.", display.Plural(file.Cursor.Seq-from.Seq, "record"), path, file.Cursor.Seq)
	})
	return cmd
}

func (a *app) readFeed(ctx context.Context, at adminclient.Cursor, follow bool, apply func([]adminclient.Record) error) (err error) {
	for said := ""; ; time.Sleep(time.Second) {
		before := at
		if at, err = a.broker.Lines(ctx, at, follow, apply); !follow || !errors.Is(err, adminclient.ErrUnreachable) {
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
