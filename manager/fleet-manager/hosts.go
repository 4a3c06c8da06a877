package main

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store"
)

const pageLimit = 1000

func (at *place) hostCommands() []*cobra.Command {
	return []*cobra.Command{
		at.hostsCommand(),
		{
			Use: "host HOST", Short: "Print all that is known of one host, as JSON", Args: cobra.ExactArgs(1),
			RunE: at.with(func(cmd *cobra.Command, st *store.Store, args []string) error {
				h, err := st.Host(cmd.Context(), args[0])
				if err != nil {
					return err
				}
				return printJSON(cmd, h)
			}),
		},
		{Use: "label HOST KEY=VALUE|KEY=...", Short: "Set a host's labels; KEY= removes one", Args: cobra.MinimumNArgs(2), RunE: at.with(label)},
		withJSON(&cobra.Command{Use: "alerts", Short: "List the open alerts", Args: cobra.NoArgs, RunE: at.with(listAlerts)}),
		{Use: "feed", Short: "Print the manager's copy of the broker's feed, for fleetctl resume --replay", Args: cobra.NoArgs, RunE: at.with(printFeed)},
	}
}

func (at *place) hostsCommand() *cobra.Command {
	q := store.HostQuery{Limit: pageLimit}
	var labels []string
	cmd := withJSON(&cobra.Command{
		Use: "hosts [WORD...]", Short: "List the inventory, or the hosts that the words find",
		RunE: at.with(func(cmd *cobra.Command, st *store.Store, args []string) (err error) {
			if q.Labels, err = store.ParseLabels(strings.Join(labels, ",")); err != nil {
				return err
			}
			switch q.Search = strings.Join(args, " "); q.State {
			case store.FlagOnline, store.FlagOffline, store.FlagAlerting:
				q.Flag, q.State = q.State, ""
			case "", protocol.StateActive, protocol.StateRevoked, protocol.StateRetired, protocol.StateUnknown:
			default:
				return fmt.Errorf("%q is not a state; see --help", q.State)
			}
			hosts := func(after string) ([]*store.Host, string, error) {
				q.After = after
				page, err := st.Hosts(cmd.Context(), q)
				return page.Hosts, page.Next, err
			}
			return printList(cmd, hosts, "NAME HOST_ID STATE ONLINE IMAGE WANTED ALERTS LABELS", func(h *store.Host) []any {
				return []any{h.Name, h.ID, h.State, h.Online, h.Status.Image, h.Want.Image, len(h.Alerts), store.Labels(h.Labels)}
			})
		}),
	})
	cmd.Flags().StringVar(&q.State, "state", "", "active, revoked, retired, unknown, online, offline or alerting")
	cmd.Flags().StringVar(&q.Image, "image", "", "the `version` that they run")
	cmd.Flags().StringArrayVar(&labels, "label", nil, "a `KEY=VALUE` that they have; repeatable")
	return cmd
}

func label(cmd *cobra.Command, st *store.Store, args []string) error {
	var remove, set []string
	for _, arg := range args[1:] {
		if key, value, pair := strings.Cut(arg, "="); pair && value == "" {
			remove = append(remove, key)
		} else {
			set = append(set, arg)
		}
	}
	added, err := store.ParseLabels(strings.Join(set, ","))
	if err != nil {
		return err
	}
	return st.EditLabels(cmd.Context(), actor(), args[0], func(labels store.Labels) {
		maps.DeleteFunc(labels, func(key, _ string) bool { return slices.Contains(remove, key) })
		maps.Copy(labels, added)
	})
}

func listAlerts(cmd *cobra.Command, st *store.Store, _ []string) error {
	alerts := func(before int64) ([]*store.Alert, int64, error) { return st.Alerts(cmd.Context(), before, pageLimit) }
	return printList(cmd, alerts, "SINCE KIND HOST MESSAGE", func(a *store.Alert) []any {
		return []any{a.Since.Format(time.RFC3339), a.Kind, a.HostName, a.Message}
	})
}

func printFeed(cmd *cobra.Command, st *store.Store, _ []string) error {
	for seq := uint64(0); ; {
		lines, err := st.FeedLines(cmd.Context(), seq, pageLimit)
		if err != nil || len(lines) == 0 {
			return err
		}
		if _, err := cmd.OutOrStdout().Write(bytes.Join(lines, nil)); err != nil {
			return err
		}
		seq += uint64(len(lines))
	}
}
