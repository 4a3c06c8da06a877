package display

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

const day = 24 * time.Hour

// Labels is labels as one line, sorted.
func Labels(labels map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	return strings.Join(pairs, ", ")
}

// Prefixed returns text after prefix, or nothing if there is no text.
func Prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

// Join joins the parts that are not empty.
func Join(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}

// Stamp is a time in the admin's own zone.
func Stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format("2006-01-02 15:04 MST")
}

// Relative is a time as "3d ago" or "in 5h".
func Relative(t time.Time) string {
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

// Plural counts a noun whose plural ends in s.
func Plural[N int | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
