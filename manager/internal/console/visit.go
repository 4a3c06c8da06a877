package console

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"fleetidentity/internal/adminclient"
	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/people"
	"fleetidentity/manager/internal/store"
)

const (
	sessionCookie  = "fleet-session"
	ceremonyCookie = "fleet-ceremony"
	noticeCookie   = "fleet-notice"
	// backgroundHeader marks the script's requests, which must not use up a notice.
	backgroundHeader = "Fleet-Background"
)

const feedWait = 5 * time.Second

// A visit is one request and its answer. A handler that returns an error gets an error page.
type visit struct {
	*console
	w       http.ResponseWriter
	r       *http.Request
	ctx     context.Context
	session people.Session
	notice  *toned // shown at the top of the page
}

// toned is text with the name of its colour: good, info, warn, bad, or none for grey.
type toned struct{ Tone, Text string }

// broker returns a client whose acts the broker records as the signed-in person's.
func (v *visit) broker() *adminclient.Client { return v.Broker.As(v.session.Name) }

// changed is done for an act on the broker.
func (v *visit) changed(path string, err error, success string) error {
	if err == nil {
		success = v.onceListed(success)
	}
	return v.done(path, err, success)
}

// onceListed gives the feed a moment to bring an act to the store, so that the
// next page shows it. It returns the act's report, which says so if it did not come.
func (v *visit) onceListed(report string) string {
	ctx, cancel := context.WithTimeout(v.ctx, feedWait)
	defer cancel()
	health, err := v.Broker.Health(ctx)
	if err != nil || v.Store.AwaitFeed(ctx, health.Seq) != nil {
		report += " The lists here will show it once the manager has read the broker's feed."
	}
	return report
}

// record adds the signed-in person's act to the audit trail.
func (v *visit) record(event, detail string) error {
	return v.Store.Audit(v.ctx, store.Event{Type: event, Actor: v.session.Name, Detail: detail})
}

// allowBody gives a request a minute to arrive, and as long as size bytes need on a slow link.
func allowBody(w http.ResponseWriter, size int64) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(time.Minute + time.Duration(size>>17)*time.Second))
}

func (v *visit) readForm(limit int64) error {
	allowBody(v.w, limit)
	v.r.Body = http.MaxBytesReader(v.w, v.r.Body, limit)
	err := v.r.ParseForm()
	if err == nil && limit == maxUpload {
		err = v.r.ParseMultipartForm(limit)
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return protocol.Errorf(protocol.CodeTooLarge, "this form takes at most %s", byteSize(float64(limit)))
	} else if err != nil {
		return badInput("the form cannot be read: %v", err)
	}
	return nil
}

// field returns a field of the form or the query as one bounded line.
func (v *visit) field(name string) string { return protocol.Clean(v.r.FormValue(name)) }

func badInput(format string, args ...any) error {
	return protocol.Errorf(protocol.CodeBadRequest, format, args...)
}

// here is the page to come back to after signing in.
func (v *visit) here() string {
	if v.r.Method == http.MethodPost {
		if from, err := url.Parse(v.r.Referer()); err == nil {
			return from.RequestURI()
		}
	}
	return v.r.URL.RequestURI()
}

func (v *visit) redirect(path string) error {
	http.Redirect(v.w, v.r, path, http.StatusSeeOther)
	return nil
}

// tell goes to a page and shows a notice there, once.
func (v *visit) tell(path, tone, text string) error {
	// In any script, this fits a cookie and a proxy's buffer for headers.
	v.setCookie(noticeCookie, base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, "%s %.400s", tone, text)), time.Minute)
	return v.redirect(path)
}

// done goes to a page and says there how an act went.
func (v *visit) done(path string, err error, success string) error {
	if err != nil {
		_, text := v.explain(err)
		return v.tell(path, "bad", text)
	}
	return v.tell(path, "good", success)
}

// refuse makes err the notice of the page that is about to be rendered, and returns its status.
func (v *visit) refuse(err error) int {
	status, text := v.explain(err)
	v.notice = &toned{"bad", text}
	return status
}

func (v *visit) takeNotice() *toned {
	stored, _ := base64.RawURLEncoding.DecodeString(v.cookie(noticeCookie))
	tone, text, ok := strings.Cut(string(stored), " ")
	if !ok || v.session.Name == "" || v.r.Header.Get(backgroundHeader) != "" {
		return v.notice
	}
	v.setCookie(noticeCookie, "", -time.Second)
	return cmp.Or(v.notice, &toned{tone, text})
}

// explain returns the status and the sentence for err. The cause of an
// unexpected error goes only to the log.
func (v *visit) explain(err error) (int, string) {
	if refusal, ok := errors.AsType[*protocol.Error](err); ok {
		return refusal.Code.HTTPStatus(), sentence(refusal.Message)
	}
	if refusal, ok := errors.AsType[store.InputError](err); ok {
		return http.StatusBadRequest, sentence(refusal.Error())
	}
	if errors.Is(err, store.ErrNotFound) {
		return http.StatusNotFound, sentence(err.Error())
	}
	if errors.Is(err, adminclient.ErrUnreachable) {
		text := sentence(err.Error())
		if v.r.Method == http.MethodPost {
			text += " If it was reached, the request may have taken effect: look before you repeat it."
		}
		return http.StatusBadGateway, text
	}
	if !errors.Is(err, context.Canceled) {
		v.Log.Error("console request failed", "route", v.r.Pattern, "err", err)
	}
	return http.StatusInternalServerError, "The manager could not do that. Its log has the cause."
}

func errorTitle(err error, status int) string {
	switch {
	case errors.Is(err, adminclient.ErrUnreachable):
		return "The broker does not answer"
	case status == http.StatusNotFound:
		return "Not found"
	}
	return "That did not work"
}

// cookieName has the prefix that keeps a sibling domain from setting the cookie.
// It needs https, which only localhost may lack.
func (c *console) cookieName(name string) string {
	if c.origin.Scheme == "https" {
		return "__Host-" + name
	}
	return name
}

func (v *visit) cookie(name string) string {
	cookie, err := v.r.Cookie(v.cookieName(name))
	if err != nil {
		return ""
	}
	return cookie.Value
}

// setCookie deletes the cookie if lifetime is negative.
func (v *visit) setCookie(name, value string, lifetime time.Duration) {
	http.SetCookie(v.w, &http.Cookie{
		Name: v.cookieName(name), Value: value, Path: "/", MaxAge: int(lifetime.Seconds()),
		Secure: v.origin.Scheme == "https", HttpOnly: true, SameSite: http.SameSiteLaxMode,
	})
}
