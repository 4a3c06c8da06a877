package console

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"fleetidentity/broker/brokertest"
	"fleetidentity/manager/internal/people"
	"fleetidentity/manager/internal/store"
	"fleetidentity/manager/internal/store/storetest"
)

func tokenOf(link string) string { return must(url.Parse(strings.TrimSpace(link))).Fragment }

func TestEveryRouteIsGuarded(t *testing.T) {
	t.Parallel()
	r := newRig(t, brokertest.Options{})
	ada, visitor := r.admin("ada"), r.visitor()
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
			req := ada.request(method, path, "", nil)
			req.Header.Set("Origin", origin)
			ada.send(req).is(http.StatusForbidden, "nothing was done")
		}
	}
	visitor.get("/nowhere").is(http.StatusNotFound, "no such page")
	visitor.post("/signin/finish", "answer", strings.Repeat("x", maxVisitorBody)).is(http.StatusRequestEntityTooLarge, "at most 64 KiB")
}

func TestSigningInAndOut(t *testing.T) {
	t.Parallel()
	r := newRig(t, brokertest.Options{})
	ada, first := r.visitor(), tokenOf(must(FirstAdminLink(t.Context(), r.Store, r.URL)))
	ada.register(first, "Ada").says()
	r.visitor().register(first, "Bo").is(http.StatusForbidden, "has been used")
	if link := must(FirstAdminLink(t.Context(), r.Store, r.URL)); link != "" {
		t.Errorf("a second first link: %s", link)
	}
	ada.get("/").says("Ada", "No machine is waiting")

	copied := r.visitor()
	copied.client.Jar.SetCookies(r.origin, ada.client.Jar.Cookies(r.origin))
	ada.post("/signout").says("Sign in with a passkey")
	if next := copied.get("/hosts?q=a").says("Sign in").find(`data-next="([^"]*)"`); next != "/hosts?q=a" {
		t.Errorf("after signing in it goes to %q", next)
	}
	for _, elsewhere := range []string{"//example.org", `/\example.org`, "https://example.org", "javascript:1", "/\t/example.org"} {
		if next := ada.get("/signin?next=" + url.QueryEscape(elsewhere)).find(`data-next="([^"]*)"`); next != "/queue" {
			t.Errorf("%q leads to %q", elsewhere, next)
		}
	}
	ada.signIn().says()
	ada.get("/audit?actor=Ada&type=signed-in").lacks("No event")
}

func TestCookiesOverHTTPS(t *testing.T) {
	t.Parallel()
	const origin = "https://fleet.example.org"
	req, answer := httptest.NewRequest(http.MethodPost, origin+"/signin/begin", nil), httptest.NewRecorder()
	req.Header.Set("Origin", origin)
	must(New(Config{Store: storetest.Open(t), URL: origin})).ServeHTTP(answer, req)
	c := answer.Result().Cookies()[0]
	if !strings.HasPrefix(c.Name, "__Host-") || !c.Secure || !c.HttpOnly || c.SameSite != http.SameSiteLaxMode || c.Path != "/" {
		t.Errorf("the cookie is %v", c)
	}
}

func TestAdminsInviteAndRemoveEachOther(t *testing.T) {
	t.Parallel()
	r := newRig(t, brokertest.Options{})
	ada, bo, laptop := r.admin("ada"), r.visitor(), r.visitor()
	const shown = `id="link"[^>]* value="([^"]*)"`
	bo.register(tokenOf(ada.post("/admins/invite", "name", "Bo").says("Send this link to Bo").find(shown)), "").says()
	bo.post("/admins/invite", "name", "ADA").says("is an admin already")
	bo.post("/admins/remove", "name", "bo").says("cannot remove yourself")

	laptop.register(tokenOf(ada.post("/admins/passkeys").find(shown)), "").says()
	phone := laptop.get("/admins").says("2 passkeys").find(`name="id" value="([^"]*)"`)
	laptop.post("/admins/passkeys/remove", "id", phone).says("Removed the passkey")
	ada.get("/admins").says("Sign in with a passkey")

	laptop.post("/admins/remove", "name", "Bo").says("Removed Bo")
	bo.get("/queue").says("Sign in with a passkey")
	bo.signIn().is(http.StatusForbidden, "was removed")
	laptop.get("/audit?type=" + eventAdminRemoved).says("ada Bo")

	must(r.Store.DB.Exec(`UPDATE people_sessions SET started_at = $1`, time.Now().Add(-people.FreshFor).Unix()))
	for _, path := range []string{"/admins/invite", "/admins/remove", "/admins/passkeys", "/admins/passkeys/remove"} {
		laptop.post(path, "name", "cy").says("Confirm that it is you")
	}
	laptop.get("/admins").lacks("cy")
}

func TestCommands(t *testing.T) {
	t.Parallel()
	source := filepath.Join(t.TempDir(), "manager.db")
	r := serve(t, brokertest.Start(t, brokertest.Options{}), storetest.OpenAt(t, source))
	run := func(args ...string) (string, error) {
		var out bytes.Buffer
		admin := Commands(func(cmd *cobra.Command) (*store.Store, string, error) {
			st, err := store.Open(cmd.Context(), source)
			return st, r.URL, err
		})[0]
		admin.SetArgs(args)
		admin.SetOut(&out)
		admin.SetErr(io.Discard)
		err := admin.Execute()
		return out.String(), err
	}
	lost, found := r.visitor(), r.visitor()
	lost.register(tokenOf(must(run("link", "ada"))), "").says()
	found.register(tokenOf(must(run("link", "ada", "--reset"))), "").says()
	lost.get("/queue").says("Sign in with a passkey")
	found.get("/audit").says(commandActor, "whose passkeys were removed")
	if table := must(run("list")); !regexp.MustCompile(`(?m)^ada +1 `).MatchString(table) {
		t.Errorf("the list is %q", table)
	}
	must(run("remove", "ada"))
	if list := must(run("list", "--json")); list != "[]\n" {
		t.Errorf("the list is %q", list)
	}
	if _, err := run("remove", "ada"); err == nil {
		t.Error("removing nobody succeeded")
	}
}
