package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"fleetidentity/broker/fleetctl/internal/display"
	"fleetidentity/broker/fleetctl/internal/flagvalue"
	"fleetidentity/broker/internal/span"
	"fleetidentity/internal/invitecsv"
	"fleetidentity/internal/protocol"
)

func (a *app) inviteCommand() *cobra.Command {
	var file string
	var one protocol.Invitation
	var invite protocol.Invite
	ttl := span.Flag(24 * time.Hour)
	cmd := &cobra.Command{
		Use:   "invite --csv FILE | --ek-hash HASH",
		Short: "Announce machines by their TPM's EK hash",
		Long: `Announce machines by their TPM's EK hash, so that 'fleetctl approve --invited' takes them without words.

The list needs a column ek_hash, and may have name, asset_tag, location and
label:KEY. It is stored whole or not at all, and is safe to repeat.
--location and --label fill in what a row leaves empty.`,
		Example: "  fleetctl invite --csv delivery.csv --ttl 7d --dry-run",
	}
	bindingFlags(cmd, &one.Binding)
	flags := cmd.Flags()
	flags.StringVar(&file, "csv", "", "the `file` that lists the machines; - for standard input")
	flags.StringVar(&one.EKHash, "ek-hash", "", "invite the one machine with this EK `hash`")
	flags.Var(&ttl, "ttl", "how long the invitations last")
	flags.BoolVar(&invite.DryRun, "dry-run", false, "check the list and show what would be stored")
	flags.BoolVar(&invite.Reopen, "reopen", false, "also invite machines whose invitation was revoked")
	cmd.RunE = a.online(func(ctx context.Context, _ []string) (err error) {
		if err := a.excludes("csv", "ek-hash", "name", "asset-tag"); err != nil {
			return err
		}
		machines := &invitecsv.List{Invitations: []protocol.Invitation{one}, Rows: []int{1}}
		switch {
		case file != "":
			machines, err = a.readList(file, one.Binding)
		case one.EKHash != "":
			machines.Invitations[0].EKHash, err = invitecsv.ParseHash(one.EKHash)
		default:
			return usagef("give --csv FILE or --ek-hash HASH")
		}
		if err == nil {
			invite.Invitations, invite.TTLSeconds = machines.Invitations, int64(time.Duration(ttl).Seconds())
			err = a.invite(ctx, machines, invite)
		}
		faults, ok := errors.AsType[invitecsv.Errors](err)
		switch {
		case ok && file == "":
			return errors.New(faults[0].Message)
		case ok:
			return fmt.Errorf("nothing was invited, because of these rows of %s:\n%w", file, err)
		}
		return err
	})
	return cmd
}

func (a *app) readList(file string, defaults protocol.Binding) (*invitecsv.List, error) {
	var r io.Reader = a.in
	if file != "-" {
		f, err := os.Open(file)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		r = f
	}
	machines, err := invitecsv.Read(r)
	if err != nil {
		return nil, err
	}
	if len(machines.Ignored) > 0 {
		a.note("Columns not read: %s.", strings.Join(machines.Ignored, ", "))
	}
	if doubt := machines.Doubt(); doubt != "" {
		a.note("Warning: %s.", doubt)
	}
	for i := range machines.Invitations {
		row := &machines.Invitations[i]
		if row.Location == "" {
			row.Location = defaults.Location
		}
		for key, value := range defaults.Labels {
			if row.Labels[key] == "" {
				(*flagvalue.Labels)(&row.Labels).Put(key, value)
			}
		}
	}
	return machines, nil
}

// inviteRow is what became of one machine.
type inviteRow struct {
	Row    int    `json:"row"`
	Result string `json:"result"`
	protocol.Invitation
}

