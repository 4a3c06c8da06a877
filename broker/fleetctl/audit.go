package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"fleetidentity/broker/fleetctl/internal/display"
	"fleetidentity/broker/fleetctl/internal/feedfile"
	"fleetidentity/broker/fleetctl/internal/flagvalue"
	"fleetidentity/internal/adminclient"
	"fleetidentity/internal/protocol"
)

var eventTypes = []string{
	protocol.EventApproved, protocol.EventReenrolled, protocol.EventReplaced, protocol.EventAdopted, protocol.EventDenied,
	protocol.EventRenewed, protocol.EventRecovered, protocol.EventDiscarded, protocol.EventReported, protocol.EventAlert,
	protocol.EventAlertCleared, protocol.EventRevoked, protocol.EventRetired, protocol.EventAllowed, protocol.EventReenrolOrdered,
	protocol.EventRotationRequested, protocol.EventRotationIssued, protocol.EventRotationDone, protocol.EventRotationExpired,
	protocol.EventInvited, protocol.EventUninvited, protocol.EventAdminAdded, protocol.EventAdminRemoved,
	protocol.EventServerCert, protocol.EventResumed,
}

// auditQuery is the flags of the audit command, and what it learns as it reads.
type auditQuery struct {
	file, host, kind, actor string
	since, until            flagvalue.Moment
	last                    uint64

	names map[string]string // by host ID; a renewal carries only the ID
	named []string          // the IDs of the hosts that have had the name in host
}

func (a *app) auditCommand() *cobra.Command {
	q := auditQuery{until: flagvalue.Moment{EndOfDay: true}, names: map[string]string{}}
	var verify, compare bool
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Show who did what, or verify the hash chain",
		Long: `Show who did what, oldest first, or verify the hash chain.

Whoever can write the journal can also compute a new chain. Only a copy on another
machine shows that: check it with --verify --file FILE --compare.`,
		Example: "  fleetctl audit --host studio-7\n  fleetctl audit --type revoked --since 30d\n  fleetctl audit --verify",
	}
	choiceFlag(cmd, &q.kind, "type", "only events of this type", eventTypes...)
	flags := cmd.Flags()
	flags.StringVar(&q.host, "host", "", "only the events of this `HOST`")
	flags.StringVar(&q.actor, "actor", "", "only the acts of this `admin`")
	flags.Var(&q.since, "since", "only events from this date, or from so long ago")
	flags.Var(&q.until, "until", "only events up to this date, or to so long ago")
	flags.Uint64Var(&q.last, "last", 0, "only the last `N` of those")
	flags.StringVar(&q.file, "file", "", "read a copy that 'fleetctl feed' kept in this `file`, with no broker")
	flags.BoolVar(&verify, "verify", false, "check every record, and print only the verdict")
	flags.BoolVar(&compare, "compare", false, "with --verify --file, also check that the broker holds the same history")
	filters := []string{"type", "host", "actor", "since", "until"}
	cmd.RunE = a.local(func(ctx context.Context, _ []string) (err error) {
		if compare && (!verify || q.file == "") {
			return usagef("--compare needs --verify and --file")
		}
		if a.given("until") && q.until.Before(q.since.Time) {
			return usagef("--since %s is after --until %s", &q.since, &q.until)
		}
		if err = a.excludes("verify", append(filters, "last")...); err == nil && (q.file == "" || compare) {
			err = a.connect()
		}
		switch {
		case err != nil:
			return err
		case verify:
			return a.verifyChain(ctx, q.file, compare)
		}
		var from adminclient.Cursor
		if q.last > 0 && q.file == "" && !slices.ContainsFunc(filters, a.given) {
			health, err := a.broker.Health(ctx)
			if err == nil {
				from, err = a.cursorAt(ctx, health.Seq-min(q.last, health.Seq))
			}
			if err != nil {
				return err
			}
		}
		return a.audit(ctx, &q, from)
	})
	return cmd
}

// records visits, verified but undecoded, the records of a copy or else those of the broker after from.
func (a *app) records(ctx context.Context, file string, from adminclient.Cursor, visit func(adminclient.Record) error) (adminclient.Cursor, error) {
	if file != "" {
		return feedfile.Scan(file, from, visit)
	}
	return a.broker.Lines(ctx, from, false, func(batch []adminclient.Record) error {
		for _, record := range batch {
			if err := visit(record); err != nil {
				return err
			}
		}
		return nil
	})
}

