package main

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"fleetidentity/broker/fleetctl/internal/display"
	"fleetidentity/internal/protocol"
)

func (a *app) pendingCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "pending",
		Short: "List the machines that wait for approval",
		Long: `List the machines that wait for approval, oldest first.

The table shows two of the six words: read the rest from the machine's screen.
Model, serial, MAC and switch port are the machine's own claims.`,
		RunE: a.online(func(ctx context.Context, _ []string) error {
			waiting, err := a.broker.Pending(ctx, "")
			if err != nil {
				return err
			}
			return a.list(itemsOf(waiting), "No machine is waiting.", "ID,WORDS,MODEL,SERIAL,MAC,SWITCH PORT,ADDRESS,PROOF,ASKED,NOTE", func(p *protocol.Pending) []string {
				words, c := strings.Fields(p.Fingerprint), p.Context
				return []string{p.ID, strings.Join(words[:min(2, len(words))], " ") + " ...", model(c), c.Serial, c.MAC,
					display.Join(" ", c.Switch, c.Port), p.Address, string(p.Attestation.Proof), display.Relative(p.RequestedAt), pendingNote(p)}
			})
		}),
	}
}

func (a *app) denyCommand() *cobra.Command {
	var all bool
	var from, reason string
	cmd := &cobra.Command{
		Use:     "deny ID... | --from ADDRESS | --all",
		Short:   "Turn waiting machines away",
		Long:    "Turn waiting machines away. A denied machine says so, and may ask again after ten minutes.",
		Example: "  fleetctl deny --from 192.0.2.0/24 --reason 'not ours'",
		Args:    arguments(0, many),
	}
	cmd.Flags().BoolVar(&all, "all", false, "deny every waiting request")
	cmd.Flags().StringVar(&from, "from", "", "deny the requests from this `address` or network")
	reasonFlag(cmd, &reason)
	cmd.RunE = a.online(func(ctx context.Context, ids []string) error {
		if (len(ids) > 0) == (all || from != "") || all && from != "" {
			return usagef("give one of: IDs from 'fleetctl pending', --from or --all")
		}
		pick := func(p protocol.Pending) bool { return all || slices.Contains(ids, p.ID) }
		if from != "" {
			network, err := parseNetwork(from)
			if err != nil {
				return usagef("--from %q is not an IP address or a network such as 192.0.2.0/24", from)
			}
			pick = func(p protocol.Pending) bool {
				address, err := parseNetwork(p.Address)
				return err == nil && network.Contains(address.Addr())
			}
		}
		return a.deny(ctx, ids, pick, reason)
	})
	return cmd
}

// deny acts on the IDs that it has listed, so that a machine that arrives while
// the question stands is not denied unseen. Each of named must be waiting.
func (a *app) deny(ctx context.Context, named []string, pick func(protocol.Pending) bool, reason string) error {
	waiting, err := a.broker.Pending(ctx, "")
	if err != nil {
		return err
	}
	var ids []string
	for _, p := range waiting {
		if pick(p) {
			ids = append(ids, p.ID)
		}
	}
	for _, id := range named {
		if !slices.Contains(ids, id) {
			return errors.New("no waiting request has the ID " + id + "; nothing was denied")
		}
	}
	denied := 0
	if len(ids) > 0 {
		if err := a.confirm("Deny %s?", display.Plural(len(ids), "request")); err != nil {
			return err
		}
		if denied, err = a.broker.DenyMany(ctx, ids, reason); err != nil {
			return err
		}
	}
	return a.result(protocol.Count{Count: denied}, "Denied %s.", display.Plural(denied, "request"))
}

func parseNetwork(text string) (netip.Prefix, error) {
	if address, err := netip.ParseAddr(text); err == nil {
		address = address.Unmap()
		return address.Prefix(address.BitLen())
	}
	return netip.ParsePrefix(text)
}
