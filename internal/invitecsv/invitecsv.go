// Package invitecsv reads a supplier's list of machines as people save it.
//
// [Read] returns a [List] or, if any row is at fault, [Errors] and no list. Send
// List.Invitations to the broker, and pass a refusal through [List.Explain] so
// that it names rows of the file.
package invitecsv

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"fleetidentity/internal/protocol"
)

// MaxSize bounds a file, in bytes.
const MaxSize = 128 << 20

// maxTitleRows bounds the search for the header, and the others what is reported.
const (
	maxTitleRows = 100
	maxErrors    = 1000
	maxIgnored   = 100
)

// A List is the invitations of one file. A row that repeats another counts once.
type List struct {
	Invitations []protocol.Invitation
	Rows        []int    // of each invitation, as a spreadsheet numbers them
	Ignored     []string // titles of the columns that were not read

	capitalised string // the first title such as LABEL:TEAM
}

// A RowError is the fault of one row.
type RowError struct {
	Row     int // from 1, as a spreadsheet numbers them
	Message string
}

// Errors lists the faulty rows of a file, in order.
type Errors []RowError

func (e Errors) Error() string {
	lines := make([]string, len(e))
	for i, fault := range e {
		lines[i] = fmt.Sprintf("row %d: %s", fault.Row, fault.Message)
	}
	return strings.Join(lines, "\n")
}

// Doubt describes what may not be as its author meant, or returns "": a label's key
// in a heading's capitals, and the first asset tag that a spreadsheet may have
// formatted as a number. Either may also be right, so it is kept as it stands.
func (l *List) Doubt() string {
	var doubts []string
	if l.capitalised != "" {
		doubts = append(doubts, fmt.Sprintf("the column %q keeps the capitals of its key, and a key in lower case is another label", l.capitalised))
	}
	for i := range l.Invitations {
		if tag := l.Invitations[i].AssetTag; formatted.MatchString(tag) {
			doubts = append(doubts, fmt.Sprintf("row %d: the asset tag %q looks like a formatted number and is kept as it stands; "+
				"if that is wrong, format the column as text and import the list again", l.Rows[i], tag))
			break
		}
	}
	return strings.Join(doubts, "; ")
}

// Explain turns the broker's refusal of l.Invitations into [Errors]. It returns
// any other error as it is.
func (l *List) Explain(err error) error {
	refusal, ok := errors.AsType[*protocol.Error](err)
	if !ok || len(refusal.Rows) == 0 {
		return err
	}
	var faults Errors
	for _, fault := range refusal.Rows {
		if fault.Index < 0 || fault.Index >= len(l.Rows) {
			return err
		}
		faults = append(faults, RowError{l.Rows[fault.Index], fault.Message})
	}
	return faults
}

// Read reads a list in UTF-8, or in UTF-16 with a byte order mark.
func Read(r io.Reader) (*List, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder())), MaxSize+1))
	if err != nil {
		return nil, err
	}
	if len(text) > MaxSize {
		return nil, fmt.Errorf("the list is larger than %d MB; split it", MaxSize>>20)
	}
	text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	rows, titles := findHeader(append(text, '\n'))
	if rows == nil {
		return nil, errors.New("no row has a column titled ek_hash; save the list as CSV UTF-8, with a header such as ek_hash,name,asset_tag,location")
	}
	columns, err := readHeader(titles)
	if err != nil {
		return nil, Errors{{rows.row, err.Error()}}
	}
	return readBody(rows, columns)
}

