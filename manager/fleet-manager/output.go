package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/user"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/people"
)

// actor names whoever runs the command, for the audit trail.
func actor() string {
	name := os.Getenv("SUDO_USER")
	if u, err := user.Current(); err == nil {
		name = cmp.Or(name, u.Username)
	}
	return strings.TrimSpace(name + " " + people.CommandLine)
}

func withJSON(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Bool("json", false, "print JSON")
	return cmd
}

func wantsJSON(cmd *cobra.Command) bool {
	yes, _ := cmd.Flags().GetBool("json")
	return yes
}

func printJSON(cmd *cobra.Command, value any) error {
	out := json.NewEncoder(cmd.OutOrStdout())
	out.SetIndent("", "  ")
	return out.Encode(value)
}

// all gathers every page of a list whose cursor starts and ends as its zero value.
func all[T any, C comparable](page func(cursor C) ([]*T, C, error)) ([]*T, error) {
	var cursor, end C
	items := []*T{}
	for {
		more, next, err := page(cursor)
		if items, cursor = append(items, more...), next; err != nil || next == end {
			return items, err
		}
	}
}

// printList prints items as a table, or as a JSON array with --json.
func printList[T any](cmd *cobra.Command, items []T, header string, row func(T) []any) error {
	if wantsJSON(cmd) {
		return printJSON(cmd, items)
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.ReplaceAll(header, " ", "\t"))
	for _, item := range items {
		var cells []string
		for _, cell := range row(item) {
			cells = append(cells, cmp.Or(protocol.Clean(fmt.Sprint(cell)), "-"))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}
