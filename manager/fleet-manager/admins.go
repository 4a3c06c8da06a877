package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"fleetidentity/manager/internal/people"
	"fleetidentity/manager/internal/service"
	"fleetidentity/manager/internal/store"
)

func (at *place) adminCommand() *cobra.Command {
	return group("admin", "Add, recover, list and remove the console's admins",
		at.linkCommand(),
		withJSON(&cobra.Command{Use: "list", Short: "List the console's admins", Args: cobra.NoArgs, RunE: at.with(listAdmins)}),
		&cobra.Command{Use: "remove NAME", Short: "Remove an admin, with their passkeys and sessions", Args: cobra.ExactArgs(1), RunE: at.with(removeAdmin)},
	)
}

func (at *place) linkCommand() *cobra.Command {
	var reset bool
	cmd := &cobra.Command{
		Use: "link NAME", Short: "Print a one-time link that adds an admin, or recovers one", Args: cobra.ExactArgs(1),
		Long: `Print a link that gives NAME a passkey. It works once, for 24 hours.
If NAME is not an admin, it makes them one. Their other passkeys stay unless --reset is given.`,
		RunE: at.with(func(cmd *cobra.Command, st *store.Store, args []string) error {
			consoleURL, err := os.ReadFile(filepath.Join(at.dir, service.ConsoleURLFile))
			if err != nil {
				return at.explain(err)
			}
			origin, err := people.Origin(string(consoleURL))
			if err != nil {
				return err
			}
			token, err := people.New(st).Link(cmd.Context(), args[0], reset)
			if err != nil {
				return err
			}
			event := store.Event{Type: store.EventLinkMade, Actor: actor(), Detail: "for " + args[0]}
			if reset {
				event.Detail += ", whose passkeys were removed"
			}
			if err := st.Audit(cmd.Context(), event); err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), people.URL(origin, token))
			return err
		}),
	}
	cmd.Flags().BoolVar(&reset, "reset", false, "first remove their passkeys and sessions, as after a lost phone")
	return cmd
}

func listAdmins(cmd *cobra.Command, st *store.Store, _ []string) error {
	admins := func(int) ([]people.Person, int, error) {
		all, err := people.New(st).List(cmd.Context())
		return all, 0, err
	}
	return printList(cmd, admins, "NAME PASSKEYS ADDED BY", func(p people.Person) []any {
		return []any{p.Name, len(p.Passkeys), p.AddedAt.UTC().Format(time.DateOnly), p.AddedBy}
	})
}

func removeAdmin(cmd *cobra.Command, st *store.Store, args []string) error {
	if err := people.New(st).Remove(cmd.Context(), people.Session{}, args[0]); err != nil {
		return err
	}
	return st.Audit(cmd.Context(), store.Event{Type: store.EventAdminRemoved, Actor: actor(), Detail: args[0]})
}
