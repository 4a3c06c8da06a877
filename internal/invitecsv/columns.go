package invitecsv

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"fleetidentity/internal/protocol"
)

// LabelPrefix starts the title of a column that holds one label, as in "label:team".
const LabelPrefix = "label:"

// fields maps a folded title to the field that its column fills.
var fields = map[string]string{
	"ekhash": "ek_hash", "tpmekhash": "ek_hash", "ekpubhash": "ek_hash", "ekhashsha256": "ek_hash", "eksha256": "ek_hash",
	"name": "name", "assettag": "asset_tag", "location": "location", "labels": "labels",
}

// fold keeps only the letters and digits of a title, in lower case.
func fold(title string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, title)
}

func isHashTitle(title string) bool { return len(title) < 100 && fields[fold(title)] == "ek_hash" }

var errOpenQuote = errors.New(`a quote (") opens here and takes in what follows; close or remove it`)

// A header says which field each column fills: "" for none.
type header struct {
	fields      []string
	hash        int
	ignored     []string
	capitalised string        // see [List.Doubt]
	untitled    []bool        // and empty so far
	rows        map[int][]int // the rows that were read, by their number of cells
}

func readHeader(titles []string) (*header, error) {
	h := &header{fields: make([]string, len(titles)), hash: slices.IndexFunc(titles, isHashTitle), untitled: make([]bool, len(titles)), rows: map[int][]int{}}
	taken := map[string]int{}
	for i, title := range titles {
		if swallowsRows(title) {
			return nil, errOpenQuote
		}
		title = protocol.Clean(title)
		field := fields[fold(title)]
		if kind, key, _ := strings.Cut(title, ":"); fold(kind) == "label" && key != "" {
			field = LabelPrefix + strings.TrimSpace(key)
			if kind != strings.ToLower(kind) && key != strings.ToLower(key) {
				h.capitalised = title
			}
		}
		if field == "" {
			if h.untitled[i] = title == ""; title != "" {
				h.ignored = append(h.ignored, title)
			}
			continue
		}
		if first, twice := taken[field]; twice {
			return nil, fmt.Errorf("columns %d and %d are both %s; remove one", first+1, i+1, field)
		}
		h.fields[i], taken[field] = field, i
	}
	return h, nil
}

func filled(cell string) bool { return strings.TrimFunc(cell, blank) != "" }

// blank takes in the marks that pasting and old editors leave, with the spaces.
func blank(r rune) bool { return unicode.IsSpace(r) || unicode.In(r, unicode.Cf, unicode.Cc) }

// skips reports an empty row, a total or a comment. An
// asset tag in the first column may start with # too, so a comment stands alone.
func (h *header) skips(cells []string) bool {
	first := slices.IndexFunc(cells, filled)
	if first < 0 || total.MatchString(cells[first]) && !slices.ContainsFunc(cells, anyHash.MatchString) {
		return true
	}
	if slices.ContainsFunc(cells, swallowsRows) {
		return false
	}
	return strings.HasPrefix(cells[0], "#") && !cellError.MatchString(cells[0]) && (h.hash == 0 || !slices.ContainsFunc(cells[1:], filled))
}

// isHeader reports the header of a second list that was pasted below the first.
// Its columns may be in another order.
func isHeader(cells []string) bool {
	return slices.ContainsFunc(cells, func(cell string) bool { return len(cell) < 40 && isHashTitle(cell) }) && !slices.ContainsFunc(cells, anyHash.MatchString)
}

// misfits returns the rows that are wider than both the header and most rows.
// Their extra cell is empty, but an unquoted separator may have pushed the others
// into the wrong columns. A list that ends every row with a separator is fine.
func (h *header) misfits() (faults Errors) {
	usual := len(h.fields)
	for _, width := range slices.Sorted(maps.Keys(h.rows)) {
		if width > usual && len(h.rows[width]) > len(h.rows[usual]) {
			usual = width
		}
	}
	for width, rows := range h.rows {
		for _, row := range rows {
			if width > usual {
				faults = append(faults, RowError{row, h.tooWide(width).Error()})
			}
		}
	}
	return faults
}

func (h *header) tooWide(cells int) error {
	return fmt.Errorf("it has %d cells and the header %d; put quotes around a value that holds the separator, or remove the extra one", cells, len(h.fields))
}

