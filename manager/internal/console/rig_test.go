package console

import (
	"bytes"
	"encoding/json"
	"html"
	"io"
	"log/slog"
	"mime/multipart"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/internal/adminclient"
	"fleetidentity/internal/agentpb"
	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/credstest"
	"fleetidentity/manager/internal/feed"
	"fleetidentity/manager/internal/people"
	"fleetidentity/manager/internal/people/peopletest"
	"fleetidentity/manager/internal/store"
	"fleetidentity/manager/internal/store/storetest"
	"fleetidentity/simtest/must"
)

// A rig is a console on loopback, before the real broker.
type rig struct {
	*console
	t      *testing.T
	broker *brokertest.Broker
	server *httptest.Server
	skew   time.Duration // of the time in reports
}

// failOnLog fails the test when the console logs, which it does only for an unexpected error.
type failOnLog struct{ t *testing.T }

func (f failOnLog) Write(line []byte) (int, error) {
	f.t.Errorf("%s", line)
	return len(line), nil
}

// newRig returns a rig whose store follows the broker.
func newRig(t test) *rig { return serve(t.T, t.store(), "http://localhost").following() }

func (r *rig) following() *rig {
	t, done := r.t, make(chan struct{})
	t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for ctx := t.Context(); ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			_ = feed.Next(ctx, r.Store, r.Broker, 30*time.Second) // fails while a test has the broker stopped
		}
	}()
	return r
}

// serve starts a broker, and a console at site and a free port.
func serve(t *testing.T, st *store.Store, site string) *rig {
	broker, server := brokertest.Start(t, brokertest.Options{}), httptest.NewUnstartedServer(nil)
	t.Cleanup(server.Close)
	client := must.Get(adminclient.New(broker.AdminURL, credstest.New(t, broker)))
	t.Cleanup(client.Close)
	server.Config.Handler = must.Get(New(Config{
		Store: st, Broker: client, Log: slog.New(slog.NewTextHandler(failOnLog{t}, nil)),
		URL: strings.Replace(server.Listener.Addr().String(), "127.0.0.1", site, 1),
	}))
	if server.EnableHTTP2 = strings.HasPrefix(site, "https:"); server.EnableHTTP2 {
		server.StartTLS()
	} else {
		server.Start()
	}
	return &rig{console: server.Config.Handler.(*console), t: t, broker: broker, server: server}
}

// sync waits until the store has all that the broker has done.
func (r *rig) sync() {
	storetest.Must(r.t, r.Store.AwaitFeed(r.t.Context(), must.Get(r.Broker.Health(r.t.Context())).Seq))
}

// record returns the broker's record of a host.
func (r *rig) record(host string) protocol.Host { return must.Get(r.Broker.Host(r.t.Context(), host)) }

func (r *rig) queued() int { return len(must.Get(r.Broker.Pending(r.t.Context(), ""))) }

// ask queues a host and returns the words on its screen.
func ask(h *brokertest.Host) string { return must.Get(h.Request()).Fingerprint }

// A user is a browser without a script.
type user struct {
	*rig
	client *http.Client
	key    *peopletest.Passkey
}

func (r *rig) visitor() *user {
	return &user{r, &http.Client{Jar: must.Get(cookiejar.New(nil))}, peopletest.New(r.t, r.origin)}
}

// admin returns a signed-in user.
func (r *rig) admin(name string) *user {
	u := r.visitor()
	u.register(must.Get(people.New(r.Store).Link(r.t.Context(), name, false)), "").is(http.StatusOK)
	return u
}

func (u *user) register(token, name string) reply {
	begun := u.post("/register/begin", "token", token, "name", name)
	if begun.StatusCode != http.StatusOK {
		return begun
	}
	return u.post("/register/finish", "label", "phone", "answer", string(u.key.Create(json.RawMessage(begun.body))))
}

func (u *user) signIn() reply {
	return u.post("/signin/finish", "answer", string(u.key.Get(json.RawMessage(u.post("/signin/begin").body))))
}

