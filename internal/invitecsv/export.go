package invitecsv

import (
	"encoding/csv"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"fleetidentity/internal/protocol"
)

// formula finds where a spreadsheet would start to evaluate. One that splits
// rows at semicolons ignores our quotes, so a cell can start after a semicolon.
var (
	formula = regexp.MustCompile(`(^|;)([ '"]*[-=+@])`)
	guarded = regexp.MustCompile(`(^|;)'([ '"]*[-=+@])`)
)

// Guard returns text as one line that a spreadsheet shows and never evaluates.
// [Read] undoes it.
func Guard(text string) string {
	text = protocol.Clean(text)
	if first := strings.TrimLeft(text, ` '"`); strings.IndexAny(first, "-=+@") != 0 && !strings.Contains(first, ";") {
		return text
	}
	return formula.ReplaceAllString(text, "$1'$2")
}

// unguard undoes [Guard], and the ="0012" that keeps a spreadsheet from dropping zeros.
func unguard(cell string) string {
	if rest, ok := strings.CutPrefix(cell, `="`); ok && strings.HasSuffix(rest, `"`) {
		return rest[:len(rest)-1]
	}
	if !strings.Contains(cell, "'") {
		return cell
	}
	return guarded.ReplaceAllString(cell, "$1$2")
}

// An Export is hosts as CSV in which a spreadsheet evaluates nothing. Its columns
// include those that [Read] takes. The zero value is empty.
//
// The header names every label, so nothing can be written before the last host is known.
type Export struct{ rows []exported }

type exported struct {
	cells  string // guarded, and joined by newlines, which Guard leaves in no cell
	labels map[string]string
}

var exportTitles = []string{"host_id", "name", "state", "asset_tag", "location", "ek_hash", "proof", "not_after", "last_seen",
	"alert", "approver", "approved_at", "mac", "vendor", "model", "serial", "switch", "port"}

// Add appends a host's row.
func (e *Export) Add(h *protocol.Host) {
	alert := ""
	if h.Alert != nil {
		alert = h.Alert.Message
	}
	cells := []string{h.ID, h.Name, h.State, h.AssetTag, h.Location, h.Attestation.EKHash, string(h.Attestation.Proof),
		stamp(h.NotAfter), stamp(h.LastSeen), alert, h.Approver, stamp(h.ApprovedAt),
		h.Context.MAC, h.Context.Vendor, h.Context.Model, h.Context.Serial, h.Context.Switch, h.Context.Port}
	for i, cell := range cells {
		cells[i] = Guard(cell)
	}
	e.rows = append(e.rows, exported{strings.Join(cells, "\n"), h.Labels})
}

// Write writes the header and the rows.
func (e *Export) Write(w io.Writer) error {
	found := map[string]bool{}
	for _, r := range e.rows {
		for key := range r.labels {
			found[key] = true
		}
	}
	keys, row := slices.Sorted(maps.Keys(found)), slices.Clone(exportTitles)
	for _, key := range keys {
		row = append(row, Guard(LabelPrefix+key))
	}
	out := csv.NewWriter(w)
	_ = out.Write(row) // Error reports it, and any later one
	for _, r := range e.rows {
		row = slices.AppendSeq(row[:0], strings.SplitSeq(r.cells, "\n"))
		for _, key := range keys {
			row = append(row, Guard(r.labels[key]))
		}
		_ = out.Write(row)
	}
	out.Flush()
	return out.Error()
}

func stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}
