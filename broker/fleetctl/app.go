package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"fleetidentity/broker/fleetctl/internal/display"
	"fleetidentity/internal/adminclient"
)

// app holds the global flags and the streams that every command shares.
type app struct {
	url, creds string
	json, yes  bool

	in       *bufio.Reader
	out      *bufio.Writer // results; a write error surfaces when main flushes it
	errs     io.Writer     // questions, notes and errors
	terminal bool

	cmd    *cobra.Command      // the one that runs
	broker *adminclient.Client // set by connect
}

type runFunc = func(*cobra.Command, []string) error

// local wraps a command that needs no broker, and the flags that it cannot do without.
func (a *app) local(run func(ctx context.Context, args []string) error, required ...string) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		a.cmd = cmd
		for _, name := range required {
			if !a.given(name) || cmd.Flag(name).Value.String() == "" {
				return usagef("--%s is needed", name)
			}
		}
		return run(cmd.Context(), args)
	}
}

// online is [app.local] for a command that uses a.broker.
func (a *app) online(run func(ctx context.Context, args []string) error, required ...string) runFunc {
	return a.local(func(ctx context.Context, args []string) error {
		if err := a.connect(); err != nil {
			return err
		}
		return run(ctx, args)
	}, required...)
}

func (a *app) connect() (err error) {
	a.url, a.creds = cmp.Or(a.url, os.Getenv("FLEETCTL_URL")), cmp.Or(a.creds, os.Getenv("FLEETCTL_CREDS"))
	if a.url == "" || a.creds == "" {
		return usagef("give --url and --creds, or set FLEETCTL_URL and FLEETCTL_CREDS")
	}
	a.broker, err = adminclient.New(a.url, a.creds)
	return err
}

func (a *app) given(flag string) bool { return a.cmd.Flags().Changed(flag) }

// excludes fails if flag was given with any of the others.
func (a *app) excludes(flag string, others ...string) error {
	for _, other := range others {
		if a.given(flag) && a.given(other) {
			return usagef("--%s and --%s do not go together", flag, other)
		}
	}
	return nil
}

// asks reports whether a human is there to answer.
func (a *app) asks() bool { return a.terminal && !a.yes }

func (a *app) ask(prompt string) string {
	_ = a.out.Flush()
	fmt.Fprint(a.errs, display.Printable(prompt))
	answer, _ := a.in.ReadString('\n') // the end of input is an empty answer
	return strings.TrimSpace(answer)
}

// confirm fails if a human is there and does not say yes.
func (a *app) confirm(format string, args ...any) error {
	if !a.asks() {
		return nil
	}
	if answer := strings.ToLower(a.ask(fmt.Sprintf(format, args...) + " [y/N] ")); answer != "y" && answer != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}

// note tells the human something that is not part of the result.
func (a *app) note(format string, args ...any) {
	_ = a.out.Flush()
	fmt.Fprintln(a.errs, display.Printable(fmt.Sprintf(format, args...)))
}
