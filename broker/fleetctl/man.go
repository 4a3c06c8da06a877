package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"fleetidentity/internal/buildinfo"
)

// manCommand serves packaging. The pages are made from the help texts, so the
// two cannot differ, and carry no date, so that builds are reproducible.
func manCommand() *cobra.Command {
	return &cobra.Command{
		Use: "man DIR", Short: "Write a man page for each command", Hidden: true, Args: arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			err := os.MkdirAll(args[0], 0o755)
			walk(cmd.Root(), func(cmd *cobra.Command) {
				if err == nil && cmd.IsAvailableCommand() {
					err = os.WriteFile(filepath.Join(args[0], pageName(cmd)+".1"), []byte(manPage(cmd)), 0o644)
				}
			})
			return err
		},
	}
}

func pageName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

func manPage(cmd *cobra.Command) string {
	var page strings.Builder
	roff := strings.NewReplacer(`\`, `\e`, "-", `\-`, "\n.", "\n\\&.", "'", `\(aq`, "\n\n", "\n.sp\n")
	section := func(title, mode, text string) {
		if text = strings.TrimRight(text, "\n"); text != "" {
			fmt.Fprintf(&page, ".SH %s\n.%s\n%s\n", title, mode, roff.Replace(text))
		}
	}
	var commands string
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			commands += fmt.Sprintf("%-30s %s\n", pageName(sub)+"(1)", sub.Short)
		}
	}
	fmt.Fprintf(&page, ".TH %s 1 \"\" \"fleetctl %s\" \"Fleet Identity\"\n", strings.ToUpper(pageName(cmd)), buildinfo.Version)
	fmt.Fprintf(&page, ".SH NAME\n%s\n", roff.Replace(pageName(cmd)+" - "+cmd.Short))
	section("SYNOPSIS", "fi", cmd.UseLine())
	section("DESCRIPTION", "fi", cmd.Long)
	section("COMMANDS", "nf", commands)
	section("OPTIONS", "nf", cmd.LocalFlags().FlagUsagesWrapped(72)+cmd.InheritedFlags().FlagUsagesWrapped(72))
	section("EXAMPLES", "nf", cmd.Example)
	section(`"EXIT STATUS"`, "nf", strings.TrimPrefix(exitCodes, "Exit codes:\n"))
	return page.String()
}
