package span

import (
	"testing"
	"time"
)

func TestSpan(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90m": 90 * time.Minute, "7d": 7 * day, "65535d": 65535 * day,
		"": 0, "3": 0, "0d": 0, "-1h": 0, "1.5d": 0, "2w": 0, "999999d": 0,
	} {
		var s Flag
		if err := s.Set(text); time.Duration(s) != want || (err == nil) != (want > 0) {
			t.Errorf("%q: got %v, %v", text, time.Duration(s), err)
		}
	}
}

// FuzzSpan demands that what a span prints reads back as the same span.
func FuzzSpan(f *testing.F) {
	f.Add("7d")
	f.Add("1h0m0.5s")
	f.Fuzz(func(t *testing.T, text string) {
		var s, again Flag
		if s.Set(text) == nil && (again.Set(s.String()) != nil || again != s) {
			t.Errorf("%q prints as %q", text, &s)
		}
	})
}
