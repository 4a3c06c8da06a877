package release

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const checkout = "../.."

// A page is a Markdown file, taken apart.
type page struct {
	name     string // within the checkout
	headings []string
	prose    string // all that is outside the blocks
	blocks   []*block
}

// A block is fenced code.
type block struct {
	heading, language, text string
	exempt, ran             bool
}

var headingLine = regexp.MustCompile(`^#+ (.*)`)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readPage(t *testing.T, name string) *page {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(checkout, name))
	check(t, err)
	p := &page{name: name}
	var open *block
	var heading, indent, previous string
	for line := range strings.Lines(string(text)) {
		before, language, fence := strings.Cut(line, "```")
		fence = fence && strings.TrimSpace(before) == ""
		switch {
		case fence && open == nil:
			open = &block{heading: heading, language: strings.TrimSpace(language), exempt: strings.Contains(previous, "<!-- not run: ")}
			p.blocks, indent = append(p.blocks, open), before
		case fence:
			open = nil
		case open != nil:
			open.text += strings.TrimPrefix(line, indent)
		default:
			if match := headingLine.FindStringSubmatch(line); match != nil {
				heading = match[1]
				p.headings = append(p.headings, heading)
			}
			p.prose += line
		}
		previous = line
	}
	if open != nil {
		t.Fatalf("%s: a block under %q is never closed", name, open.heading)
	}
	return p
}
