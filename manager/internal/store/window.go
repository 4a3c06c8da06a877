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
	year, month, today := now.In(zone).Date()
	for day := today - 1; day <= today; day++ {
		opens := time.Date(year, month, day, start.Hour(), start.Minute(), 0, 0, zone)
		closes := time.Date(year, month, day, end.Hour(), end.Minute(), 0, 0, zone)
		if end.Before(start) {
			closes = closes.AddDate(0, 0, 1)
		}
		if !now.Before(opens) && now.Before(closes) {
			return closes.UTC(), nil
		}
	}
	return time.Time{}, nil
}
