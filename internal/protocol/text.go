package protocol

import (
	"strings"
	"unicode"
)

// MaxText bounds, in characters, one field of text from a device or an admin.
const MaxText = 200

// Clean makes untrusted text one bounded line with no control or invisible
// characters. Pages and spreadsheets must still escape it in their own ways.
func Clean(s string) string {
	if len(s) <= MaxText && s == strings.TrimSpace(s) && !strings.Contains(s, "  ") && !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' }) {
		return s // as nearly all text is
	}
	runes := []rune(strings.Join(strings.FieldsFunc(s, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " "))
	return strings.TrimSpace(string(runes[:min(len(runes), MaxText)]))
}

// Clean returns c with every field cleaned.
func (c Context) Clean() Context {
	for _, field := range []*string{&c.MAC, &c.Vendor, &c.Model, &c.Serial, &c.UUID, &c.EKHash, &c.Switch, &c.Port} {
		*field = Clean(*field)
	}
	return c
}