func (a *app) invite(ctx context.Context, machines *invitecsv.List, invite protocol.Invite) error {
	results, err := a.broker.Invite(ctx, invite)
	if err != nil {
		return machines.Explain(err)
	}
	if len(results) != len(machines.Rows) {
		return fmt.Errorf("the broker answered for %d of %d machines; check 'fleetctl invitations'", len(results), len(machines.Rows))
	}
	rows, counts := make([]inviteRow, len(results)), map[string]int{}
	for i, result := range results {
		rows[i] = inviteRow{machines.Rows[i], result, machines.Invitations[i]}
		counts[result]++
	}
	var tally []string
	for _, kind := range [][2]string{
		{protocol.InviteCreated, "invited"}, {protocol.InviteUpdated, "updated"}, {protocol.InviteUnchanged, "unchanged"},
		{protocol.InviteEnrolled, "skipped as already enrolled"}, {protocol.InviteRevoked, "skipped as revoked (see --reopen)"},
	} {
		if n := counts[kind[0]]; n > 0 {
			tally = append(tally, fmt.Sprintf("%d %s", n, kind[1]))
		}
	}
	summary := display.Plural(len(rows), "machine") + ": " + strings.Join(tally, ", ")
	if !invite.DryRun {
		return a.result(rows, "%s.", summary)
	}
	err = a.list(itemsOf(rows), "", "EK HASH,NAME,ASSET TAG,LOCATION,LABELS,RESULT", func(r *inviteRow) []string {
		return []string{r.EKHash, r.Name, r.AssetTag, r.Location, display.Labels(r.Labels), r.Result}
	})
	a.note("%s. This was a dry run: nothing is stored.", summary)
	return err
}

func (a *app) invitationsCommand() *cobra.Command {
	lister := func(use string) *cobra.Command {
		var state string
		cmd := &cobra.Command{Use: use, Short: "List invitations"}
		choiceFlag(cmd, &state, "state", "only invitations in this state",
			protocol.InvitationOpen, protocol.InvitationUsed, protocol.InvitationExpired, protocol.InvitationRevoked)
		cmd.RunE = a.online(func(ctx context.Context, _ []string) error {
			all, err := a.broker.Invitations(ctx)
			if err != nil {
				return err
			}
			all = slices.DeleteFunc(all, func(i protocol.Invitation) bool { return state != "" && i.State != state })
			return a.list(itemsOf(all), "No invitation matches.", "EK HASH,NAME,ASSET TAG,LOCATION,STATE,EXPIRES,BY,HOST ID", func(i *protocol.Invitation) []string {
				return []string{i.EKHash, i.Name, i.AssetTag, i.Location, i.State, display.Relative(i.ExpiresAt), i.By, i.HostID}
			})
		})
		return cmd
	}
	cmd := lister("invitations")
	cmd.Short = "List invitations, or revoke some"
	cmd.Args = noUnknownCommand
	cmd.AddCommand(lister("list"), &cobra.Command{
		Use:   "revoke EK_HASH|NAME...",
		Short: "Withdraw invitations",
		Long:  "Withdraw invitations. A host that is already enrolled stays so: see 'fleetctl revoke'.",
		Args:  arguments(1, many),
		RunE:  a.online(a.uninvite),
	})
	return cmd
}

func (a *app) uninvite(ctx context.Context, names []string) error {
	var hashes []string
	var all []protocol.Invitation
	for _, name := range names {
		hash, err := invitecsv.ParseHash(name)
		if err != nil {
			if all == nil {
				if all, err = a.broker.Invitations(ctx); err != nil {
					return err
				}
			}
			at := slices.IndexFunc(all, func(i protocol.Invitation) bool {
				return i.State == protocol.InvitationOpen && name != "" && strings.EqualFold(i.Name, name)
			})
			if at < 0 {
				return fmt.Errorf("%q is neither an EK hash nor the name on an open invitation", name)
			}
			hash = all[at].EKHash
		}
		hashes = append(hashes, hash)
	}
	if err := a.confirm("Revoke %s?", display.Plural(len(hashes), "invitation")); err != nil {
		return err
	}
	return a.inTurn(hashes, func(hash string) error {
		invitation, err := a.broker.Uninvite(ctx, hash)
		if err != nil {
			return fmt.Errorf("EK %s: %w", hash, err)
		}
		_ = a.result(invitation, "Revoked the invitation of %s.", display.Join(", ", invitation.Name, "EK "+hash)) // main reports it
		return nil
	})
}