func (h *header) read(cells []string) (inv protocol.Invitation, err error) {
	if slices.ContainsFunc(cells, swallowsRows) {
		return inv, errOpenQuote
	}
	if len(cells) > len(h.fields) && slices.ContainsFunc(cells[len(h.fields):], filled) {
		return inv, h.tooWide(len(cells))
	}
	for i, cell := range cells[:min(len(cells), len(h.fields))] {
		field := h.fields[i]
		if field == "" && h.untitled[i] && filled(cell) {
			h.ignored, h.untitled[i] = append(h.ignored, fmt.Sprintf("column %d (no title)", i+1)), false
		}
		if field == "" || !filled(cell) {
			continue
		}
		if err := fill(&inv, field, cell); err != nil {
			return inv, err
		}
	}
	if inv.EKHash == "" {
		return inv, errors.New("the EK hash is missing")
	}
	return inv, nil
}

func fill(inv *protocol.Invitation, field, cell string) (err error) {
	cell = unguard(strings.TrimFunc(cell, blank))
	if cellError.MatchString(cell) {
		return fmt.Errorf("%s is the spreadsheet error %.20s; mend the formula that makes it", field, cell)
	}
	if field == "ek_hash" {
		inv.EKHash, err = ParseHash(cell)
		return err
	}
	if strings.ContainsRune(cell, utf8.RuneError) {
		return fmt.Errorf("%s %.40q is not UTF-8 text; save the list as CSV UTF-8", field, cell)
	}
	if utf8.RuneCountInString(cell) > protocol.MaxText {
		return fmt.Errorf("%s is longer than %d characters", field, protocol.MaxText)
	}
	// macOS may save an accent apart from its letter, and then nobody can type the name.
	value := protocol.Clean(norm.NFC.String(cell))
	switch field {
	case "name":
		inv.Name = value
	case "asset_tag":
		if scientific.MatchString(value) && strings.Contains(value, "+") {
			return rounded("the asset tag", value)
		}
		inv.AssetTag = value
	case "location":
		inv.Location = value
	case "labels":
		for pair := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' || r == ';' }) {
			key, value, ok := strings.Cut(pair, "=")
			if !ok || !filled(key) {
				return fmt.Errorf("the label %q is not KEY=VALUE", pair)
			}
			label(inv, strings.TrimSpace(key), strings.TrimSpace(value))
		}
	default:
		label(inv, strings.TrimPrefix(field, LabelPrefix), value)
	}
	return nil
}

func label(inv *protocol.Invitation, key, value string) {
	if inv.Labels == nil {
		inv.Labels = map[string]string{}
	}
	inv.Labels[key] = value
}

// What spreadsheets make of cells.
var (
	scientific = regexp.MustCompile(`^\d([.,]\d{1,20})?[eE]\+?\d{1,3}$`)
	formatted  = regexp.MustCompile(`^(\d+[.,]0+|[1-9]\d?\d?([., ']\d\d\d)+)$`)
	cellError  = regexp.MustCompile(`^#(N/A|[A-Z/0]+[!?])$`)
	total      = regexp.MustCompile(`(?i)^(grand |sub)?totals?(:.*)?$`)
)

func rounded(what, value string) error {
	return fmt.Errorf("a spreadsheet turned %s into the number %.30s and its digits are lost; format the column as text and paste it again", what, value)
}

// ParseHash reads an EK hash in any letter case, with colons, dashes or spaces
// between its digits, and returns 64 lower-case hex digits.
func ParseHash(typed string) (string, error) {
	digits := strings.Map(func(r rune) rune {
		if r == ':' || r == '-' || r == '\'' || blank(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, typed)
	digits = strings.TrimPrefix(strings.TrimPrefix(digits, "sha256"), "0x")
	notHex := strings.TrimLeft(digits, "0123456789abcdef")
	// A spreadsheet keeps 15 digits of a number and pads it with zeros.
	padded := len(digits) > 40 && strings.Trim(digits[15:], "0") == "" && digits[0] != '0' && strings.Trim(digits, "0123456789") == ""
	switch {
	case padded || len(digits) < 30 && scientific.MatchString(digits):
		return "", rounded("the EK hash", typed)
	case notHex != "":
		return "", fmt.Errorf("the EK hash %.70q has %.1q, which is not a hex digit", typed, notHex)
	case len(digits) != 64:
		return "", fmt.Errorf("the EK hash has %d hex digits, not 64", len(digits))
	}
	return digits, nil
}
