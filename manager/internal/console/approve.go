package console

import (
	"errors"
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
	identityWas   = "was"   // replace the host in the field "was", which had this TPM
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
	identity := identityNew
	if v.field("replace") != "" {
		identity = identityOther
	} else if entry.Was != nil {
		identity = "" // the admin must choose
	}
	v.showReview(http.StatusOK, entry, identity)
	return nil
}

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
	approval, err := v.approval()
	var host protocol.Host
	if err == nil {
		approval.Words = words
		host, err = v.broker().Approve(v.ctx, entry.ID, approval)
	}
	if err != nil {
		identity := v.field("identity")
		if protocol.CodeOf(err) == protocol.CodeWasHost {
			identity = ""
		}
		v.showReview(v.refuse(err), entry, identity)
		return nil
	}
	return v.changed("/queue", nil, "Approved "+host.Name+".")
}

// approval takes the former host from the form, so that a choice counts only
// if the admin was shown it.
func (v *visit) approval() (a protocol.Approval, err error) {
	a.Override = v.field("override")
	switch v.field("identity") {
	case identityNew:
		a.NewHost = v.field("was") != ""
	case identityWas:
		a.Replace = v.field("was")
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
