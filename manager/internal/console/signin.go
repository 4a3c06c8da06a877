package console

import (
	"encoding/json"
	"net/http"
	"regexp"
	"time"

	"fleetidentity/manager/internal/people"
	"fleetidentity/manager/internal/store"
)

// localPath matches no address that a browser would take to another site, such as //host or /\host.
var localPath = regexp.MustCompile(`^/[a-z][!-~]*$`)

type doorView struct {
	Origin, Next string
	Again        bool
}

func (v *visit) signInPage() error {
	next := v.r.FormValue("next")
	if !localPath.MatchString(next) {
		next = "/queue"
	}
	v.render(http.StatusOK, "signin", doorView{v.origin.String(), next, v.field("again") != ""})
	return nil
}

func (v *visit) registerPage() error {
	v.render(http.StatusOK, "register", doorView{Origin: v.origin.String()})
	return nil
}

// script adapts a handler that answers the passkey script: JSON, or a refusal in plain text.
func script(handle func(*visit) (any, error)) func(*visit) error {
	return func(v *visit) error {
		answer, err := handle(v)
		if err != nil {
			status, text := v.explain(err)
			http.Error(v.w, text, status)
			return nil
		}
		v.w.Header().Set("Content-Type", "application/json")
		return json.NewEncoder(v.w).Encode(answer)
	}
}

func (v *visit) invitee() (any, error) { return v.people.Invitee(v.ctx, v.field("token")) }

func (v *visit) beginRegistration() (any, error) {
	options, state, err := v.passkeys.BeginRegistration(v.ctx, v.field("token"), v.field("name"))
	v.setCookie(ceremonyCookie, state, people.CeremonyLifetime)
	return options, err
}

func (v *visit) finishRegistration() (any, error) {
	token, err := v.passkeys.FinishRegistration(v.ctx, v.cookie(ceremonyCookie), v.field("label"), []byte(v.r.PostFormValue("answer")))
	if err != nil {
		return nil, err
	}
	return nil, v.enter(token, store.EventPasskeyAdded, v.field("label"))
}

func (v *visit) beginSignIn() (any, error) {
	options, state, err := v.passkeys.BeginSignIn()
	v.setCookie(ceremonyCookie, state, people.CeremonyLifetime)
	return options, err
}

func (v *visit) finishSignIn() (any, error) {
	token, err := v.passkeys.FinishSignIn(v.ctx, v.cookie(ceremonyCookie), []byte(v.r.PostFormValue("answer")))
	if err != nil {
		return nil, err
	}
	return nil, v.enter(token, store.EventSignedIn, "")
}

// enter gives the browser its new session in place of any earlier one, once the audit log has it.
func (v *visit) enter(token, event, detail string) (err error) {
	if v.session, err = v.people.Session(v.ctx, token); err != nil {
		return err
	}
	if err := v.record(event, detail); err != nil {
		return err
	}
	v.setCookie(ceremonyCookie, "", -time.Second)
	v.setCookie(sessionCookie, token, people.SessionLifetime)
	return v.people.SignOut(v.ctx, v.cookie(sessionCookie))
}

func (v *visit) signOut() error {
	if err := v.people.SignOut(v.ctx, v.cookie(sessionCookie)); err != nil {
		return err
	}
	v.setCookie(sessionCookie, "", -time.Second)
	return v.redirect("/signin")
}
