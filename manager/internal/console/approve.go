package console

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"fleetidentity/internal/fingerprint"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/suggest"
	"fleetidentity/manager/internal/store"
)

// The choices of the review form's field "identity".
const (
	identityNew   = "new"
	identityWas   = "was"   // replace the host that had this TPM
	identityOther = "other" // replace the host in the field "replace"
)

type reviewView struct {
	Entry    protocol.Pending
	Typed    string // the admin's own typing, never the broker's words
	Identity string
	Defaults protocol.Binding
	Form     url.Values
}

func (v *visit) typedWords() []string {
	return strings.Fields(protocol.Clean(strings.Join(v.r.PostForm["word"], " ")))
}

// find returns the entry that has the typed words.
func (v *visit) find() (entry protocol.Pending, words string, err error) {
	words, err = fingerprint.Parse(strings.Join(v.typedWords(), " "))
	if err != nil {
		hint := ""
		if unknown, ok := errors.AsType[*fingerprint.UnknownWordError](err); ok {
			hint = suggest.Hint(unknown.Word, fingerprint.List())
		}
		return entry, "", errors.Join(badInput("%v%s", err, hint), err)
	}
	entries, err := v.waiting(words)
	switch {
	case err != nil:
		return entry, "", err
	case len(entries) == 0:
		// Saying which word is wrong would let the queue stand in for the screen.
		return entry, "", protocol.Errorf(protocol.CodeNotFound, "no waiting machine has these words. Compare each with the screen, which may have new ones by now")
	case len(entries) > 1:
		return entry, "", protocol.Errorf(protocol.CodeConflict, "%d waiting machines have these words: deny them, and let them ask again", len(entries))
	}
	return entries[0], words, nil
}

func (v *visit) review() error {
	entry, _, err := v.find()
	if err != nil {
		v.showQueue(v.typedWords(), err)
		return nil
	}
	v.showReview(http.StatusOK, entry, v.firstChoice(entry))
	return nil
}

// firstChoice is the identity that a review offers, or "" if the admin must choose.
func (v *visit) firstChoice(entry protocol.Pending) string {
	switch {
	case v.field("replace") != "":
		return identityOther
	case entry.Was != nil:
		return ""
	}
	return identityNew
}

// shown digests what a page says of an entry. A form that approves carries it,
// because an entry can change while the admin reads: it can gain an order that
// gives it another host's identity, or an invitation with another name.
func shown(e protocol.Pending) string {
	var invited *protocol.Binding
	if e.Invitation != nil {
		invited = &e.Invitation.Binding
	}
	facts, _ := json.Marshal([]any{e.ID, e.Context, e.Attestation, invited, e.Was, e.Reenrols, e.NeedsOverride}) // plain data
	return fmt.Sprintf("%.16x", sha256.Sum256(facts))
}

var errChanged = protocol.Errorf(protocol.CodeConflict, "this request has changed since it was shown, so nothing was approved. Check it again")

func (v *visit) showReview(status int, entry protocol.Pending, identity string) {
	view := reviewView{Entry: entry, Typed: strings.Join(v.typedWords(), " "), Identity: identity, Form: v.r.PostForm}
	if entry.Invitation != nil {
		view.Defaults = entry.Invitation.Binding
	}
	v.render(status, "review", view)
}

func (v *visit) approve() error {
	entry, words, err := v.find()
	if err != nil {
		return v.done("/queue", err, "")
	}
	if v.field("shown") != shown(entry) {
		v.showReview(v.refuse(errChanged), entry, v.firstChoice(entry))
		return nil
	}
	approval, err := v.approval(entry)
	var host protocol.Host
	if err == nil {
		approval.Words = words
		host, err = v.broker().Approve(v.ctx, entry.ID, approval)
	}
	if err != nil {
		v.showReview(v.refuse(err), entry, v.field("identity"))
		return nil
	}
	return v.changed("/queue", nil, "Approved "+host.Name+".")
}

func (v *visit) approval(entry protocol.Pending) (a protocol.Approval, err error) {
	a.Override = v.field("override")
	switch v.field("identity") {
	case identityNew:
		a.NewHost = entry.Was != nil
	case identityWas:
		if entry.Was == nil {
			return a, errChanged
		}
		a.Replace = entry.Was.ID
	case identityOther:
		if a.Replace = v.field("replace"); a.Replace == "" {
			return a, badInput("name the host that this machine replaces")
		}
	}
	a.Binding, err = v.binding()
	return a, err
}

func (v *visit) binding() (protocol.Binding, error) {
	labels, err := store.ParseLabels(v.r.FormValue("labels"))
	return protocol.Binding{Name: v.field("name"), AssetTag: v.field("asset_tag"), Location: v.field("location"), Labels: labels}, err
}
