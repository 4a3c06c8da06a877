package main

import (
	"bufio"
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

// A jsonArray prints an item a line, so that a long list is never in memory as text.
type jsonArray struct {
	to    *bufio.Writer // keeps its first error
	begun bool
}

func (j *jsonArray) add(item any) error {
	lead := "[\n"
	if j.begun {
		lead = ",\n"
	}
	text, err := json.Marshal(item)
	if err == nil {
		j.begun = true
		_, _ = j.to.WriteString(lead)
		_, err = j.to.Write(text)
	}
	return err
}

func (j *jsonArray) end() {
	if j.begun {
		fmt.Fprintln(j.to, "\n]")
	} else {
		fmt.Fprintln(j.to, "[]")
	}
}

// list prints items as a JSON array, or as a table. none is the note for an empty one.
func list[T any](a *app, items []T, none, header string, row func(*T) []string) error {
	switch {
	case a.json:
		array := jsonArray{to: a.out}
		for i := range items {
			if err := array.add(&items[i]); err != nil {
				return err
			}
		}
		array.end()
		return nil
	case len(items) == 0:
		a.note("%s", none)
		return nil
	}
	return display.Table(a.out, items, header, row)
}
