package main

import (
	"strings"

	"github.com/spf13/cobra"

	"fleetidentity/broker/fleetctl/internal/flagvalue"
	"fleetidentity/internal/protocol"
)

func bindingFlags(cmd *cobra.Command, b *protocol.Binding) {
	cmd.Flags().StringVar(&b.Name, "name", "", "the host's name (default a generated one)")
	cmd.Flags().StringVar(&b.AssetTag, "asset-tag", "", "the host's asset tag")
	cmd.Flags().StringVar(&b.Location, "location", "", "where the host stands")
	cmd.Flags().Var((*flagvalue.Labels)(&b.Labels), "label", "a label; may be repeated")
}

func reasonFlag(cmd *cobra.Command, reason *string) {
	cmd.Flags().StringVar(reason, "reason", "", "why, for the audit log")
}

func dirFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "dir", "", "the broker's `folder`, on this machine")
}

func choiceFlag(cmd *cobra.Command, value *string, name, usage string, allowed ...string) {
	cmd.Flags().Var(flagvalue.Choice{Value: value, Allowed: allowed}, name, usage+": "+strings.Join(allowed, ", "))
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(allowed, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}
