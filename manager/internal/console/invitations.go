package console

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"fleetidentity/internal/invitecsv"
	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store"
)

// previewRows is how many rows of a list show how its columns were read.
const previewRows = 10

type invitationsView struct {
	State, Search string
	States        []string
	Counts        map[string]int
	Invitations   []*protocol.Invitation
	Pager         pager
	Form          url.Values
	Report        *listReport
}

// listReport says what a list did or would do, or why it was refused.
type listReport struct {
	Failure string
	Faults  invitecsv.Errors
	Stored  bool
	Summary string
	Caveats string
	Rows    int
	Preview []listRow
}

type listRow struct {
	protocol.Invitation
	Row    int
	Result string
}

func (v *visit) invitationsPage() error { return v.showInvitations(http.StatusOK, nil) }

func (v *visit) showInvitations(status int, report *listReport) error {
	view := invitationsView{
		State: v.field("state"), Search: v.field("q"), Form: v.r.PostForm, Report: report,
		States: []string{protocol.InvitationOpen, protocol.InvitationUsed, protocol.InvitationExpired, protocol.InvitationRevoked},
	}
	page, next, err := v.Store.Invitations(v.ctx, store.InvitationQuery{
		State: view.State, Search: view.Search, After: v.r.FormValue("from"), Limit: searchRows, Glance: v.glances(),
	})
	if err != nil {
		return err
	}
	if view.Counts, err = v.Store.InvitationCounts(v.ctx); err != nil {
		return err
	}
	view.Invitations, view.Pager = page, v.searchPager(len(page), next)
	v.render(status, "invitations", view)
	return nil
}

// invite sends invitations to the broker with the form's options.
func (v *visit) invite(invitations ...protocol.Invitation) ([]string, error) {
	days, err := strconv.ParseInt(cmp.Or(v.field("days"), "1"), 10, 16)
	if err != nil || days < 1 {
		return nil, badInput("an invitation lasts a whole number of days")
	}
	return v.broker().Invite(v.ctx, protocol.Invite{
		Invitations: invitations, TTLSeconds: days * int64(24*time.Hour/time.Second),
		DryRun: v.field("check") != "", Reopen: v.field("reopen") != "",
	})
}

func (v *visit) inviteOne() error {
	binding, badBinding := v.binding()
	hash, badHash := invitecsv.ParseHash(v.field("ek_hash"))
	var results []string
	err := badBinding
	if badHash != nil {
		err = badInput("%v", badHash)
	} else if err == nil {
		results, err = v.invite(protocol.Invitation{EKHash: hash, Binding: binding})
	}
	if refusal, ok := errors.AsType[*protocol.Error](err); ok && len(refusal.Rows) > 0 {
		err = badInput("%s", refusal.Rows[0].Message)
	}
	if err != nil {
		return v.showInvitations(v.refuse(err), nil)
	}
	return v.changed("/invitations", nil, "Invitations: "+summary(results)+".")
}

func (v *visit) inviteList() error {
	list, err := v.uploadedList()
	var results []string
	if err == nil {
		results, err = v.invite(list.Invitations...)
		err = list.Explain(err)
	}
	if faults, ok := errors.AsType[invitecsv.Errors](err); ok {
		return v.showInvitations(http.StatusBadRequest, &listReport{Faults: faults[:min(len(faults), 100)], Rows: len(faults)})
	} else if err != nil {
		status, text := v.explain(err)
		return v.showInvitations(status, &listReport{Failure: text})
	}
	report := &listReport{Summary: summary(results), Caveats: caveats(list), Rows: len(results)}
	if report.Stored = v.field("check") == ""; report.Stored {
		// Not a notice, which would cut the caveats short. Sending a list again is harmless.
		report.Summary = v.onceListed("Invitations: " + report.Summary + ".")
		return v.showInvitations(http.StatusOK, report)
	}
	for i, result := range results[:min(len(results), previewRows)] {
		report.Preview = append(report.Preview, listRow{list.Invitations[i], list.Rows[i], result})
	}
	return v.showInvitations(http.StatusOK, report)
}

func (v *visit) uploadedList() (*invitecsv.List, error) {
	file, _, err := v.r.FormFile("list")
	if err != nil {
		return nil, badInput("choose a CSV file")
	}
	defer file.Close()
	list, err := invitecsv.Read(file)
	if err != nil {
		return nil, errors.Join(badInput("%v", err), err)
	}
	return list, nil
}

// caveats says where a list that was read may not mean what its author meant.
func caveats(list *invitecsv.List) string {
	if len(list.Ignored) == 0 {
		return sentence(list.Doubt())
	}
	return join(" ", sentence(list.Doubt()), "Columns not read: "+join(", ", list.Ignored...)+".")
}

func summary(results []string) string {
	counts := map[string]int{}
	for _, result := range results {
		counts[result]++
	}
	var parts []string
	for _, kind := range [][2]string{
		{protocol.InviteCreated, "new"}, {protocol.InviteUpdated, "changed"}, {protocol.InviteUnchanged, "unchanged"},
		{protocol.InviteEnrolled, "skipped as already enrolled"}, {protocol.InviteRevoked, "skipped as revoked earlier"},
	} {
		if n := counts[kind[0]]; n > 0 {
			parts = append(parts, number(n)+" "+kind[1])
		}
	}
	return join(", ", parts...)
}

func (v *visit) uninvite() error {
	invitation, err := v.broker().Uninvite(v.ctx, v.field("ek_hash"))
	return v.changed("/invitations", err, "Revoked the invitation of "+cmp.Or(invitation.Name, invitation.EKHash)+".")
}
