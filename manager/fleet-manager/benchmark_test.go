//go:build benchmark

package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"fleetidentity/manager/internal/store/storetest"
)

// TestBenchmarkCommands times each command once, from opening the database to its
// last line. It fails if one is left out.
func TestBenchmarkCommands(t *testing.T) {
	folders := [2]folder{newFolder(t, storetest.SQLite(t)), newFolder(t, storetest.SQLite(t))}
	storetest.Busy(t, folders[0].Store, 100)
	storetest.Busy(t, folders[1].Store, 100_000)
	root := commands(nil)
	timed := map[string]bool{"serve": true} // by TestBenchmarkStreams
	fmt.Printf("%-52s %10s %10s\n", "command, by hosts in the fleet", "100", "100000")
	for _, line := range []string{
		"hosts", "hosts --json", "hosts desk-000077", "hosts --state online --label site=south", "host desk-000077", "label desk-000077 ring=0",
		"alerts", "feed", "admin link desk-admin", "admin list", "admin remove desk-admin",
		"rollout start v2 --all", "rollout list", "rollout hosts 1", "rollout halt 1", "rollout wait 1", "rollout resume 1", "rollout cancel 1",
	} {
		var took [2]time.Duration
		for i, f := range folders {
			began := time.Now()
			if err := f.runTo(io.Discard, line); err != nil && !errors.Is(err, errUnfinished) {
				t.Fatal(line, err)
			}
			took[i] = time.Since(began)
			storetest.Must(t, f.StepRollouts(t.Context(), began))
		}
		fmt.Printf("%-52s %7.1f ms %7.1f ms\n", line, 1000*took[0].Seconds(), 1000*took[1].Seconds())
		cmd, _, err := root.Find(strings.Fields(line))
		storetest.Must(t, err)
		timed[strings.TrimPrefix(cmd.CommandPath(), "fleet-manager ")] = true
	}
	for rest := []*cobra.Command{root}; len(rest) > 0; rest = append(rest[1:], rest[0].Commands()...) {
		if name := strings.TrimPrefix(rest[0].CommandPath(), "fleet-manager "); !rest[0].HasSubCommands() && !timed[name] {
			t.Errorf("%s is not timed", name)
		}
	}
}
