// Package span reads a duration as admins type it, for fleet-broker and fleetctl alike.
package span

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// Flag is a positive duration, which may be in days.
type Flag time.Duration

func (s *Flag) Type() string { return "DURATION" }

func (s *Flag) String() string {
	if *s == 0 {
		return ""
	}
	return strings.Replace(time.Duration(*s).String(), "h0m0s", "h", 1)
}

func (s *Flag) Set(text string) error {
	d, err := time.ParseDuration(text)
	if days, ok := strings.CutSuffix(text, "d"); ok {
		var n uint64
		n, err = strconv.ParseUint(days, 10, 16)
		d = time.Duration(n) * day
	}
	if err != nil || d < time.Second {
		return errors.New("a duration looks like 90m, 12h or 7d")
	}
	*s = Flag(d)
	return nil
}

// From returns the time that lies s after (sign 1) or before (sign -1) now, or
// zero if the flag was not given.
func (s *Flag) From(sign time.Duration) time.Time {
	if *s == 0 {
		return time.Time{}
	}
	return time.Now().Add(sign * time.Duration(*s))
}
