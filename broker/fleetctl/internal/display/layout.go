// Package display lays results out for a terminal: [Table] for many records,
// [Fields] for one. Both keep a device's text from steering the terminal.
package display

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"

	"fleetidentity/internal/protocol"
)

// Table prints items under a header whose titles are separated by commas.
func Table[T any](to io.Writer, items []T, header string, row func(*T) []string) error {
	w := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, strings.ReplaceAll(header, ",", "\t"))
	for i := range items {
		cells := row(&items[i])
		for j, cell := range cells {
			cells[j] = cmp.Or(protocol.Clean(cell), "-")
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	return w.Flush()
}

// Fields is a record in detail: pairs of a title and a value.
type Fields [][2]string

// Print leaves out the fields that are empty.
func (f Fields) Print(w io.Writer) {
	for _, field := range f {
		if value := strings.TrimSpace(Printable(strings.ReplaceAll(field[1], "\n", " "))); value != "" {
			fmt.Fprintf(w, "%-13s %s\n", field[0]+":", value)
		}
	}
}

// Printable keeps control sequences out of the terminal, whoever wrote the text.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}
