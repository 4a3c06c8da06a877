package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"fleetidentity/broker/fleetctl/internal/display"
	"fleetidentity/internal/fingerprint"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/suggest"
)

func (a *app) approveCommand() *cobra.Command {
	var approval protocol.Approval
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "approve WORD WORD WORD WORD WORD WORD | --invited",
		Short: "Give a waiting machine its identity",
		Long: `Give a waiting machine its identity.

Type the six words from the machine's screen, in any letter case; four letters
of each are enough. With --invited, approve every machine that proved the EK of
an open invitation.`,
		Example: "  fleetctl approve lunar brisk oval velvet canyon mirror --name studio-7 --asset-tag A-1042\n  fleetctl approve --invited",
		Args:    cobra.ArbitraryArgs,
		// Completions come from the word list: the queue must never supply a word.
		ValidArgsFunction: func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			words := slices.DeleteFunc(slices.Clone(fingerprint.List()), func(w string) bool { return !strings.HasPrefix(w, strings.ToLower(typed)) })
			return words, cobra.ShellCompDirectiveNoFileComp
		},
	}
	bindingFlags(cmd, &approval.Binding)
	flags := cmd.Flags()
	flags.BoolVar(&approval.Invited, "invited", false, "approve the invited machines, without words")
	flags.StringVar(&approval.Replace, "replace", "", "take over this `HOST`'s ID, name and root disk, and revoke its key")
	flags.BoolVar(&approval.NewHost, "new-host", false, "make a new identity, though the TPM was another host's")
	flags.StringVar(&approval.Override, "override", "", "approve though the TPM is not proved, for this `reason`")
	flags.BoolVar(&dryRun, "dry-run", false, "show what would be approved, and stop")
	cmd.RunE = a.online(func(ctx context.Context, words []string) error {
		if err := cmp.Or(a.excludes("invited", "name", "asset-tag", "replace", "override"), a.excludes("replace", "new-host")); err != nil {
			return err
		}
		switch {
		case approval.Invited && len(words) > 0:
			return usagef("--invited takes no words")
		case approval.Invited:
			return a.approveInvited(ctx, approval, dryRun)
		case len(words) == 0 && a.asks():
			words = []string{a.ask("The six words on the machine's screen: ")}
		case len(words) == 0:
			return usagef("give the six words from the machine's screen, or --invited")
		}
		return a.approveWords(ctx, strings.Join(words, " "), approval, dryRun)
	})
	return cmd
}

func (a *app) approveWords(ctx context.Context, typed string, approval protocol.Approval, dryRun bool) (err error) {
	if approval.Words, err = fingerprint.Parse(strings.TrimPrefix(strings.TrimSpace(typed), "fingerprint:")); err != nil {
		if typo, ok := errors.AsType[*fingerprint.UnknownWordError](err); ok {
			return fmt.Errorf("%w%s", err, suggest.Hint(typo.Word, fingerprint.List()))
		}
		return err
	}
	waiting, err := a.broker.Pending(ctx, approval.Words)
	if err != nil {
		return err
	}
	if len(waiting) != 1 {
		return errors.New("no waiting machine shows these words, so nothing was approved; read them from its screen again")
	}
	p := &waiting[0]
	question := "Approve this machine" + display.Prefixed(" as ", approval.Name)
	if approval.Replace != "" {
		old, err := a.findHost(ctx, approval.Replace)
		if err != nil {
			return err
		}
		question = "Revoke the key of " + old.Name + " and give its identity to this machine"
	}
	if dryRun && a.json {
		return a.printJSON(p)
	}
	if dryRun || a.asks() {
		details := append(machineFields(p.Attestation, p.Context), display.Fields{{"Address", p.Address}, {"Asked", display.Relative(p.RequestedAt)}, {"Note", pendingNote(p)}}...)
		if dryRun {
			details.Print(a.out)
			return nil
		}
		details.Print(a.errs)
	}
	if err := missingChoice(p, approval); err != nil {
		return err
	}
	if err := a.confirm("%s?", question); err != nil {
		return err
	}
	host, err := a.broker.Approve(ctx, p.ID, approval)
	if err != nil {
		return err
	}
	return a.result(host, "Approved %s, host ID %s.", host.Name, host.ID)
}

// missingChoice names the flag that the broker would refuse to do without.
func missingChoice(p *protocol.Pending, approval protocol.Approval) error {
	if p.Was != nil && p.Reenrols == nil && approval.Replace == "" && !approval.NewHost {
		return fmt.Errorf("this machine was %s: add --replace %s to keep its host ID and root disk, or --new-host", hostText(p.Was), argument(p.Was))
	}
	if p.NeedsOverride && approval.Override == "" {
		return fmt.Errorf("this machine's TPM is neither invited nor from a trusted vendor%s; to approve it all the same, add --override REASON", display.Prefixed(": ", p.Attestation.Note))
	}
	return nil
}

// argument names a host in a command to be pasted. A retired host's name may be another's by now.
func argument(h *protocol.HostRef) string {
	if h.State == protocol.StateRetired || strings.Contains(h.Name, " ") {
		return h.ID
	}
	return h.Name
}

func (a *app) approveInvited(ctx context.Context, approval protocol.Approval, dryRun bool) error {
	const none, header = "No invited machine is waiting.", "NAME,ASSET TAG,LOCATION,SERIAL,MAC,PROOF,NOTE"
	row := func(p *protocol.Pending) []string {
		return []string{p.Invitation.Name, p.Invitation.AssetTag, p.Invitation.Location, p.Context.Serial, p.Context.MAC, string(p.Attestation.Proof), pendingNote(p)}
	}
	waiting, err := a.broker.Invited(ctx)
	if err != nil {
		return err
	}
	if dryRun || len(waiting) == 0 {
		return a.list(itemsOf(waiting), none, header, row)
	}
	if a.asks() {
		a.preview(waiting, header, row)
		if err := a.confirm("Approve %s?", display.Plural(len(waiting), "invited machine")); err != nil {
			return err
		}
	}
	var hosts []protocol.Host
	var failed []error
	for i, result := range a.broker.ApproveInvited(ctx, waiting, approval) {
		if result.Err == nil {
			hosts = append(hosts, result.Host)
			continue
		}
		invitation := waiting[i].Invitation
		failed = append(failed, fmt.Errorf("%s: %w", cmp.Or(invitation.Name, invitation.AssetTag, invitation.EKHash), result.Err))
	}
	if err := a.listHosts(itemsOf(hosts), "No machine was approved."); err != nil {
		return err
	}
	if failed != nil {
		return fmt.Errorf("%d of %d were not approved:\n%w", len(failed), len(waiting), errors.Join(failed...))
	}
	a.note("Approved %s.", display.Plural(len(hosts), "invited machine"))
	return nil
}
