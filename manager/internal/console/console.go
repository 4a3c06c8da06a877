// Package console is the manager's web console.
//
// Serve the handler from [New], and print [FirstAdminLink] at start. Pages are
// rendered on the server from templates/. The script in static/ is compiled from script/.
//
// Lists come from the store, so they work while the broker is down. The queue
// and every act on an identity go to the broker, under the signed-in person's name.
package console

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"fleetidentity/internal/adminclient"
	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/people"
	"fleetidentity/manager/internal/store"
)

// Config is what a console needs.
type Config struct {
	Store  *store.Store
	Broker *adminclient.Client // with a credential of protocol.RoleManager
	URL    string              // where browsers reach the console; passkeys are bound to its host name
	Log    *slog.Logger
}

// Bounds on a request's body, in bytes.
const (
	maxVisitorBody = 64 << 10
	maxFormBody    = 4 << 20 // the IDs of a whole queue
	maxUpload      = 64 << 20
)

// pageTimeout bounds what a page waits for, so that a hung broker shows as a message.
const pageTimeout = 15 * time.Second

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// access says who may use a route.
type access int

const (
	anyone access = iota
	admin
	// freshAdmin guards changes of who has access: a borrowed session must not
	// be able to make itself permanent.
	freshAdmin
)

type console struct {
	Config
	origin   *url.URL
	people   *people.People
	passkeys *people.Passkeys
	mux      *http.ServeMux
}

// New returns the console. It answers at the root of cfg.URL.
func New(cfg Config) (http.Handler, error) {
	origin, err := people.Origin(cfg.URL)
	if err != nil {
		return nil, err
	}
	c := &console{Config: cfg, origin: origin, people: people.New(cfg.Store), mux: http.NewServeMux()}
	if c.passkeys, err = c.people.Passkeys(context.Background(), origin); err != nil {
		return nil, err
	}
	c.mux.HandleFunc("GET /static/{file}", serveStatic)
	for _, r := range routes {
		c.mux.HandleFunc(r.pattern, func(w http.ResponseWriter, req *http.Request) { c.serve(w, req, r) })
	}
	return c, nil
}

type route struct {
	pattern string
	access  access
	maxBody int64
	handle  func(*visit) error
}

var routes = []route{
	{"GET /signin", anyone, 0, (*visit).signInPage},
	{"POST /signin/begin", anyone, maxVisitorBody, script((*visit).beginSignIn)},
	{"POST /signin/finish", anyone, maxVisitorBody, script((*visit).finishSignIn)},
	{"GET /register", anyone, 0, (*visit).registerPage},
	{"POST /register/who", anyone, maxVisitorBody, script((*visit).invitee)},
	{"POST /register/begin", anyone, maxVisitorBody, script((*visit).beginRegistration)},
	{"POST /register/finish", anyone, maxVisitorBody, script((*visit).finishRegistration)},
	{"POST /signout", anyone, maxVisitorBody, (*visit).signOut},

	{"GET /{$}", admin, 0, goTo("/queue")},
	{"GET /queue", admin, 0, (*visit).queuePage},
	{"POST /queue/review", admin, maxFormBody, (*visit).review},
	{"POST /queue/approve", admin, maxFormBody, (*visit).approve},
	{"GET /queue/deny", admin, 0, (*visit).denyPage},
	{"POST /queue/deny", admin, maxFormBody, (*visit).deny},
	{"GET /queue/invited", admin, 0, (*visit).invitedPage},
	{"POST /queue/invited", admin, maxFormBody, (*visit).approveInvited},

	{"GET /hosts", admin, 0, (*visit).fleetPage},
	{"GET /alerts", admin, 0, (*visit).alertsPage},
	{"GET /hosts/{host}", admin, 0, (*visit).hostPage},
	{"POST /hosts/{host}", admin, maxFormBody, (*visit).setLabels},
	{"POST /hosts/{host}/{act}", admin, maxFormBody, (*visit).act},

	{"GET /invitations", admin, 0, (*visit).invitationsPage},
	{"POST /invitations", admin, maxFormBody, (*visit).inviteOne},
	{"POST /invitations/upload", admin, maxUpload, (*visit).inviteList},
	{"POST /invitations/revoke", admin, maxFormBody, (*visit).uninvite},

	{"GET /rollouts", admin, 0, (*visit).rolloutsPage},
	{"GET /rollouts/new", admin, 0, (*visit).newRolloutPage},
	{"POST /rollouts/new", admin, maxFormBody, (*visit).startRollout},
	{"GET /rollouts/{id}", admin, 0, (*visit).rolloutPage},
	{"POST /rollouts/{id}", admin, maxFormBody, (*visit).steerRollout},

	{"GET /audit", admin, 0, (*visit).auditPage},

	{"GET /admins", admin, 0, (*visit).adminsPage},
	{"POST /admins/invite", freshAdmin, maxFormBody, (*visit).inviteAdmin},
	{"POST /admins/remove", freshAdmin, maxFormBody, (*visit).removeAdmin},
	{"POST /admins/passkeys", freshAdmin, maxFormBody, (*visit).addPasskey},
	{"POST /admins/passkeys/remove", freshAdmin, maxFormBody, (*visit).removePasskey},

	// A browser comes here when it reopens the address of a page that answered a form.
	{"GET /queue/", admin, 0, goTo("/queue")},
	{"GET /invitations/", admin, 0, goTo("/invitations")},
	{"GET /admins/", admin, 0, goTo("/admins")},
	{"GET /", anyone, 0, func(*visit) error { return protocol.Errorf(protocol.CodeNotFound, "there is no such page") }},
}

