package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"fleetidentity/broker/fleetctl/internal/display"
	"fleetidentity/internal/adminclient"
	"fleetidentity/internal/protocol"
)

// An act is one thing that an admin does to hosts.
type act struct {
	name, short, long string
	question          string // asked of a human first, if the act is destructive
	done              func(h *protocol.Host) string
}

var acts = []act{{
	name:     protocol.ActRevoke,
	short:    "Shut a host out",
	long:     "Every unexpired certificate of the host goes on the CRL, and none of its keys is signed again.\nThe way back is 'fleetctl reenrol'.",
	question: "Revoke",
	done:     func(h *protocol.Host) string { return "Revoked " + h.Name + "." },
}, {
	name:     protocol.ActRetire,
	short:    "Take a host out of service",
	long:     "Its certificates are revoked, and it is listed as retired.",
	question: "Retire",
	done:     func(h *protocol.Host) string { return "Retired " + h.Name + "." },
}, {
	name:  protocol.ActRotate,
	short: "Have a host change its key",
	long:  "The host makes a new key at its next check-in, with no human, and keeps its host ID.\nThe request lasts 24 hours; repeating it changes nothing.",
	done:  func(h *protocol.Host) string { return "Rotation of " + h.Name + ": " + rotationText(h.Rotation) + "." },
}, {
	name:     protocol.ActReenrol,
	short:    "Order a host to enrol again",
	long:     "The host makes a new key and shows new words, and keeps its host ID once you approve them.\nThe order lasts 30 days.",
	question: "Order a new enrolment of",
	done: func(h *protocol.Host) string {
		return "Ordered " + h.Name + " to enrol again. Approve the words that it shows."
	},
}, {
	name:  protocol.ActAllow,
	short: "Let a long-expired host renew",
	long:  "A host whose certificate ended before the grace period may renew once.",
	done: func(h *protocol.Host) string {
		if !h.Allowed {
			return h.Name + " has not expired, and needs no leave to renew."
		}
		return "Allowed " + h.Name + " to renew."
	},
}, {
	name:     protocol.ActAdopt,
	short:    "Take back a host that a restore has lost",
	long:     "'fleetctl hosts --state unknown' lists the hosts that hold our certificate but are not in the journal.\nAn adopted host keeps its host ID. Check that it was not revoked in the records that were lost.",
	question: "Adopt",
	done:     func(h *protocol.Host) string { return "Adopted " + h.Name + ", host ID " + h.ID + "." },
}}

func (a *app) actCommands() (commands []*cobra.Command) {
	for _, act := range acts {
		var reason string
		var status, all bool
		cmd := &cobra.Command{
			Use: act.name + " HOST...", Short: act.short, Long: act.short + ".\n\n" + act.long,
			Args: cobra.ArbitraryArgs, ValidArgsFunction: a.completeHost,
		}
		reasonFlag(cmd, &reason)
		switch act.name {
		case protocol.ActRotate:
			cmd.Flags().BoolVar(&status, "status", false, "only show the rotations of these hosts, or of all")
		case protocol.ActAdopt:
			cmd.Flags().BoolVar(&all, "all", false, "adopt every unknown host")
		}
		cmd.RunE = a.online(func(ctx context.Context, names []string) error {
			if status {
				return a.rotationStatus(ctx, names)
			}
			if all && len(names) > 0 {
				return usagef("--all takes no names")
			}
			if !all && len(names) == 0 {
				return usagef("name the hosts to %s, by name or host ID", act.name)
			}
			find := a.findHosts
			if act.name == protocol.ActAdopt {
				find = a.findUnknown
			}
			hosts, err := find(ctx, names)
			if err != nil {
				return err
			}
			return a.act(ctx, act, hosts, reason)
		})
		commands = append(commands, cmd)
	}
	return commands
}

func (a *app) act(ctx context.Context, act act, hosts []protocol.Host, reason string) error {
	if len(hosts) == 0 {
		a.note("No host waits to be adopted.")
		return nil
	}
	if act.question != "" && a.asks() {
		a.preview(hosts, "NAME,HOST ID,STATE,ASSET TAG,LOCATION", func(h *protocol.Host) []string {
			return []string{h.Name, h.ID, h.State, h.AssetTag, h.Location}
		})
		if err := a.confirm("%s %s?", act.question, display.Plural(len(hosts), "host")); err != nil {
			return err
		}
	}
	return a.inTurn(hosts, func(host protocol.Host) error {
		outcome, err := a.broker.Act(ctx, host.ID, act.name, reason)
		if err != nil {
			return fmt.Errorf("%s: %w", host.Name, err)
		}
		_ = a.result(outcome, "%s", act.done(&outcome.Host)) // main reports it
		if outcome.Warning != "" {
			a.note("Warning: %s", outcome.Warning)
		}
		return nil
	})
}

// inTurn acts on each item. Each result is printed at once, so that after a Ctrl-C the
// screen shows what was done. A refusal does not spare the items after it. A
// broker that gives no answer does, because each would wait for its own time-out.
func (a *app) inTurn[T any](items []T, do func(T) error) error {
	var failed []error
	for i, item := range items {
		err := do(item)
		_ = a.out.Flush() // main reports it
		failed = append(failed, err)
		if left := len(items) - i - 1; left > 0 && errors.Is(err, adminclient.ErrUnreachable) {
			return fmt.Errorf("%w\n%d of %d were not tried", errors.Join(failed...), left, len(items))
		}
	}
	return errors.Join(failed...)
}

func (a *app) rotationStatus(ctx context.Context, names []string) error {
	hosts, err := a.findHosts(ctx, names)
	if len(names) == 0 {
		err = a.broker.Hosts(ctx, adminclient.HostFilter{}, func(h *protocol.Host) {
			if h.Rotation != nil {
				hosts = append(hosts, *h)
			}
		})
	}
	if err != nil {
		return err
	}
	return a.list(itemsOf(hosts), "No host was asked to rotate.", "NAME,CAN ROTATE,LAST RECEIPT,ROTATION", func(h *protocol.Host) []string {
		can := "no"
		if slices.Contains(h.Capabilities, protocol.CapRotate) {
			can = "yes"
		}
		return []string{h.Name, can, h.Receipt, rotationText(h.Rotation)}
	})
}
