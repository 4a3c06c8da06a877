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

// A Table holds rows until it knows the width of each column.
type Table struct{ w *tabwriter.Writer }

// NewTable starts a table under a header whose titles are separated by commas.
func NewTable(to io.Writer, header string) Table {
	t := Table{tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)}
	t.Add(strings.Split(header, ","))
	return t
}

// Add appends a row, and may change cells.
func (t Table) Add(cells []string) {
	for i, cell := range cells {
		cells[i] = Cell(cell)
	}
	fmt.Fprintln(t.w, strings.Join(cells, "\t"))
}

// Print writes the table.
func (t Table) Print() error { return t.w.Flush() }

// Cell is text as one short line, which is never blank.
func Cell(text string) string { return cmp.Or(protocol.Clean(text), "-") }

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
