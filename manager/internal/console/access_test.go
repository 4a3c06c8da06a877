package console

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/people"
	"fleetidentity/manager/internal/store"
	"fleetidentity/manager/internal/store/storetest"
	"fleetidentity/simtest/must"
)

func tokenOf(link string) string { return must.Get(url.Parse(strings.TrimSpace(link))).Fragment }

func everyRouteIsGuarded(t test) {
	r := newRig(t)
	desk, visitor := r.admin("desk-admin"), r.visitor()
	public := regexp.MustCompile(`^/(signin|register|signout|$)`)
	for _, route := range routes {
		method, pattern, _ := strings.Cut(route.pattern, " ")
		path := regexp.MustCompile(`\{\w+\}`).ReplaceAllString(strings.TrimSuffix(pattern, "{$}"), "1")
		if !public.MatchString(pattern) {
			page := visitor.send(visitor.request(method, path, "", nil)).says("Sign in with a passkey")
			if policy := page.Header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
				t.Errorf("the policy is %q", policy)
			}
		}
		if method != http.MethodPost {
			continue
		}
		for _, origin := range []string{"", "null", "http://localhost:1", "http://other.localhost:" + r.origin.Port()} {
			req := desk.request(method, path, "", nil)
			req.Header.Set("Origin", origin)
			desk.send(req).is(http.StatusForbidden, "nothing was done")
		}
	}
	visitor.get("/nowhere").is(http.StatusNotFound, "no such page")
	visitor.post("/signin/finish", "answer", strings.Repeat("x", maxVisitorBody)).is(http.StatusRequestEntityTooLarge, "at most 64 KiB")
}

func signingInAndOut(t test) {
	r := newRig(t)
	desk, first := r.visitor(), tokenOf(must.Get(FirstAdminLink(t.Context(), r.Store, r.URL)))
	desk.register(first, "Desk-admin").says()
	r.visitor().register(first, "Night-admin").is(http.StatusForbidden, "has been used")
	if link := must.Get(FirstAdminLink(t.Context(), r.Store, r.URL)); link != "" {
		t.Errorf("a second first link: %s", link)
	}
	desk.get("/").says("Desk-admin", "No machine is waiting")

	copied := r.visitor()
	copied.client.Jar.SetCookies(r.origin, desk.client.Jar.Cookies(r.origin))
	desk.post("/signout").says("Sign in with a passkey")
	if next := copied.get("/hosts?q=a").says("Sign in").find(`data-next="([^"]*)"`); next != "/hosts?q=a" {
		t.Errorf("after signing in it goes to %q", next)
	}
	for _, elsewhere := range []string{"//example.org", `/\example.org`, "https://example.org", "javascript:1", "/\t/example.org"} {
		if next := desk.get("/signin?next=" + url.QueryEscape(elsewhere)).find(`data-next="([^"]*)"`); next != "/queue" {
			t.Errorf("%q leads to %q", elsewhere, next)
		}
	}
	desk.signIn().says()
	desk.get("/audit?actor=Desk-admin&type=signed-in").lacks("No event")
}

func TestCookiesOverHTTPS(t *testing.T) {
	t.Parallel()
	const origin = "https://fleet.example.org"
	req, answer := httptest.NewRequest(http.MethodPost, origin+"/signin/begin", nil), httptest.NewRecorder()
	req.Header.Set("Origin", origin)
	must.Get(New(Config{Store: storetest.Open(t), URL: origin})).ServeHTTP(answer, req)
	c := answer.Result().Cookies()[0]
	if !strings.HasPrefix(c.Name, "__Host-") || !c.Secure || !c.HttpOnly || c.SameSite != http.SameSiteLaxMode || c.Path != "/" {
		t.Errorf("the cookie is %v", c)
	}
}

// onRead is an empty body that calls itself when it is read.
type onRead func()

func (f onRead) Read([]byte) (int, error) {
	f()
	return 0, io.EOF
}

// timed records whether a deadline was set for reading the request.
type timed struct {
	*httptest.ResponseRecorder
	deadline time.Time
}

func (w *timed) SetReadDeadline(deadline time.Time) error {
	w.deadline = deadline
	return nil
}

