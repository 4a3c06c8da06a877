package store

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"fleetidentity/internal/protocol"
)

// Labels are a host's labels, or a selector: the labels that a host must all have.
type Labels map[string]string

const (
	maxLabels    = 32
	maxLabelText = 63
)

var labelKey = regexp.MustCompile(`^[\pL\pN][\pL\pN._/-]*$`)

// ParseLabels reads "key=value" pairs, separated by commas or new lines.
func ParseLabels(text string) (Labels, error) {
	labels := Labels{}
	for pair := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == '\n' }) {
		if pair = protocol.Clean(pair); pair == "" {
			continue
		}
		key, value, _ := strings.Cut(pair, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		if earlier, twice := labels[key]; twice && earlier != value {
			return nil, refuse("the label %q is given two values", key)
		}
		labels[key] = value
	}
	return labels, labels.check()
}

func (l Labels) check() error {
	if len(l) > maxLabels {
		return refuse("at most %d labels are allowed", maxLabels)
	}
	for key, value := range l {
		switch {
		case !labelKey.MatchString(key) || value == "" || value != protocol.Clean(value) || strings.ContainsAny(value, "=,"):
			return refuse("%q is not a label: write key=value, with commas between labels", strings.TrimSuffix(key+"="+value, "="))
		case max(utf8.RuneCountInString(key), utf8.RuneCountInString(value)) > maxLabelText:
			return refuse("the label %q has a key or value of more than %d characters", key, maxLabelText)
		}
	}
	return nil
}

// String returns the form that [ParseLabels] reads.
func (l Labels) String() string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(l)) {
		pairs = append(pairs, key+"="+l[key])
	}
	return strings.Join(pairs, ", ")
}

// Selects reports whether h has every label of l.
func (l Labels) Selects(h *Host) bool {
	for key, value := range l {
		if h.Labels[key] != value {
			return false
		}
	}
	return true
}

// SetLabels replaces a host's labels.
func (s *Store) SetLabels(ctx context.Context, actor, idOrName string, labels Labels) error {
	if err := labels.check(); err != nil {
		return err
	}
	return s.write(ctx, func(t *txn) {
		if h := t.find(idOrName); t.err == nil && !maps.Equal(h.Labels, labels) {
			t.change(h, func() { h.Labels = labels })
			t.audit(Event{Type: EventLabelled, Actor: actor, HostID: h.ID, HostName: h.Name, Detail: labels.String()})
		}
	})
}
