// Package helptext learns a command's subcommands and flags by asking it for its
// --help. The man pages, the completions and the check of the docs all start from
// [Read], so none of them can differ from the program.
package helptext

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Summaries has one line for each command that we ship.
var Summaries = map[string]string{
	"fleet-host":    "the host's boot commands in one file",
	"fleet-enrol":   "give this machine its identity",
	"fleet-renew":   "check in with the broker, and renew the host's certificate",
	"fleet-link":    "keep the 802.1X and MACsec link to the root disk",
	"fleet-agent":   "report to the fleet's manager",
	"fleet-hostapi": "tell the kiosk's browser who this host is",
	"fleet-broker":  "enrol hosts and renew their certificates",
	"fleet-manager": "keep the inventory, run rollouts and serve the console",
	"fleetctl":      "approve, list and look after the hosts of a fleet",
}

// inHost is the commands that are names of fleet-host.
var inHost = []string{"fleet-enrol", "fleet-renew", "fleet-link"}

// A Command is a program or one of its subcommands.
type Command struct {
	Path     []string // as typed: fleetctl, admin, add
	Summary  string
	Help     string   // the same as its parent's, if it has none of its own
	Flags    []string // with their dashes
	Commands []*Command

	file string
}

var (
	flagLine = regexp.MustCompile(`(?m)^ +(-[\w-]+(?:, -[\w-]+)*)`)
	longFlag = regexp.MustCompile(`--[a-z][\w-]*`)
	// An indented line of a list of commands: "  status [--json]  show the state".
	commandLine = regexp.MustCompile(`(?m)^  ([a-z][a-z-]*)(?: \[.*?\])? +(\w.*)$`)
)

// Read describes the command of that name, whose binary is in the folder bin.
func Read(bin, name string) (*Command, error) {
	c := &Command{Path: []string{name}, Summary: Summaries[name], file: filepath.Join(bin, name)}
	if slices.Contains(inHost, name) {
		c.file = filepath.Join(bin, "fleet-host")
	}
	return c, c.read("")
}

// Run runs the command with more arguments, and returns both of its streams.
func (c *Command) Run(args ...string) (string, error) {
	cmd := exec.Command(c.file)
	cmd.Args = slices.Concat(c.Path, args)
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, out)
	}
	return string(out), nil
}

// Find returns the subcommand of that name, or nil.
func (c *Command) Find(name string) *Command {
	for _, sub := range c.Commands {
		if sub.Name() == name {
			return sub
		}
	}
	return nil
}

// Name returns the last word of the command's path.
func (c *Command) Name() string { return c.Path[len(c.Path)-1] }

func (c *Command) read(parentHelp string) (err error) {
	if c.Help, err = c.Run("--help"); err != nil {
		return err
	}
	c.readFlags()
	if c.Help == parentHelp {
		return nil
	}
	usageLine := regexp.MustCompile(`(?m)^  ` + strings.Join(c.Path, " ") + ` ([a-z][a-z-]*) +(--.*)$`)
	for paragraph := range strings.SplitSeq(c.Help, "\n\n") {
		pattern := commandLine
		if strings.HasPrefix(paragraph, "Usage:") {
			pattern = usageLine
		} else if strings.HasPrefix(paragraph, "Example") {
			continue
		}
		for _, match := range pattern.FindAllStringSubmatch(paragraph, -1) {
			if match[1] == "help" || match[1] == c.Path[0] || c.Find(match[1]) != nil {
				continue
			}
			sub := &Command{Path: append(slices.Clone(c.Path), match[1]), Summary: match[2], file: c.file}
			if pattern == usageLine {
				sub.Summary = c.Summary
			}
			if err := sub.read(c.Help); err != nil {
				return err
			}
			c.Commands = append(c.Commands, sub)
		}
	}
	return nil
}

// readFlags takes the flags from the lines that list them, not from prose or
// examples, which may name another command's.
func (c *Command) readFlags() {
	c.Flags = []string{"--help"}
	for _, match := range flagLine.FindAllStringSubmatch(c.Help, -1) {
		for flag := range strings.SplitSeq(match[1], ", ") {
			if len(flag) > 2 { // package flag prints one dash, and takes two
				flag = "--" + strings.TrimLeft(flag, "-")
			}
			c.Flags = append(c.Flags, flag)
		}
	}
	for _, line := range commandLine.FindAllStringSubmatch(c.Help, -1) {
		c.Flags = append(c.Flags, longFlag.FindAllString(strings.TrimSuffix(line[0], line[2]), -1)...)
	}
	if len(c.Path) == 1 {
		c.Flags = append(c.Flags, "--version")
	}
	slices.Sort(c.Flags)
	c.Flags = slices.Compact(c.Flags)
}
