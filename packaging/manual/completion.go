package main

import (
	"fmt"
	"slices"
	"strings"

	"fleetidentity/packaging/helptext"
)

// A shell says where its completions go, and how to offer a fixed list of words
// beside file names. In both, [1] is the command's name and [2] the words.
type shell struct{ name, file, offer string }

var shells = []shell{
	{"bash", "bash-completion/completions/%s", "complete -o default -W '%[2]s' %[1]s\n"},
	{"zsh", "zsh/site-functions/_%s", "#compdef %[1]s\n_alternative 'words:argument:(%[2]s)' 'files:file:_files'\n"},
	{"fish", "fish/vendor_completions.d/%s.fish", "complete -c %[1]s -a '%[2]s'\n"},
}

// completions returns a script for each shell, by its path: the command's own,
// if it can write them.
func completions(c *helptext.Command) (map[string]string, error) {
	words := slices.Clone(c.Flags)
	for _, sub := range c.Commands {
		words = append(append(words, sub.Name()), sub.Flags...)
	}
	slices.Sort(words)
	list := strings.Join(slices.Compact(words), " ")

	files := map[string]string{}
	for _, shell := range shells {
		script := fmt.Sprintf(shell.offer, c.Name(), list)
		if own := c.Find("completion"); own != nil {
			var err error
			if script, err = own.Run(shell.name); err != nil {
				return nil, err
			}
		}
		files[fmt.Sprintf(shell.file, c.Name())] = script
	}
	// Debian's zsh does not look in /usr/share/zsh/site-functions, and Fedora's only there.
	files["zsh/vendor-completions/_"+c.Name()] = files["zsh/site-functions/_"+c.Name()]
	return files, nil
}
