// Fleetctl is the admin's command line for the broker. docs/fleetctl.md is its manual.
//
// This package is the commands, a file for each family: their flags, questions and
// wording. What they do to files and folders is in the packages under internal.
package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"fleetidentity/internal/adminclient"
	"fleetidentity/internal/buildinfo"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/suggest"
)

const exitCodes = `Exit codes:
  0  done
  1  refused, declined or failed
  2  wrong arguments
  3  no answer from the broker
  4  a check found a fault: the broker's health, or the hash chain`

func main() {
	a := &app{
		in: bufio.NewReader(os.Stdin), out: bufio.NewWriter(os.Stdout), errs: os.Stderr,
		terminal: term.IsTerminal(int(os.Stdin.Fd())),
	}
	// By default a closed pipe ends the process, which may be half-way through a list of revocations.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	cmd, err := a.root().ExecuteC()
	unwritten := a.out.Flush()
	switch err = cmp.Or(err, unwritten); {
	case err == nil:
		return
	case errors.Is(unwritten, syscall.EPIPE) && errors.Is(err, unwritten):
		os.Exit(128 + int(syscall.SIGPIPE)) // in silence, as after "| head" any command does
	}
	a.note("fleetctl: %v", err)
	code := exitCode(err)
	if code == 2 {
		a.note("See '%s --help'.", cmd.CommandPath())
	}
	os.Exit(code)
}

// A usageError is a fault in the arguments.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

var errUnhealthy = errors.New("the broker needs attention")

func exitCode(err error) int {
	switch {
	case errors.As(err, new(usageError)):
		return 2
	case errors.Is(err, adminclient.ErrUnreachable):
		return 3
	case errors.Is(err, errUnhealthy), errors.Is(err, adminclient.ErrFork), errors.Is(err, protocol.ErrBrokenChain):
		return 4
	}
	return 1
}

func (a *app) root() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := group("fleetctl", "Approve, list and look after the hosts of a fleet")
	root.Long = root.Short + ".\n\nHOST is a host ID or a name. A DURATION looks like 90m, 12h or 7d.\nQuestions are asked only on a terminal."
	root.Example = "  export FLEETCTL_URL=https://broker.example.org:8444 FLEETCTL_CREDS=~/fleet-admin\n  fleetctl pending\n  fleetctl approve WORD WORD WORD WORD WORD WORD --name studio-7"
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetFlagErrorFunc(flagError)
	root.SetOut(a.out) // so that a failed write of help or completions is reported like any other
	// A group runs only to refuse a wrong command, so its usage leaves that form out.
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(), "{{if .Runnable}}", "{{if and .Runnable (not .Annotations.group)}}", 1) + "\n" + exitCodes + "\n")
	root.SetVersionTemplate("fleetctl {{.Version}}\n")

	flags := root.PersistentFlags()
	flags.StringVar(&a.url, "url", "", "the broker's admin listener, https://HOST:PORT (default $FLEETCTL_URL)")
	flags.StringVar(&a.creds, "creds", "", "the `folder` of your credential (default $FLEETCTL_CREDS)")
	flags.BoolVar(&a.json, "json", false, "print JSON")
	flags.BoolVarP(&a.yes, "yes", "y", false, "ask no question")

	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	section("Enrol:", a.pendingCommand(), a.approveCommand(), a.denyCommand(), a.inviteCommand(), a.invitationsCommand())
	section("Look after hosts:", append([]*cobra.Command{a.hostsCommand()}, a.actCommands()...)...)
	section("Run the broker:", a.healthCommand(), a.auditCommand(), a.feedCommand(), a.backupCommand(), a.restoreCommand(),
		a.resumeCommand(), a.adminCommand(), a.caCommand(), a.syncCommand())
	walk(root, func(cmd *cobra.Command) {
		cmd.Version = buildinfo.Version
		if cmd.Args == nil {
			cmd.Args = arguments(0, 0)
		}
	})
	// Cobra's own would answer an unknown shell with its help and exit code 0.
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	onlyHolds(completion)
	return root
}

func flagError(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return usageError{err}
	}
	var names []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	// Without the dashes, which would make any two short names look alike.
	if nearest := suggest.Nearest(cmp.Or(unknown.GetSpecifiedShortnames(), unknown.GetSpecifiedName()), names); len(nearest) > 0 {
		return usagef("%w; did you mean --%s?", err, strings.Join(nearest, " or --"))
	}
	return usageError{err}
}

func walk(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		walk(sub, visit)
	}
}

// group returns a command that only holds others.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short}
	onlyHolds(cmd)
	cmd.AddCommand(commands...)
	return cmd
}

func onlyHolds(cmd *cobra.Command) {
	cmd.Args, cmd.Annotations = noUnknownCommand, map[string]string{"group": "yes"}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return usagef("name a command: %s", strings.Join(subcommands(cmd), ", "))
	}
}

func noUnknownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	return usagef("unknown command %q%s", args[0], suggest.Hint(args[0], subcommands(cmd)))
}

func subcommands(cmd *cobra.Command) (names []string) {
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			names = append(names, sub.Name())
		}
	}
	return names
}

// many is the upper bound of [arguments] for a command that has none.
const many = 1 << 30

func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least {
			return usagef("an argument is missing: %s", cmd.UseLine())
		}
		if len(args) > most {
			return usagef("unexpected argument %q: %s", args[most], cmd.UseLine())
		}
		return nil
	}
}
