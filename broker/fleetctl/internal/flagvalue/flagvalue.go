// Package flagvalue reads the values of flags as admins type them. Each type is a pflag.Value.
package flagvalue

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"fleetidentity/broker/fleetctl/internal/display"
	"fleetidentity/broker/internal/span"
	"fleetidentity/internal/suggest"
)

// Moment is a flag for a point in the past.
type Moment struct {
	time.Time
	EndOfDay bool // a bare date means its end, so that a range takes in both its dates
}

func (m *Moment) Type() string   { return "TIME" }
func (m *Moment) String() string { return display.Stamp(m.Time) }

func (m *Moment) Set(text string) (err error) {
	if ago := new(span.Flag); ago.Set(text) == nil {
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

var errSeveral = errors.New(`it looks like several labels; give --label once for each, or quote the one value: 'KEY="VALUE"'`)

func (l *Labels) Set(text string) error {
	key, value, ok := strings.Cut(text, "=")
	if !ok || key == "" {
		return errors.New("a label looks like team=render")
	}
	if secondLabel.MatchString(value) {
		parts := strings.Split(value, `"`)
		if len(parts) != 3 || parts[0]+parts[2] != "" {
			return errSeveral
		}
		value = parts[1]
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

// A Filter is [Labels] to look for. What seems to be several is looked for as one,
// which a host may have.
type Filter struct {
	Labels
	Doubt error // to report if nothing is found
}

func (f *Filter) Set(text string) error {
	err := f.Labels.Set(text)
	if !errors.Is(err, errSeveral) {
		return err
	}
	key, value, _ := strings.Cut(text, "=")
	f.Put(key, value)
	f.Doubt = fmt.Errorf("no host matches --label %q: it looks like several labels; give --label once for each", text)
	return nil
}
