package suggest

import (
	"slices"
	"strings"
	"testing"

	"fleetidentity/internal/fingerprint"
)

func TestNearest(t *testing.T) {
	for typed, want := range map[string][]string{
		"abandn":                   {"abandon"},
		"Elehpant":                 {"elephant"},
		"umbrellla":                {"umbrella"},
		"umrb":                     {"umbrella"},
		"qqqqqq":                   nil,
		"":                         nil,
		strings.Repeat("a", 1<<20): nil,
	} {
		if got := Nearest(typed, fingerprint.List()); !slices.Equal(got, want) {
			t.Errorf("Nearest(%.20q) = %q, want %q", typed, got, want)
		}
	}
}

func TestHintNamesEveryTie(t *testing.T) {
	if got, want := Hint("bax", []string{"bag", "cat", "box"}), "; did you mean bag or box?"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
