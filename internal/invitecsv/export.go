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

// WriteHosts writes hosts as CSV in which a spreadsheet evaluates
// nothing. Its columns include those that [Read] takes.
func WriteHosts(w io.Writer, hosts []protocol.Host) error {
	keys := map[string]bool{}
	for i := range hosts {
		for key := range hosts[i].Labels {
			keys[key] = true
		}
	}
	labels := slices.Sorted(maps.Keys(keys))
	row := []string{"host_id", "name", "state", "asset_tag", "location", "ek_hash", "proof", "not_after", "last_seen",
		"alert", "approver", "approved_at", "mac", "vendor", "model", "serial", "switch", "port"}
	for _, key := range labels {
		row = append(row, LabelPrefix+key)
	}
	out := csv.NewWriter(w)
	for i := range hosts {
		if err := out.Write(guardRow(row)); err != nil {
			return err
		}
		h, alert := &hosts[i], ""
		if h.Alert != nil {
			alert = h.Alert.Message
		}
		row = append(row[:0], h.ID, h.Name, h.State, h.AssetTag, h.Location, h.Attestation.EKHash, string(h.Attestation.Proof),
			stamp(h.NotAfter), stamp(h.LastSeen), alert, h.Approver, stamp(h.ApprovedAt),
			h.Context.MAC, h.Context.Vendor, h.Context.Model, h.Context.Serial, h.Context.Switch, h.Context.Port)
		for _, key := range labels {
			row = append(row, h.Labels[key])
		}
	}
	return out.WriteAll([][]string{guardRow(row)})
}

func guardRow(row []string) []string {
	for i, cell := range row {
		row[i] = Guard(cell)
	}
	return row
}

func stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}
