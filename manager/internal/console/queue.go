package console

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"fleetidentity/internal/fingerprint"
	"fleetidentity/internal/protocol"
)

// queueRows bounds the live list. Words find any entry, shown or not.
const queueRows = 100

// waiting asks the broker for its queue, or for the entry with the given words.
// Nothing else here reads the queue, and it cuts each fingerprint to two words,
// so that no page or filter can give away the rest.
func (v *visit) waiting(words string) ([]protocol.Pending, error) {
	entries, err := v.broker().Pending(v.ctx, words)
	for i := range entries {
		entries[i].Fingerprint = firstWords(entries[i].Fingerprint)
	}
	return entries, err
}

func firstWords(words string) string {
	all := strings.Fields(words)
	return strings.Join(all[:min(len(all), 2)], " ")
}

// matching keeps the entries that show the text somewhere.
func matching(entries []protocol.Pending, text string) []protocol.Pending {
	text = strings.ToLower(text)
	return slices.DeleteFunc(entries, func(e protocol.Pending) bool {
		c, invitedAs := e.Context, ""
		if e.Invitation != nil {
			invitedAs = e.Invitation.Name
		}
		return !strings.Contains(strings.ToLower(join(" ", invitedAs, e.Fingerprint, e.Address, c.Vendor, c.Model, c.Serial, c.MAC, c.Switch, c.Port)), text)
	})
}

// needsNoWords reports whether an entry can be approved by its invitation alone.
func needsNoWords(e protocol.Pending) bool {
	return e.Invitation != nil && (e.Was == nil || e.Reenrols != nil)
}

type queueView struct {
	Boxes           [fingerprint.Length]wordBox
	Search, Replace string

	Entries           []protocol.Pending
	Matching, Invited int
	Problems          []string
	Failure           string
}

type wordBox struct {
	Number       int
	Typed        string
	Focus, Wrong bool
}

func (v *visit) queuePage() error {
	v.showQueue(nil, nil)
	return nil
}

// showQueue shows the queue, with any words that were typed and why they were refused.
func (v *visit) showQueue(typed []string, refusal error) {
	view, status, wrong := queueView{Search: v.field("q"), Replace: v.field("replace")}, http.StatusOK, 0
	if unknown, ok := errors.AsType[*fingerprint.UnknownWordError](refusal); ok {
		wrong = unknown.Position
	}
	typed = append(typed, make([]string, fingerprint.Length)...)
	for i := range view.Boxes {
		view.Boxes[i] = wordBox{Number: i + 1, Typed: typed[i], Focus: i+1 == max(wrong, 1), Wrong: i+1 == wrong}
	}
	if refusal != nil {
		status = v.refuse(refusal)
	}

	entries, err := v.waiting("")
	if err != nil {
		status, view.Failure = v.explain(err)
	} else if health, err := v.broker().Health(v.ctx); err == nil {
		view.Problems = health.Problems
	}
	for _, e := range entries {
		if needsNoWords(e) {
			view.Invited++
		}
	}
	entries = matching(entries, view.Search)
	view.Entries, view.Matching = entries[:min(len(entries), queueRows)], len(entries)
	v.render(status, "queue", view)
}

// batchView lists what one button is about to approve or deny. The form names
// each entry, so the act covers what the admin saw and nothing that came later.
type batchView struct {
	Approve bool
	Entries []protocol.Pending
	Spared  int
}

func (v *visit) showBatch(approve bool, entries []protocol.Pending, spare func(protocol.Pending) bool) {
	kept := slices.DeleteFunc(entries, spare)
	v.render(http.StatusOK, "batch", batchView{approve, kept, len(entries) - len(kept)})
}

// chosen reads ticked boxes, or a batch's one field: Go bounds the number of fields in a form.
func (v *visit) chosen(field string) []string {
	return strings.Fields(strings.Join(v.r.PostForm[field], " "))
}

func (v *visit) denyPage() error {
	entries, err := v.waiting("")
	if err != nil {
		return err
	}
	v.showBatch(false, matching(entries, v.field("q")), func(e protocol.Pending) bool { return e.Invitation != nil || e.Reenrols != nil })
	return nil
}

func (v *visit) deny() error {
	ids := v.chosen("id")
	if len(ids) == 0 {
		return v.tell("/queue", "warn", "Tick the machines to deny first.")
	}
	denied, err := v.broker().DenyMany(v.ctx, ids, v.field("reason"))
	text := "Denied " + count(denied, "machine") + "."
	if gone := len(ids) - denied; gone > 0 {
		text += fmt.Sprintf(" %d had left the queue.", gone)
	}
	return v.done("/queue", err, text)
}

func (v *visit) invitedPage() error {
	entries, err := v.waiting("")
	if err != nil {
		return err
	}
	invited := slices.DeleteFunc(entries, func(e protocol.Pending) bool { return e.Invitation == nil })
	v.showBatch(true, invited, func(e protocol.Pending) bool { return !needsNoWords(e) })
	return nil
}

func (v *visit) approveInvited() error {
	entries, err := v.waiting("")
	if err != nil {
		return err
	}
	seen := map[string]bool{}
	for _, digest := range v.chosen("shown") {
		seen[digest] = true
	}
	entries = slices.DeleteFunc(entries, func(e protocol.Pending) bool { return !seen[shown(e)] })
	approved, why := 0, ""
	for _, result := range v.broker().ApproveInvited(v.ctx, entries, protocol.Approval{}) {
		if result.Err == nil {
			approved++
		} else if why == "" {
			_, why = v.explain(result.Err)
		}
	}
	if approved == len(seen) {
		return v.changed("/queue", nil, "Approved "+count(approved, "invited machine")+".")
	}
	text := fmt.Sprintf("Approved %d of %s.", approved, count(len(seen), "machine"))
	if gone := len(seen) - len(entries); gone > 0 {
		text += fmt.Sprintf(" %d had changed or left the queue.", gone)
	}
	if why != "" {
		text += " The first failure: " + why
	}
	return v.tell("/queue", "bad", text)
}
