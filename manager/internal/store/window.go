package store

import (
	"strings"
	"time"
	_ "time/tzdata" // replicas must agree on a zone, whatever their machines have installed
)

// A Window is the hours of each day in which hosts may be rebooted, such as
// "22:00-05:00 Europe/Berlin". The zone is UTC if left out; empty means always.
type Window string

// closes returns when the window that is open at now ends, or the zero time if
// it is shut.
func (w Window) closes(now time.Time) (time.Time, error) {
	if w == "" {
		return now.AddDate(1, 0, 0), nil
	}
	from, rest, _ := strings.Cut(strings.Replace(string(w), "–", "-", 1), "-")
	to, zoneName, _ := strings.Cut(strings.TrimSpace(rest), " ")
	start, startErr := time.Parse("15:04", strings.TrimSpace(from))
	end, endErr := time.Parse("15:04", to)
	zone, zoneErr := time.LoadLocation(strings.TrimSpace(zoneName))
	if startErr != nil || endErr != nil || zoneErr != nil || zone == time.Local || start.Equal(end) {
		return time.Time{}, refuse("%q is not a window: write it like 22:00-05:00 Europe/Berlin", w)
	}
	// The clock on the wall decides: where summer time begins or ends, a time of day
	// may not exist, or may come twice.
	const day = 24 * 60
	minutesIn := func(t time.Time) int { return (60*(t.Hour()-start.Hour()) + t.Minute() - start.Minute() + day) % day }
	var closes time.Time
	for t := now.Truncate(time.Minute); minutesIn(t.In(zone)) < minutesIn(end); t = closes {
		closes = t.Add(time.Minute).UTC()
	}
	return closes, nil
}