// Go reads a multipart body even from a GET, and spools it to disk.
func TestAVisitorsStrayBodyIsNeitherReadNorAwaited(t *testing.T) {
	t.Parallel()
	handler := must.Get(New(Config{Store: storetest.Open(t), URL: "http://localhost"}))
	for _, target := range []string{"GET /signin", "GET /register", "GET /nowhere", "GET /queue", "GET /static/icon.svg", "POST /signin/finish"} {
		method, path, _ := strings.Cut(target, " ")
		req := httptest.NewRequest(method, path, onRead(func() { t.Errorf("%s read the body", target) }))
		req.Header.Set("Content-Type", "multipart/form-data; boundary=b")
		w := &timed{ResponseRecorder: httptest.NewRecorder()}
		if handler.ServeHTTP(w, req); w.deadline.IsZero() {
			t.Errorf("%s may wait for the body for ever", target)
		}
	}
}

func aRemovalEndsARequestUnderWay(t test) {
	r := newRig(t)
	desk := r.admin("desk-admin")
	r.broker.Enrol("desk-1")
	removal := onRead(func() { storetest.Must(t, r.people.Remove(t.Context(), people.Session{}, "desk-admin")) })
	req, answer := desk.request(http.MethodPost, "/hosts/desk-1/revoke", "application/x-www-form-urlencoded", removal), httptest.NewRecorder()
	req.AddCookie(desk.client.Jar.Cookies(r.origin)[0])
	r.ServeHTTP(answer, req)
	if to := answer.Header().Get("Location"); !strings.HasPrefix(to, "/signin") || r.record("desk-1").State != protocol.StateActive {
		t.Errorf("the host is %s, and the browser goes to %q", r.record("desk-1").State, to)
	}
	if len(must.Get(r.people.List(t.Context()))) != 0 {
		t.Error("the body was never read")
	}
}

func aNoticeReachesItsPage(t test) {
	desk := seeded(t, 0)
	desk.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	wide := strings.Repeat("𠮷", protocol.MaxText)
	for _, cookie := range desk.post("/admins/remove", "name", wide).is(http.StatusSeeOther).Cookies() {
		if len(cookie.Value) > 2200 {
			t.Errorf("a cookie of %d bytes leaves a proxy's 4 KiB no room for other headers", len(cookie.Value))
		}
	}
	desk.get("/apple-touch-icon.png").is(http.StatusNotFound) // a phone asks for it unbidden
	desk.get("/admins").says("No admin is called", wide)
}

func adminsInviteAndRemoveEachOther(t test) {
	r := newRig(t)
	desk, night, laptop := r.admin("desk-admin"), r.visitor(), r.visitor()
	const shown = `id="link"[^>]* value="([^"]*)"`
	night.register(tokenOf(desk.post("/admins/invite", "name", "Night-admin").says("Send this link to Night-admin").find(shown)), "").says()
	night.post("/admins/invite", "name", "DESK-ADMIN").says("is an admin already")
	night.post("/admins/remove", "name", "night-admin").says("cannot remove yourself")

	laptop.register(tokenOf(desk.post("/admins/passkeys").find(shown)), "").says()
	phone := laptop.get("/admins").says("2 passkeys").find(`name="id" value="([^"]*)"`)
	laptop.post("/admins/passkeys/remove", "id", phone).says("Removed the passkey")
	desk.get("/admins").says("Sign in with a passkey")

	laptop.post("/admins/remove", "name", "Night-admin").says("Removed Night-admin")
	night.get("/queue").says("Sign in with a passkey")
	night.signIn().is(http.StatusForbidden, "was removed")
	laptop.post("/admins/invite", "name", people.CommandLine).says("begins with a letter")
	laptop.get("/audit?type=" + store.EventLinkMade).says("for another passkey")
	laptop.get("/audit?type=" + store.EventAdminRemoved).says("desk-admin Night-admin")

	must.Get(r.Store.DB.Exec(`UPDATE people_sessions SET started_at = $1`, time.Now().Add(-people.FreshFor).Unix()))
	for _, path := range []string{"/admins/invite", "/admins/remove", "/admins/passkeys", "/admins/passkeys/remove"} {
		laptop.post(path, "name", "lab-admin").says("Confirm that it is you")
	}
	laptop.get("/admins").lacks("lab-admin")
}