func (u *user) get(path string) reply { return u.send(u.request(http.MethodGet, path, "", nil)) }

// post sends a form, given as names and values by turns.
func (u *user) post(path string, fields ...string) reply {
	form := url.Values{}
	for pair := range slices.Chunk(fields, 2) {
		form.Add(pair[0], pair[1])
	}
	return u.send(u.request(http.MethodPost, path, "application/x-www-form-urlencoded", strings.NewReader(form.Encode())))
}

// approve reviews the entry with these words, and sends the review's form.
func (u *user) approve(words string, fields ...string) reply {
	return u.post("/queue/approve", append(fields, "word", words, "shown", u.post("/queue/review", "word", words).shown())...)
}

func (u *user) upload(csv string, fields ...string) reply {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	for pair := range slices.Chunk(fields, 2) {
		storetest.Must(u.t, form.WriteField(pair[0], pair[1]))
	}
	must.Get(io.WriteString(must.Get(form.CreateFormFile("list", "list.csv")), csv))
	storetest.Must(u.t, form.Close())
	return u.send(u.request(http.MethodPost, "/invitations/upload", form.FormDataContentType(), &body))
}

func (u *user) request(method, path, contentType string, body io.Reader) *http.Request {
	req := must.Get(http.NewRequest(method, u.URL+path, body))
	if method == http.MethodPost {
		req.Header.Set("Origin", u.URL)
		req.Header.Set("Content-Type", contentType)
	}
	return req
}

func (u *user) send(req *http.Request) reply {
	resp := must.Get(u.client.Do(req))
	defer resp.Body.Close()
	return reply{resp, u.t, string(must.Get(io.ReadAll(resp.Body)))}
}

// A reply is the page that a request ends on, after redirects.
type reply struct {
	*http.Response
	t    *testing.T
	body string
}

var markup = regexp.MustCompile(`<[^>]*>`)

func (r reply) text() string {
	return strings.Join(strings.Fields(html.UnescapeString(markup.ReplaceAllString(r.body, ""))), " ")
}

// is checks the status, and that the page's text has each phrase.
func (r reply) is(status int, phrases ...string) reply {
	r.t.Helper()
	if r.StatusCode != status {
		r.t.Fatalf("%s: status %d, want %d: %s", r.Request.URL.Path, r.StatusCode, status, r.text())
	}
	for _, phrase := range phrases {
		if !strings.Contains(r.text(), phrase) {
			r.t.Fatalf("%s lacks %q: %s", r.Request.URL.Path, phrase, r.text())
		}
	}
	return r
}

func (r reply) says(phrases ...string) reply {
	r.t.Helper()
	return r.is(http.StatusOK, phrases...)
}

func (r reply) lacks(phrases ...string) reply {
	r.t.Helper()
	for _, phrase := range phrases {
		if strings.Contains(r.text(), phrase) {
			r.t.Fatalf("%s has %q: %s", r.Request.URL.Path, phrase, r.text())
		}
	}
	return r
}

// find returns the first group of a pattern in the page's source, or "".
func (r reply) find(pattern string) string {
	if match := regexp.MustCompile(pattern).FindStringSubmatch(r.body); match != nil {
		return html.UnescapeString(match[1])
	}
	return ""
}

func (r reply) nextPage() string { return r.find(`rel="next" href="([^"]*)"`) }

func (r reply) shown() string { return r.find(`name="shown" value="([^"]*)"`) }

func (r reply) batch() string { return r.find(`type="hidden" name="id" value="([^"]*)"`) }

// report makes a host online, as its agent would.
func (r *rig) report(hostID string, status store.Status, samples ...store.Sample) {
	status.Capabilities = []string{agentpb.CapReboot}
	now := time.Now()
	storetest.Must(r.t, r.Store.Record(r.t.Context(), "replica", []*store.Report{{HostID: hostID, ConnectedAt: now, At: now.Add(r.skew), Status: &status, Samples: samples}}))
}
