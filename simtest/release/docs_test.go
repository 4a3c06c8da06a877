package release

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"fleetidentity/packaging/helptext"
	"fleetidentity/simtest/markdown"
)

func allPages(t *testing.T) (pages []*markdown.Page) {
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		names, err := fs.Glob(os.DirFS(checkout), pattern)
		check(t, err)
		for _, name := range names {
			pages = append(pages, markdown.Read(t, name))
		}
	}
	if len(pages) == 0 {
		t.Fatal("found no pages")
	}
	return pages
}

var (
	codeSpan    = regexp.MustCompile("`([^`]+)`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)|(?:src|href)="([^"]+)"`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestLinksResolve(t *testing.T) {
	for _, p := range allPages(t) {
		for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(p.Prose, "code"), -1) {
			target := match[1] + match[2]
			if strings.Contains(target, ":") {
				continue
			}
			file, anchor, _ := strings.Cut(target, "#")
			if file == "" {
				file = filepath.Base(p.Name)
			}
			file = filepath.Join(filepath.Dir(p.Name), file)
			if _, err := os.Stat(filepath.Join(checkout, file)); err != nil {
				t.Errorf("%s links to %s, which does not exist", p.Name, target)
			} else if anchor != "" && !slices.ContainsFunc(markdown.Read(t, file).Headings, func(heading string) bool {
				return strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading), ""), " ", "-") == anchor
			}) {
				t.Errorf("%s links to %s, which has no such heading", p.Name, target)
			}
		}
	}
}

// A vocabulary is what can be typed.
type vocabulary struct {
	commands map[string]*helptext.Command
	makefile string // make's database
}

func readVocabulary(t *testing.T) vocabulary {
	// go test caches a result until something that the test looked at changes.
	for _, sources := range []string{"broker", "host", "manager", "mk", "Makefile"} {
		check(t, filepath.WalkDir(filepath.Join(checkout, sources), func(path string, _ fs.DirEntry, _ error) error {
			_, _ = os.Stat(path)
			return nil
		}))
	}
	// The folder is kept, because linking takes most of the time.
	const bin = "build/docs-test/"
	run(t, checkout, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", bin,
		"./host/fleet-host", "./host/fleet-agent", "./host/fleet-hostapi", "./broker/fleet-broker", "./broker/fleetctl", "./manager/fleet-manager")
	v := vocabulary{commands: map[string]*helptext.Command{}, makefile: run(t, checkout, "make", "--print-data-base", "--dry-run", "--no-builtin-rules", "clean")}
	for name := range helptext.Summaries {
		var err error
		v.commands[name], err = helptext.Read(filepath.Join(checkout, bin), name)
		check(t, err)
	}
	return v
}

var (
	quotedOrComment = regexp.MustCompile(`'[^'\n]*'|"[^"\n]*"|(?m:(^|\s)#.*)`)
	commandEnd      = regexp.MustCompile(`\n| \| |&&|\|\||;|\$\(|\)| >`)
	commandPrefix   = regexp.MustCompile(`^\s*(\$ |sudo |[A-Z_]+=\S* +)*([\w./]*bin/)?`)
	plainWord       = regexp.MustCompile(`^[a-z][a-z0-9-]*$`)
	flagWord        = regexp.MustCompile(`^--?[a-z][\w-]*`)
)

// faults checks each of our commands in some shell text, and counts them.
func (v vocabulary) faults(text string) (faults []error, checked int) {
	text = quotedOrComment.ReplaceAllString(strings.ReplaceAll(text, "\\\n", " "), "X")
	for _, line := range commandEnd.Split(text, -1) {
		words := strings.Fields(strings.NewReplacer("[", "", "]", "").Replace(commandPrefix.ReplaceAllString(line, "")))
		var err error
		switch {
		case len(words) < 2:
			continue
		case words[0] == "make":
			err = v.checkMake(words[1:])
		case v.commands[words[0]] != nil:
			err = checkCommand(v.commands[words[0]], words[1:])
		case strings.HasPrefix(words[0], "fleet") && plainWord.MatchString(words[0]) && flagWord.MatchString(words[1]):
			err = fmt.Errorf("there is no command %s", words[0])
		default:
			continue
		}
		if checked++; err != nil {
			faults = append(faults, fmt.Errorf("%s: %w", strings.Join(words, " "), err))
		}
	}
	return faults, checked
}

func (v vocabulary) checkMake(words []string) error {
	for _, word := range words {
		if variable, _, assigns := strings.Cut(word, "="); assigns {
			// The environment's variables are in the database too, so look for a use.
			if !regexp.MustCompile(`\$\(` + regexp.QuoteMeta(variable) + `\)|(?m:^UKI_VARIABLES = .*\b` + regexp.QuoteMeta(variable) + `\b)`).MatchString(v.makefile) {
				return fmt.Errorf("nothing reads the variable %s", variable)
			}
		} else if plainWord.MatchString(word) && !strings.Contains(v.makefile, "\n"+word+":") {
			return fmt.Errorf("there is no target %s", word)
		}
	}
	return nil
}

func checkCommand(c *helptext.Command, words []string) error {
	var flags []string
	for i, word := range words {
		if flag := flagWord.FindString(word); flag != "" {
			flags = append(flags, flag)
			continue
		}
		// "bash|zsh" offers several; the line goes on with the last.
		from := c
		for name := range strings.SplitSeq(word, "|") {
			if sub := from.Find(name); sub != nil {
				c = sub
			} else if len(from.Commands) > 0 && plainWord.MatchString(name) && (i == 0 || !flagWord.MatchString(words[i-1])) {
				return fmt.Errorf("%s has no command %s", from.Name(), name)
			}
		}
	}
	for _, flag := range flags {
		if !slices.Contains(c.Flags, flag) {
			return fmt.Errorf("%s has no flag %s", strings.Join(c.Path, " "), flag)
		}
	}
	return nil
}

func TestCommandsInTheDocsExist(t *testing.T) {
	v, total := readVocabulary(t), 0
	for _, p := range allPages(t) {
		var texts []string
		for _, b := range p.Blocks {
			if b.Language == "sh" || b.Language == "console" || b.Language == "" {
				texts = append(texts, b.Text)
			}
		}
		for _, span := range codeSpan.FindAllStringSubmatch(p.Prose, -1) {
			texts = append(texts, strings.NewReplacer("\n", " ", `\|`, "|").Replace(span[1]))
		}
		for _, text := range texts {
			faults, checked := v.faults(text)
			total += checked
			for _, fault := range faults {
				t.Errorf("%s: %v", p.Name, fault)
			}
		}
	}
	if total < 100 {
		t.Errorf("found only %d command lines in the docs", total)
	}

	for _, wrong := range []string{
		"fleetctl aprove", "fleetctl admin ad NAME", "sudo fleetctl --creds x hosts \\\n --stat active", "x=$(fleetctl ca list --jsn)",
		"fleet-broker serve --name x", "bin/fleet-enrol state", "fleet-link status --yaml", "fleet-agent --broker x", "fleet-enroll --tpm x",
		"make pakages", "make packages ARCHITECTURES=amd64",
	} {
		if faults, _ := v.faults(wrong); len(faults) != 1 {
			t.Errorf("%q has one fault, and the check found %v", wrong, faults)
		}
	}
}
