package console

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"fleetidentity/manager/internal/people"
	"fleetidentity/manager/internal/store"
)

// commandActor is the audit trail's name for whoever runs a command.
const commandActor = "(command line)"

// link puts the token in the fragment, which a browser sends to no server or proxy.
func link(origin *url.URL, token string) string { return origin.String() + "/register#" + token }

// FirstAdminLink returns a one-time link that makes the first admin, or "" if there is one.
func FirstAdminLink(ctx context.Context, st *store.Store, consoleURL string) (string, error) {
	origin, err := people.Origin(consoleURL)
	if err != nil {
		return "", err
	}
	token, err := people.New(st).FirstLink(ctx)
	if err != nil || token == "" {
		return "", err
	}
	return link(origin, token), nil
}

// Opener gives a command the store, which the command closes, and the console's URL.
type Opener = func(*cobra.Command) (st *store.Store, consoleURL string, err error)

// Commands returns the command "admin". It needs only the database, and works
// whether or not a manager is running.
func Commands(open Opener) []*cobra.Command {
	var reset, asJSON bool
	run := func(do func(cmd *cobra.Command, st *store.Store, consoleURL string) error) func(*cobra.Command, []string) error {
		return func(cmd *cobra.Command, _ []string) error {
			st, consoleURL, err := open(cmd)
			if err != nil {
				return err
			}
			return errors.Join(do(cmd, st, consoleURL), st.Close())
		}
	}
	linkCmd := &cobra.Command{
		Use:   "link NAME",
		Short: "Print a one-time link that adds an admin, or recovers one",
		Long: `Print a link that gives NAME a passkey. It works once, for 24 hours.
If NAME is not an admin, it makes them one. Their other passkeys stay unless --reset is given.`,
		Args: cobra.ExactArgs(1),
		RunE: run(func(cmd *cobra.Command, st *store.Store, consoleURL string) error {
			return printLink(cmd, st, consoleURL, reset)
		}),
	}
	linkCmd.Flags().BoolVar(&reset, "reset", false, "first remove their passkeys and sessions, as after a lost phone")
	listCmd := &cobra.Command{
		Use: "list", Short: "List the console's admins", Args: cobra.NoArgs,
		RunE: run(func(cmd *cobra.Command, st *store.Store, _ string) error { return printAdmins(cmd, st, asJSON) }),
	}
	listCmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	removeCmd := &cobra.Command{
		Use: "remove NAME", Short: "Remove an admin, with their passkeys and sessions", Args: cobra.ExactArgs(1),
		RunE: run(func(cmd *cobra.Command, st *store.Store, _ string) error {
			name := cmd.Flags().Arg(0)
			if err := people.New(st).Remove(cmd.Context(), people.Session{}, name); err != nil {
				return err
			}
			return st.Audit(cmd.Context(), store.Event{Type: eventAdminRemoved, Actor: commandActor, Detail: name})
		}),
	}
	admin := &cobra.Command{
		Use: "admin", Short: "Add, recover, list and remove the console's admins",
		Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	admin.AddCommand(linkCmd, listCmd, removeCmd)
	return []*cobra.Command{admin}
}

func printLink(cmd *cobra.Command, st *store.Store, consoleURL string, reset bool) error {
	origin, err := people.Origin(consoleURL)
	if err != nil {
		return err
	}
	name := cmd.Flags().Arg(0)
	token, err := people.New(st).Link(cmd.Context(), name, reset)
	if err != nil {
		return err
	}
	event := store.Event{Type: eventLinkMade, Actor: commandActor, Detail: "for " + name}
	if reset {
		event.Detail += ", whose passkeys were removed"
	}
	if err := st.Audit(cmd.Context(), event); err != nil {
		return err
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), link(origin, token))
	return err
}

func printAdmins(cmd *cobra.Command, st *store.Store, asJSON bool) error {
	list, err := people.New(st).List(cmd.Context())
	if err != nil {
		return err
	}
	if asJSON {
		return json.NewEncoder(cmd.OutOrStdout()).Encode(list)
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tPASSKEYS\tADDED\tBY")
	for _, p := range list {
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\n", p.Name, len(p.Passkeys), p.AddedAt.UTC().Format(time.DateOnly), p.AddedBy)
	}
	return table.Flush()
}
