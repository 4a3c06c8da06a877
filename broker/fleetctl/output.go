package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"fleetidentity/internal/protocol"
)

// result prints value with --json, and else one line.
func (a *app) result(value any, format string, args ...any) error {
	if a.json {
		return a.printJSON(value)
	}
	_, err := fmt.Fprintln(a.out, printable(fmt.Sprintf(format, args...)))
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
	return table(a.out, items, header, row)
}

// table prints items under a header whose titles are separated by commas.
func table[T any](to io.Writer, items []T, header string, row func(*T) []string) error {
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

// fields is a record in detail: pairs of a title and a value.
type fields [][2]string

// print leaves out the fields that are empty.
func (f fields) print(w io.Writer) {
	for _, field := range f {
		if value := strings.TrimSpace(printable(strings.ReplaceAll(field[1], "\n", " "))); value != "" {
			fmt.Fprintf(w, "%-13s %s\n", field[0]+":", value)
		}
	}
}

func bindingFields(b protocol.Binding) fields {
	return fields{{"Name", b.Name}, {"Asset tag", b.AssetTag}, {"Location", b.Location}, {"Labels", labelText(b.Labels)}}
}

// machineFields keeps what was proved apart from what the machine only says.
func machineFields(proved protocol.Attestation, said protocol.Context) fields {
	f := fields{
		{"Proof", join("; ", proofText[proved.Proof], proved.Note)}, {"Proved EK", proved.EKHash},
		{"Model", model(said)}, {"Serial", said.Serial}, {"UUID", said.UUID},
		{"MAC", said.MAC}, {"Switch port", join(" ", said.Switch, said.Port)},
	}
	if said.EKHash != proved.EKHash {
		f = append(f, [2]string{"Claimed EK", said.EKHash})
	}
	return f
}

// model says "not set" once, where the firmware gives neither vendor nor model.
func model(c protocol.Context) string {
	return join(" ", slices.Compact([]string{c.Vendor, c.Model})...)
}

var proofText = map[protocol.Proof]string{
	protocol.ProofNone:    "none: the key may not be in a TPM",
	protocol.ProofUnknown: "unknown-ek: an EK of unknown origin",
	protocol.ProofInvited: "invited: an EK that we invited",
	protocol.ProofVendor:  "vendor: an EK that a trusted vendor certified",
}

func labelText(labels map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	return strings.Join(pairs, ", ")
}

// join joins the parts that are not empty.
func join(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}

// stamp is a time in the admin's own zone.
func stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format("2006-01-02 15:04 MST")
}

// relative is a time as "3d ago" or "in 5h".
func relative(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	d := time.Until(t)
	var span string
	switch abs := d.Abs(); {
	case abs >= 2*day:
		span = fmt.Sprintf("%dd", abs.Round(day)/day)
	case abs >= 2*time.Hour:
		span = fmt.Sprintf("%dh", abs.Round(time.Hour)/time.Hour)
	case abs >= time.Minute:
		span = fmt.Sprintf("%dm", abs.Round(time.Minute)/time.Minute)
	default:
		return "now"
	}
	if d > 0 {
		return "in " + span
	}
	return span + " ago"
}

func plural[N int | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
