package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"fleetidentity/broker/fleetctl/internal/backup"
	"fleetidentity/broker/fleetctl/internal/display"
	"fleetidentity/broker/internal/owner"
	"fleetidentity/internal/atomicfile"
)

func (a *app) backupCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   "backup FILE --dir D",
		Short: "Write the broker's folder to one file, while it runs",
		Long: `Write the broker's folder to one file, while it runs.

The file holds the CA's key and has mode 0600. FILE is replaced only if it is a
backup of the same broker, and only by a complete one whose journal verifies.`,
		Args: arguments(1, 1),
	}
	dirFlag(cmd, &dir)
	cmd.RunE = a.local(func(ctx context.Context, args []string) error {
		ctx, stop := interruptible(ctx)
		defer stop()
		if within(dir, filepath.Dir(args[0])) {
			return usagef("%s is inside the broker's folder; put the backup elsewhere", args[0])
		}
		if args[0] == "-" {
			return usagef("a backup goes to a file, not to standard output")
		}
		if err := backup.CheckTarget(args[0], dir); err != nil {
			return err
		}
		var info backup.Info
		err := atomicfile.Stream(args[0], 0o600, func(w io.Writer) (err error) {
			info, err = backup.Write(ctx, w, dir, time.Now())
			return err
		})
		if err != nil {
			return fmt.Errorf("no backup was written: %w", err)
		}
		return a.result(info, "Wrote %s, with %s. It holds the CA's key: keep it secret.", args[0], display.Plural(info.Records, "record"))
	}, "dir")
	return cmd
}

// interruptible lets a command clear up after Ctrl-C: half a backup holds the CA's
// key, and half a restore stands in the way of the next. A second Ctrl-C ends it at once.
func interruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	// Asking for an ignored signal would undo nohup.
	ctx, stop := signal.NotifyContext(ctx, slices.DeleteFunc([]os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP}, signal.Ignored)...)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

// within reports whether the folder inner is outer or lies below it.
func within(outer, inner string) bool {
	top, err := os.Stat(outer)
	var below os.FileInfo
	for ; err == nil; inner += "/.." {
		var here os.FileInfo
		if here, err = os.Stat(inner); err != nil || os.SameFile(here, below) {
			break
		}
		if below = here; os.SameFile(here, top) {
			return true
		}
	}
	return false
}

func (a *app) restoreCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   "restore FILE --dir D",
		Short: "Make a broker's folder from a backup",
		Long: `Make a broker's folder from a backup. D must be missing or empty.

The restored broker signs nothing until 'fleetctl resume'.`,
		Args: arguments(1, 1),
	}
	dirFlag(cmd, &dir)
	cmd.RunE = a.local(func(ctx context.Context, args []string) error {
		ctx, stop := interruptible(ctx)
		defer stop()
		f, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer f.Close()
		info, err := backup.Restore(ctx, f, dir)
		if err != nil {
			return fmt.Errorf("restoring %s: %w", args[0], err)
		}
		if err := owner.MatchFolder(dir); err != nil {
			return err
		}
		return a.result(info, "Restored %s from %s into %s.\nStart the broker, then run 'fleetctl resume': until then it signs nothing.",
			display.Plural(info.Records, "record"), display.Stamp(info.Time), dir)
	}, "dir")
	return cmd
}
