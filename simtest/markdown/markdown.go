// Package markdown takes the project's pages apart, so that tests can check them
// and run their commands as they stand.
//
// A line before an sh block can say that [Page.Finished] must not ask for it:
// "<!-- not run: WHY -->", or "<!-- run by: ANOTHER TEST -->".
package markdown

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// A Page is a Markdown file.
type Page struct {
	Name     string // within the checkout
	Headings []string
	Prose    string // all that is outside the blocks
	Blocks   []*Block
}

// A Block is fenced code.
type Block struct {
	Language, Text string

	heading         string
	left, elsewhere bool // it has yet to be run; by another test
}

var headingLine = regexp.MustCompile(`^#+ (.*)`)

// Read reads a page of the checkout, for a test that is two folders below its top.
func Read(t testing.TB, name string) *Page {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("../..", name))
	if err != nil {
		t.Fatal(err)
	}
	p := &Page{Name: name}
	var open *Block
	var heading, indent, previous string
	for line := range strings.Lines(string(text)) {
		before, language, fence := strings.Cut(line, "```")
		fence = fence && strings.TrimSpace(before) == ""
		switch {
		case fence && open == nil:
			open = &Block{heading: heading, Language: strings.TrimSpace(language), elsewhere: strings.Contains(previous, "<!-- run by: ")}
			open.left = open.Language == "sh" && !strings.Contains(previous, "<!-- not run: ")
			p.Blocks, indent = append(p.Blocks, open), before
		case fence:
			open = nil
		case open != nil:
			open.Text += strings.TrimPrefix(line, indent)
		default:
			if match := headingLine.FindStringSubmatch(line); match != nil {
				heading = match[1]
				p.Headings = append(p.Headings, heading)
			}
			p.Prose += line
		}
		previous = line
	}
	if open != nil {
		t.Fatalf("%s: a block under %q is never closed", name, open.heading)
	}
	return p
}

// Next returns the first commands under a heading that it has not returned before.
func (p *Page) Next(t testing.TB, heading string) string {
	t.Helper()
	for _, b := range p.Blocks {
		if b.heading == heading && b.left {
			b.left = false
			return b.Text
		}
	}
	t.Fatalf("%s has no more commands under %q", p.Name, heading)
	return ""
}

// Finished fails the test if the page has commands that were left out.
func (p *Page) Finished(t testing.TB) {
	t.Helper()
	for _, b := range p.Blocks {
		if b.left && !b.elsewhere {
			t.Errorf("%s: nothing ran these commands under %q:\n%s", p.Name, b.heading, b.Text)
		}
	}
}
