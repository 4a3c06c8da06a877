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
	maxLabelText = protocol.MaxText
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
	return labels, labels.check(nil)
}

// check passes whatever is also in had: the broker allows more.
func (l Labels) check(had Labels) error {
	if len(l) > maxLabels {
		return refuse("at most %d labels are allowed", maxLabels)
	}
	for key, value := range l {
		switch old, known := had[key]; {
		case known && old == value:
		case !labelKey.MatchString(key) || value == "" || value != protocol.Clean(value) || strings.Contains(value, ","):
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
	return s.EditLabels(ctx, actor, idOrName, func(l Labels) {
		clear(l)
		maps.Copy(l, labels)
	})
}

// EditLabels lets edit change a host's labels, with no other writer in between.
func (s *Store) EditLabels(ctx context.Context, actor, idOrName string, edit func(Labels)) error {
	return s.write(ctx, func(t *txn) {
		h := t.find(idOrName)
		if t.err != nil {
			return
		}
		labels := Labels{}
		maps.Copy(labels, h.Labels)
		edit(labels)
		if t.ok(labels.check(h.Labels)) && !maps.Equal(h.Labels, labels) {
			t.change(h, func() { h.Labels = labels })
			t.audit(Event{Type: EventLabelled, Actor: actor, HostID: h.ID, HostName: h.Name, Detail: labels.String()})
		}
	})
}
