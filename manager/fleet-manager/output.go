package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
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

func printJSON(cmd *cobra.Command, value any) error {
	out := json.NewEncoder(cmd.OutOrStdout())
	out.SetIndent("", "  ")
	return out.Encode(value)
}

// printList prints a list as a table, or as a JSON array with --json. The list
// comes in pages, whose cursor starts and ends as its zero value, and is never held whole.
func printList[T any, C comparable](cmd *cobra.Command, page func(cursor C) ([]T, C, error), header string, row func(T) []any) error {
	out := bufio.NewWriter(cmd.OutOrStdout())
	list := table(out, header, row)
	if asJSON, _ := cmd.Flags().GetBool("json"); asJSON {
		list = array[T](out)
	}
	var cursor, end C
	for more := true; more; more = cursor != end {
		items, next, err := page(cursor)
		if cursor = next; err != nil {
			return err
		}
		for _, item := range items {
			if err := list.add(item); err != nil {
				return err
			}
		}
	}
	return cmp.Or(list.end(), out.Flush())
}

// A format writes nothing before its first item, or its end.
type format[T any] struct {
	add func(T) error
	end func() error
}

func table[T any](out io.Writer, header string, row func(T) []any) format[T] {
	columns := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(columns, strings.ReplaceAll(header, " ", "\t"))
	return format[T]{end: columns.Flush, add: func(item T) error {
		var cells []string
		for _, cell := range row(item) {
			cells = append(cells, cmp.Or(protocol.Clean(fmt.Sprint(cell)), "-"))
		}
		_, err := fmt.Fprintln(columns, strings.Join(cells, "\t"))
		return err
	}}
}

func array[T any](out io.Writer) format[T] {
	before, last := "[", "[]"
	return format[T]{
		add: func(item T) error {
			text, err := json.MarshalIndent(item, "  ", "  ")
			if err == nil {
				_, err = fmt.Fprintf(out, "%s\n  %s", before, text)
			}
			before, last = ",", "\n]"
			return err
		},
		end: func() error {
			_, err := fmt.Fprintln(out, last)
			return err
		},
	}
}
