package main

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"fleetidentity/broker/fleetctl/internal/display"
	"fleetidentity/broker/fleetctl/internal/flagvalue"
	"fleetidentity/broker/internal/span"
	"fleetidentity/internal/adminclient"
	"fleetidentity/internal/invitecsv"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

// hostQuery is the flags of the hosts command. The broker applies the embedded filter.
type hostQuery struct {
	adminclient.HostFilter
	expiresWithin, seenWithin, unseenFor span.Flag
	proof, ca, search                    string
	labels                               flagvalue.Filter
}

func (a *app) hostsCommand() *cobra.Command {
	var q hostQuery
	var asCSV bool
	cmd := &cobra.Command{
		Use:               "hosts [HOST]",
		Short:             "List hosts, or show one in detail",
		Example:           "  fleetctl hosts --state active --unseen-for 3d\n  fleetctl hosts --csv > fleet.csv\n  fleetctl hosts studio-7",
		Args:              arguments(0, 1),
		ValidArgsFunction: a.completeHost,
	}
	choiceFlag(cmd, &q.State, "state", "only hosts in this state",
		protocol.StateActive, protocol.StateExpired, protocol.StateRevoked, protocol.StateRetired, protocol.StateUnknown)
	choiceFlag(cmd, &q.proof, "proof", "only hosts with this proof of their TPM",
		string(protocol.ProofNone), string(protocol.ProofUnknown), string(protocol.ProofInvited), string(protocol.ProofVendor))
	flags := cmd.Flags()
	flags.Var(&q.expiresWithin, "expires-within", "only hosts whose certificate ends this soon, or has ended")
	flags.Var(&q.seenWithin, "seen-within", "only hosts that checked in this recently")
	flags.Var(&q.unseenFor, "unseen-for", "only hosts that have been silent this long")
	flags.BoolVar(&q.Alert, "alert", false, "only hosts that report a fault")
	flags.Var(&q.labels, "label", "only hosts with this label; may be repeated")
	flags.StringVar(&q.search, "search", "", "only hosts with this `text` in their ID, name, asset tag, location, serial, MAC or EK hash")
	flags.StringVar(&q.ca, "ca", "", "only hosts whose certificate is from the CA with this `ID`; see 'fleetctl ca list'")
	flags.BoolVar(&asCSV, "csv", false, "print CSV that is safe to open in a spreadsheet")
	cmd.RunE = a.online(func(ctx context.Context, args []string) error {
		if err := a.excludes("csv", "json"); err != nil {
			return err
		}
		if len(args) == 1 {
			if slices.ContainsFunc([]string{"state", "proof", "expires-within", "seen-within", "unseen-for", "alert", "label", "search", "ca", "csv"}, a.given) {
				return usagef("filters and --csv are for the list, not for one host")
			}
			return a.showHost(ctx, args[0])
		}
		q.ExpiresBefore, q.SeenAfter, q.SeenBefore = q.expiresWithin.From(1), q.seenWithin.From(-1), q.unseenFor.From(-1)
		hosts := a.hostsOf(ctx, &q)
		if !asCSV {
			return a.listHosts(hosts, "No host matches.")
		}
		var export invitecsv.Export
		if err := hosts(export.Add); err != nil {
			return err
		}
		return export.Write(a.out)
	})
	return cmd
}

func (a *app) hostsOf(ctx context.Context, q *hostQuery) source[protocol.Host] {
	return func(visit func(*protocol.Host)) error {
		found := false
		err := a.broker.Hosts(ctx, q.HostFilter, func(h *protocol.Host) {
			if !q.rejects(h) {
				found = true
				visit(h)
			}
		})
		switch {
		case err != nil || found:
			return err
		case q.labels.Doubt != nil:
			return usageError{q.labels.Doubt}
		case q.ca != "":
			return a.checkCA(ctx, q.ca)
		}
		return nil
	}
}

// checkCA keeps a mistyped ID from looking like a CA that every host has left.
func (a *app) checkCA(ctx context.Context, id string) error {
	text, err := a.broker.CA(ctx)
	if err != nil {
		return err
	}
	certs, err := trust.DecodePEM(text)
	if err == nil && !slices.ContainsFunc(certs, func(c *x509.Certificate) bool { return trust.KeyID(c.RawSubjectPublicKeyInfo) == id }) {
		err = fmt.Errorf("the broker has no CA with the ID %q; see the ID column of 'fleetctl ca list'", id)
	}
	return err
}

func (q *hostQuery) rejects(h *protocol.Host) bool {
	for key, value := range q.labels.Labels {
		if have, ok := h.Labels[key]; !ok || have != value {
			return true
		}
	}
	if q.proof != "" && q.proof != string(h.Attestation.Proof) || q.ca != "" && q.ca != h.CA {
		return true
	}
	return q.search != "" && !strings.Contains(
		strings.ToLower(display.Join("\n", h.ID, h.Name, h.AssetTag, h.Location, h.Context.Serial, h.Context.MAC, h.Attestation.EKHash)),
		strings.ToLower(q.search))
}

func (a *app) listHosts(hosts source[protocol.Host], none string) error {
	return a.list(hosts, none, "NAME,HOST ID,STATE,PROOF,ASSET TAG,LOCATION,EXPIRES,SEEN,NOTE", func(h *protocol.Host) []string {
		note := display.Join("; ", h.Reason, display.Prefixed("alert: ", alertText(h.Alert)))
		if r := h.Rotation; r != nil && (r.State == protocol.RotationRequested || r.State == protocol.RotationIssued) {
			note = display.Join("; ", note, "rotation "+r.State)
		}
		if h.Reenrol != nil {
			note = display.Join("; ", note, "re-enrol ordered")
		}
		return []string{h.Name, h.ID, h.State, string(h.Attestation.Proof), h.AssetTag, h.Location, display.Relative(h.NotAfter), display.Relative(h.LastSeen), note}
	})
}

func (a *app) showHost(ctx context.Context, name string) error {
	h, err := a.findHost(ctx, name)
	if err != nil {
		return err
	}
	if a.json {
		return a.printJSON(h)
	}
	details := slices.Concat(bindingFields(h.Binding), display.Fields{
		{"Host ID", h.ID},
		{"State", display.Join(": ", h.State, h.Reason)},
		{"Alert", alertText(h.Alert)},
		{"Certificate", h.Serial},
		{"Expires", display.Stamp(h.NotAfter)},
		{"Last seen", display.Stamp(h.LastSeen)},
		{"Key", h.Key},
		{"Approved", display.Join(" by ", display.Stamp(h.ApprovedAt), h.Approver)},
		{"Can", strings.Join(h.Capabilities, ", ")},
		{"Rotation", rotationText(h.Rotation)},
	}, machineFields(h.Attestation, h.Context))
	if h.Reenrol != nil {
		details = append(details, [2]string{"Re-enrol", "ordered, until " + display.Stamp(h.Reenrol.ExpiresAt)})
	}
	if h.Allowed {
		details = append(details, [2]string{"Allowed", "to renew past the grace period"})
	}
	details.Print(a.out)
	return nil
}