func (a *app) verifyChain(ctx context.Context, file string, compare bool) error {
	skip := func(adminclient.Record) error { return nil }
	end, err := a.records(ctx, file, adminclient.Cursor{}, skip)
	if err != nil {
		return err
	}
	if file != "" && end.Seq == 0 {
		return fmt.Errorf("%s holds no record, so there is nothing to verify", file)
	}
	verdict := fmt.Sprintf("The hash chain is intact: %s%s.", display.Plural(end.Seq, "record"), display.Prefixed(", ending in ", end.Hash))
	if compare {
		newest, err := a.records(ctx, "", end, skip)
		if err != nil {
			return err
		}
		verdict += fmt.Sprintf("\nThe broker holds the same history, and %d more.", newest.Seq-end.Seq)
	}
	return a.result(end, "%s", verdict)
}

// audit prints as it reads, because years of history do not fit in memory.
func (a *app) audit(ctx context.Context, q *auditQuery, from adminclient.Cursor) error {
	shown, array := 0, jsonArray{to: a.out}
	show := func(e *protocol.Event) error {
		if shown++; a.json {
			line, err := json.Marshal(e)
			if err != nil {
				return err
			}
			return array.add(line)
		}
		return a.printEvent(e, cmp.Or(q.names[e.HostID], e.HostID), shown == 1)
	}
	var tail []*protocol.Event
	keep := func(r adminclient.Record) error {
		if err := r.Decode(); err != nil || !q.picks(&r.Event) {
			return err
		}
		if q.last == 0 {
			return show(&r.Event)
		}
		if tail = append(tail, &r.Event); uint64(len(tail)) > q.last {
			tail = tail[1:]
		}
		return nil
	}
	_, err := a.records(ctx, q.file, from, func(r adminclient.Record) error {
		if !q.mayPick(r.Line) {
			return nil
		}
		return keep(r)
	})
	for _, e := range tail {
		err = cmp.Or(err, show(e))
	}
	switch {
	case err != nil:
	case a.json:
		array.end()
	case shown == 0:
		a.note("No event matches.")
	}
	return err
}

// mayPick spares the decoding of a line that can neither match nor name a host for a
// later one. No character of a type or a name is escaped in JSON.
func (q *auditQuery) mayPick(line []byte) bool {
	if q.kind != "" && !bytes.Contains(line, []byte(`"type":"`+q.kind+`"`)) && !bytes.Contains(line, []byte(`"host":{`)) {
		return false
	}
	if q.host == "" {
		return true
	}
	return slices.ContainsFunc(q.named, func(id string) bool { return bytes.Contains(line, []byte(id)) }) ||
		bytes.Contains(bytes.ToLower(line), []byte(`"`+strings.ToLower(q.host)+`"`))
}

func (q *auditQuery) picks(e *protocol.Event) bool {
	if e.Host != nil {
		q.names[e.Host.ID] = e.Host.Name
		if q.host != "" && strings.EqualFold(q.host, e.Host.Name) && !slices.Contains(q.named, e.Host.ID) {
			q.named = append(q.named, e.Host.ID)
		}
	}
	return (q.host == "" || strings.EqualFold(q.host, e.HostID) || strings.EqualFold(q.host, q.names[e.HostID])) &&
		(q.kind == "" || q.kind == e.Type) &&
		(q.actor == "" || strings.EqualFold(q.actor, e.Actor) || strings.EqualFold(q.actor, e.Via)) &&
		!e.Time.Before(q.since.Time) && (q.until.IsZero() || !e.Time.After(q.until.Time))
}

func (a *app) printEvent(e *protocol.Event, host string, first bool) error {
	const layout = "%-7v %-25s  %-18s  %-14s  %-24s  %s\n"
	if first {
		fmt.Fprintf(a.out, layout, "SEQ", "TIME", "TYPE", "BY", "HOST", "DETAIL")
	}
	cell := display.Cell
	_, err := fmt.Fprintf(a.out, layout, e.Seq, e.Time.Local().Format(time.RFC3339), cell(e.Type),
		cell(display.Join(" via ", e.Actor, e.Via)), cell(host), cell(eventDetail(e)))
	return err
}

func eventDetail(e *protocol.Event) string {
	details := []string{e.Reason}
	if h := e.Host; h != nil {
		switch e.Type {
		case protocol.EventApproved, protocol.EventReenrolled, protocol.EventReplaced:
			details = append(details, "proof "+string(h.Attestation.Proof), display.Prefixed("serial number ", h.Context.Serial))
		case protocol.EventAlert:
			details = append(details, alertText(h.Alert))
		}
	}
	if e.Renewal != nil {
		details = append(details, "until "+display.Stamp(e.Renewal.NotAfter))
	}
	if n := len(e.Revoked); n > 0 {
		details = append(details, display.Plural(n, "certificate")+" revoked")
	}
	if n := len(e.Denied); n > 0 {
		details = append(details, display.Plural(n, "request"))
	}
	if n := len(e.Invitations); n > 0 {
		details = append(details, display.Plural(n, "invitation"))
	}
	for _, admin := range e.Admins {
		details = append(details, admin.Role+" "+admin.Name)
	}
	return display.Join("; ", details...)
}
