package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"fleetidentity/internal/protocol"
	"fleetidentity/internal/suggest"
)

const day = 24 * time.Hour

// span is a flag for a positive duration, which may be in days.
type span time.Duration

func (s *span) Type() string { return "DURATION" }

func (s *span) String() string {
	if *s == 0 {
		return ""
	}
	return strings.Replace(time.Duration(*s).String(), "h0m0s", "h", 1)
}

func (s *span) Set(text string) error {
	d, err := time.ParseDuration(text)
	if days, ok := strings.CutSuffix(text, "d"); ok {
		var n uint64
		n, err = strconv.ParseUint(days, 10, 16)
		d = time.Duration(n) * day
	}
	if err != nil || d < time.Second {
		return errors.New("a duration looks like 90m, 12h or 7d")
	}
	*s = span(d)
	return nil
}

// from returns the time that lies s after (sign 1) or before (sign -1) now, or
// zero if the flag was not given.
func (s *span) from(sign time.Duration) time.Time {
	if *s == 0 {
		return time.Time{}
	}
	return time.Now().Add(sign * time.Duration(*s))
}

// moment is a flag for a point in the past.
type moment struct {
	time.Time
	endOfDay bool // a bare date means its end, so that a range takes in both its dates
}

func (m *moment) Type() string   { return "TIME" }
func (m *moment) String() string { return stamp(m.Time) }

func (m *moment) Set(text string) (err error) {
	if ago := new(span); ago.Set(text) == nil {
		m.Time = ago.from(-1)
		return nil
	}
	for _, layout := range []string{time.DateOnly, "2006-01-02 15:04", time.DateTime, time.RFC3339} {
		if m.Time, err = time.ParseInLocation(layout, text, time.Local); err == nil {
			if layout == time.DateOnly && m.endOfDay {
				m.Time = m.AddDate(0, 0, 1).Add(-1)
			}
			return nil
		}
	}
	return errors.New(`a time looks like 2027-01-31, "2027-01-31 14:00" or, for so long ago, 7d`)
}

// choice is a flag for one of a few words.
type choice struct {
	value   *string
	allowed []string
}

func (c choice) Type() string   { return "WORD" }
func (c choice) String() string { return *c.value }

func (c choice) Set(text string) error {
	if *c.value = strings.ToLower(text); !slices.Contains(c.allowed, *c.value) {
		return fmt.Errorf("it is not one of %s%s", strings.Join(c.allowed, ", "), suggest.Hint(text, c.allowed))
	}
	return nil
}

func choiceFlag(cmd *cobra.Command, value *string, name, usage string, allowed ...string) {
	cmd.Flags().Var(choice{value, allowed}, name, usage+": "+strings.Join(allowed, ", "))
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(allowed, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}

// labels is a flag that may be repeated.
type labels map[string]string

func (l *labels) Type() string   { return "KEY=VALUE" }
func (l *labels) String() string { return labelText(*l) }

func (l *labels) Set(text string) error {
	key, value, ok := strings.Cut(text, "=")
	if !ok || key == "" {
		return errors.New("a label looks like team=render")
	}
	l.put(key, value)
	return nil
}

func (l *labels) put(key, value string) {
	if *l == nil {
		*l = labels{}
	}
	(*l)[key] = value
}

func bindingFlags(cmd *cobra.Command, b *protocol.Binding) {
	cmd.Flags().StringVar(&b.Name, "name", "", "the host's name (default a generated one)")
	cmd.Flags().StringVar(&b.AssetTag, "asset-tag", "", "the host's asset tag")
	cmd.Flags().StringVar(&b.Location, "location", "", "where the host stands")
	cmd.Flags().Var((*labels)(&b.Labels), "label", "a label; may be repeated")
}

func reasonFlag(cmd *cobra.Command, reason *string) {
	cmd.Flags().StringVar(reason, "reason", "", "why, for the audit log")
}

func dirFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "dir", "", "the broker's `folder`, on this machine")
}
