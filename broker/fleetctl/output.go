package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"

	"fleetidentity/broker/fleetctl/internal/display"
)

// result prints value with --json, and else one line.
func (a *app) result(value any, format string, args ...any) error {
	if a.json {
		return a.printJSON(value)
	}
	_, err := fmt.Fprintln(a.out, display.Printable(fmt.Sprintf(format, args...)))
	return err
}

func (a *app) printJSON(value any) error {
	encoder := json.NewEncoder(a.out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// A jsonArray prints an item a line.
type jsonArray struct {
	to    *bufio.Writer // keeps its first error
	begun bool
}

func (j *jsonArray) add(item []byte) error {
	lead := "[\n"
	if j.begun {
		lead = ",\n"
	}
	j.begun = true
	_, _ = j.to.WriteString(lead)
	_, err := j.to.Write(item)
	return err
}

func (j *jsonArray) end() {
	if j.begun {
		fmt.Fprintln(j.to, "\n]")
	} else {
		fmt.Fprintln(j.to, "[]")
	}
}

// A source hands each of its items to visit, which does not keep it.
type source[T any] func(visit func(*T)) error

func itemsOf[T any](items []T) source[T] {
	return func(visit func(*T)) error {
		for i := range items {
			visit(&items[i])
		}
		return nil
	}
}

// list prints items as a JSON array, or as a table. none is the note for an empty one.
//
// It prints nothing before it has them all: half a list must not pass for the whole,
// and a pager must not keep the broker waiting.
func (a *app) list[T any](items source[T], none, header string, row func(*T) []string) error {
	if a.json {
		return listJSON(a.out, items)
	}
	table, empty := display.NewTable(a.out, header), true
	err := items(func(item *T) {
		table.Add(row(item))
		empty = false
	})
	switch {
	case err != nil:
		return err
	case empty:
		a.note("%s", none)
		return nil
	}
	return table.Print()
}

func listJSON[T any](to *bufio.Writer, items source[T]) error {
	var lines [][]byte
	var unfit error
	err := items(func(item *T) {
		line, err := json.Marshal(item)
		lines, unfit = append(lines, line), cmp.Or(unfit, err)
	})
	if err = cmp.Or(err, unfit); err != nil {
		return err
	}
	array := jsonArray{to: to}
	for _, line := range lines {
		_ = array.add(line) // main reports it
	}
	array.end()
	return nil
}

// preview shows a human the items that a question is about.
func (a *app) preview[T any](items []T, header string, row func(*T) []string) {
	table := display.NewTable(a.errs, header)
	for i := range items {
		table.Add(row(&items[i]))
	}
	_ = table.Print() // like a note's, this error has nowhere to go
}