// goTo keeps the query, in which such a page's links carry their cursor.
func goTo(path string) func(*visit) error {
	return func(v *visit) error { return v.redirect((&url.URL{Path: path, RawQuery: v.r.URL.RawQuery}).String()) }
}

func (c *console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	allowBody(w, 0) // the server waits even for a body that no route reads
	h := w.Header()
	h.Set("Content-Security-Policy", contentPolicy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "same-origin") // no-referrer would also blank the Origin of our own forms
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
	// Against CSRF. Browsers name the origin of every POST and no page can forge
	// it. Unlike SameSite, this also stops a sibling domain or another port.
	if r.Method != http.MethodGet && r.Method != http.MethodHead && r.Header.Get("Origin") != c.origin.String() {
		http.Error(w, "This request did not come from a page of "+c.origin.String()+", so nothing was done.", http.StatusForbidden)
		return
	}
	c.mux.ServeHTTP(w, r)
}

func (c *console) serve(w http.ResponseWriter, req *http.Request, r route) {
	if req.Method != http.MethodPost {
		ctx, cancel := context.WithTimeout(req.Context(), pageTimeout)
		defer cancel()
		req = req.WithContext(ctx)
	}
	v := &visit{console: c, w: w, r: req, ctx: req.Context()}
	if err := v.run(r); err != nil {
		status, text := v.explain(err)
		v.render(status, "error", struct{ Title, Text string }{errorTitle(err, status), text})
	}
}

func (v *visit) run(r route) error {
	if admitted, err := v.admit(r.access); !admitted {
		return err
	}
	// Also for a GET: a form that is still unparsed would have FormValue spool a body of any size to disk.
	if err := v.readForm(r.maxBody); err != nil {
		return err
	}
	if r.maxBody > 0 {
		// A body can take minutes to arrive, and its sender may have been removed meanwhile.
		if admitted, err := v.admit(r.access); !admitted {
			return err
		}
		// A phone that loses its signal must not leave a batch half done, or an act unrecorded.
		v.ctx = context.WithoutCancel(v.ctx)
	}
	return r.handle(v)
}

// admit finds the session that a route needs, or sends the browser to sign in.
func (v *visit) admit(need access) (admitted bool, err error) {
	if need == anyone {
		return true, nil
	}
	v.session, err = v.people.Session(v.ctx, v.cookie(sessionCookie))
	switch {
	case errors.Is(err, people.ErrSignedOut):
		return false, v.redirect("/signin?" + url.Values{"next": {v.here()}}.Encode())
	case err == nil && need == freshAdmin && !v.session.Fresh:
		return false, v.redirect("/signin?again=1&next=/admins")
	}
	return err == nil, err
}
