// Package flagvalue reads the values of flags as admins type them. Each type is a pflag.Value.
package flagvalue

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"fleetidentity/broker/fleetctl/internal/display"
	"fleetidentity/internal/suggest"
)

const day = 24 * time.Hour

// Span is a flag for a positive duration, which may be in days.
type Span time.Duration

func (s *Span) Type() string { return "DURATION" }

func (s *Span) String() string {
	if *s == 0 {
		return ""
	}
	return strings.Replace(time.Duration(*s).String(), "h0m0s", "h", 1)
}

func (s *Span) Set(text string) error {
	d, err := time.ParseDuration(text)
	if days, ok := strings.CutSuffix(text, "d"); ok {
		var n uint64
		n, err = strconv.ParseUint(days, 10, 16)
		d = time.Duration(n) * day
	}
	if err != nil || d < time.Second {
		return errors.New("a duration looks like 90m, 12h or 7d")
	}
	*s = Span(d)
	return nil
}

// From returns the time that lies s after (sign 1) or before (sign -1) now, or
// zero if the flag was not given.
func (s *Span) From(sign time.Duration) time.Time {
	if *s == 0 {
		return time.Time{}
	}
	return time.Now().Add(sign * time.Duration(*s))
}

// Moment is a flag for a point in the past.
type Moment struct {
	time.Time
	EndOfDay bool // a bare date means its end, so that a range takes in both its dates
}

func (m *Moment) Type() string   { return "TIME" }
func (m *Moment) String() string { return display.Stamp(m.Time) }

func (m *Moment) Set(text string) (err error) {
	if ago := new(Span); ago.Set(text) == nil {
		m.Time = ago.From(-1)
		return nil
	}
	for _, layout := range []string{time.DateOnly, "2006-01-02 15:04", time.DateTime, "2006-01-02T15:04", "2006-01-02T15:04:05", time.RFC3339} {
		if m.Time, err = time.ParseInLocation(layout, text, time.Local); err == nil {
			if layout == time.DateOnly && m.EndOfDay {
				m.Time = m.AddDate(0, 0, 1).Add(-1)
			}
			return nil
		}
	}
	return errors.New(`a time looks like 2027-01-31, "2027-01-31 14:00" or, for so long ago, 7d`)
}

// Choice is a flag for one of a few words.
type Choice struct {
	Value   *string
	Allowed []string
}

func (c Choice) Type() string   { return "WORD" }
func (c Choice) String() string { return *c.Value }

func (c Choice) Set(text string) error {
	if *c.Value = strings.ToLower(text); !slices.Contains(c.Allowed, *c.Value) {
		return fmt.Errorf("it is not one of %s%s", strings.Join(c.Allowed, ", "), suggest.Hint(text, c.Allowed))
	}
	return nil
}

// Labels is a flag that may be repeated.
type Labels map[string]string

func (l *Labels) Type() string   { return "KEY=VALUE" }
func (l *Labels) String() string { return display.Labels(*l) }

// secondLabel finds what a list prints, and a spreadsheet's labels column takes, as two labels.
var secondLabel = regexp.MustCompile(`[,;] *[\w./-]+=`)

func (l *Labels) Set(text string) error {
	key, value, ok := strings.Cut(text, "=")
	if !ok || key == "" {
		return errors.New("a label looks like team=render")
	}
	if secondLabel.MatchString(value) {
		return errors.New("it looks like several labels; give --label once for each")
	}
	l.Put(key, value)
	return nil
}

// Put sets one label.
func (l *Labels) Put(key, value string) {
	if *l == nil {
		*l = Labels{}
	}
	(*l)[key] = value
}
