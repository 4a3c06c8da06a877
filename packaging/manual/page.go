package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"fleetidentity/packaging/helptext"
)

const exitStatus = "EXIT STATUS"

var sectionOrder = []string{"SYNOPSIS", "DESCRIPTION", "COMMANDS", "OPTIONS", "EXAMPLES", exitStatus, "SEE ALSO"}

// headings maps the start of a paragraph of help to its section. The match is dropped.
var headings = []struct {
	start   *regexp.Regexp
	section string
}{
	{regexp.MustCompile(`^Usage:\s`), "SYNOPSIS"},
	{regexp.MustCompile(`^(Available )?Commands:\n`), "COMMANDS"},
	{regexp.MustCompile(`^((Global )?Flags|Usage of .*):\n`), "OPTIONS"},
	{regexp.MustCompile(`^Examples:\n`), "EXAMPLES"},
	{regexp.MustCompile(`^Exit (status|codes):\s`), exitStatus},
	{regexp.MustCompile(`^Use ".*`), ""},
}

var (
	commandGroup = regexp.MustCompile(`^[A-Z][\w ]*:\n  [a-z]`)
	roff         = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "\t", "    ", "\n.", "\n\\&.")
)

// sections sorts the paragraphs of a help text under the headings of a man page.
func sections(help string) map[string][]string {
	sorted := map[string][]string{}
	for paragraph := range strings.SplitSeq(strings.Trim(help, "\n"), "\n\n") {
		section := "DESCRIPTION"
		if strings.HasPrefix(paragraph, "  -") {
			section = "OPTIONS"
		} else if commandGroup.MatchString(paragraph) {
			section = "COMMANDS"
		}
		for _, heading := range headings {
			if start := heading.start.FindString(paragraph); start != "" {
				section, paragraph = heading.section, paragraph[len(start):]
				break
			}
		}
		sorted[section] = append(sorted[section], paragraph)
	}
	return sorted
}

func pageName(c *helptext.Command) string { return strings.Join(c.Path, "-") }

// addPages adds the page of c, and of each command below it that has help of its
// own. One that states no exit status has its parent's.
func addPages(pages map[string]string, c *helptext.Command, parentStatus []string, version string) error {
	text := sections(c.Help)
	if text[exitStatus] == nil {
		text[exitStatus] = parentStatus
	}
	if text[exitStatus] == nil {
		return fmt.Errorf("%s --help states no exit status", strings.Join(c.Path, " "))
	}
	if text["SYNOPSIS"] == nil {
		text["SYNOPSIS"] = []string{strings.Join(c.Path, " ") + " [flags]"}
	}
	var related []string
	if len(c.Path) > 1 {
		related = append(related, c.Path[0]+"(1)")
	}
	for _, sub := range c.Commands {
		if sub.Help == c.Help || sub.Name() == "completion" {
			continue
		}
		related = append(related, pageName(sub)+"(1)")
		if err := addPages(pages, sub, text[exitStatus], version); err != nil {
			return err
		}
	}
	text["SEE ALSO"] = slices.DeleteFunc([]string{strings.Join(related, ", "), "The package fleetctl has the manual, in /usr/share/doc/fleetctl."},
		func(paragraph string) bool { return paragraph == "" })

	// No date, so that builds are reproducible; no hyphenation, so that flags can be copied.
	var page strings.Builder
	fmt.Fprintf(&page, ".TH %s 1 \"\" \"Fleet Identity %s\" \"Fleet Identity\"\n.nh\n.ad l\n", strings.ToUpper(pageName(c)), version)
	fmt.Fprintf(&page, ".SH NAME\n%s\n", roff.Replace(pageName(c)+" - "+c.Summary))
	for _, section := range sectionOrder {
		start := ".SH " + section
		for _, paragraph := range text[section] {
			mode := "fi"
			if strings.Contains("\n"+paragraph, "\n  ") {
				mode = "nf"
			}
			fmt.Fprintf(&page, "%s\n.%s%s\n", start, mode, roff.Replace("\n"+paragraph))
			start = ".PP"
		}
	}
	pages[pageName(c)] = page.String()
	return nil
}