func readBody(rows *sheet, columns *header) (*List, error) {
	list := new(List)
	var faults Errors
	leave := func(h *header) {
		faults = append(faults, h.misfits()...)
		list.capitalised = cmp.Or(list.capitalised, h.capitalised)
		for _, title := range h.ignored {
			if len(list.Ignored) < maxIgnored && !slices.Contains(list.Ignored, title) {
				list.Ignored = append(list.Ignored, title)
			}
		}
	}
	seen := map[string]int{}
	for cells := rows.next(); cells != nil; cells = rows.next() {
		if columns.skips(cells) {
			continue
		}
		if isHeader(cells) {
			next, err := readHeader(cells)
			if err != nil {
				return nil, append(faults, RowError{rows.row, err.Error()})
			}
			leave(columns)
			columns = next
			continue
		}
		invitation, err := columns.read(cells)
		if err == nil {
			columns.rows[len(cells)] = append(columns.rows[len(cells)], rows.row)
		}
		first, repeated := seen[invitation.EKHash]
		switch {
		case err != nil:
			faults = append(faults, RowError{rows.row, err.Error()})
		case !repeated:
			seen[invitation.EKHash] = len(list.Rows)
			list.Invitations, list.Rows = append(list.Invitations, invitation), append(list.Rows, rows.row)
		case !reflect.DeepEqual(invitation, list.Invitations[first]):
			faults = append(faults, RowError{rows.row, fmt.Sprintf("row %d has the same EK hash with other details", list.Rows[first])})
		}
		if len(list.Rows) > protocol.MaxInvitationRows {
			return nil, fmt.Errorf("the list has more than %d machines; split it", protocol.MaxInvitationRows)
		}
		if len(faults) >= maxErrors {
			return nil, append(faults, RowError{rows.row + 1, fmt.Sprintf("not checked from here on, after %d faulty rows", maxErrors)})
		}
	}
	if leave(columns); faults != nil {
		slices.SortStableFunc(faults, func(a, b RowError) int { return a.Row - b.Row })
		return nil, faults[:min(len(faults), maxErrors)]
	}
	if len(list.Rows) == 0 {
		return nil, errors.New("the list has a header but no machines")
	}
	return list, nil
}

// findHeader returns the first line that has the hash's title, split by whichever
// separator makes it widest, and a sheet that stands just after it. Lines are
// tried one by one, so that a stray quote in a title cannot hide the header.
func findHeader(text []byte) (rows *sheet, titles []string) {
	for above := 0; above < maxTitleRows && rows == nil; above++ {
		line, rest, _ := bytes.Cut(text, []byte("\n"))
		for _, separator := range ",;\t|" {
			if !slices.ContainsFunc(newSheet(line, separator, 0).next(), isHashTitle) {
				continue
			}
			s := newSheet(text, separator, above)
			if cells := s.next(); len(cells) > len(titles) && slices.ContainsFunc(cells, isHashTitle) {
				rows, titles = s, cells
			}
		}
		text = rest
	}
	return rows, titles
}

// A sheet reads rows and numbers them as a spreadsheet does: an empty line is a
// row, and a line break within a cell is not.
type sheet struct {
	csv         *csv.Reader
	row, offset int // offset is the row's number less its line's
}

func newSheet(text []byte, separator rune, above int) *sheet {
	r := csv.NewReader(bytes.NewReader(text))
	r.Comma, r.FieldsPerRecord, r.LazyQuotes, r.TrimLeadingSpace = separator, -1, true, separator != '\t'
	return &sheet{csv: r, offset: above}
}

// next returns nil at the end. With lazy quotes and any number of fields, no
// text is a syntax error.
func (s *sheet) next() []string {
	cells, err := s.csv.Read()
	if err != nil {
		return nil
	}
	line, _ := s.csv.FieldPos(0)
	s.row = line + s.offset
	for _, cell := range cells {
		s.offset -= strings.Count(cell, "\n")
	}
	return cells
}

var anyHash = regexp.MustCompile(`(?i)([0-9a-f]{2}[-: ]?){32}`)

// swallowsRows reports a cell whose quote was never closed, which would
// otherwise drop the cells and machines after it without a word.
func swallowsRows(cell string) bool {
	_, below, multiline := strings.Cut(cell, "\n")
	return multiline && (anyHash.MatchString(below) || strings.HasSuffix(cell, "\n") && strings.Contains(cell, `"`))
}
