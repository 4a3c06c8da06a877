// Package brokertest runs the real broker inside a test, on loopback, with a
// clock that the test moves, and has software hosts that speak to it.
//
//	b := brokertest.Start(t, brokertest.Options{})
//	host := b.Enrol("ws-1")
//	b.Advance(20 * 24 * time.Hour)
//	answer, err := host.CheckIn(protocol.CheckIn{})
package brokertest

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"fleetidentity/broker/internal/edge"
	"fleetidentity/broker/internal/journal"
	"fleetidentity/broker/internal/server"
	"fleetidentity/broker/internal/statedir"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
	"fleetidentity/simtest/must"
)

// Options are those of fleet-broker serve. All may be left zero.
type Options struct {
	Dir                                             string // of a broker that exists; a new one otherwise
	CertLifetime, ServerLifetime, Grace, RequestTTL time.Duration
	Queue                                           int
	EKRoots                                         []string // files
	Proxies                                         edge.Proxies
	SnapshotEvery                                   uint64
	Journal                                         journal.Options
	Log                                             *slog.Logger
	At                                              time.Time // where the clock starts
}

// Broker is a running broker. Changes to its Options count from the next Restart.
type Broker struct {
	Options
	*Client
	CAFile, CredsDir string

	t      testing.TB
	server *server.Server
	offset atomic.Int64
}

// Start runs a broker until the test ends.
func Start(t testing.TB, opts Options) *Broker {
	t.Helper()
	if opts.Dir == "" {
		opts.Dir = filepath.Join(t.TempDir(), "broker")
		if _, err := statedir.Init(opts.Dir, []string{"127.0.0.1", "localhost"}, time.Now()); err != nil {
			t.Fatal(err)
		}
	}
	b := &Broker{Options: opts, CAFile: filepath.Join(opts.Dir, "ca.pem"), CredsDir: filepath.Join(opts.Dir, statedir.AdminFolder), t: t}
	if !opts.At.IsZero() {
		b.Jump(time.Until(opts.At))
	}
	t.Cleanup(b.Stop)
	b.Restart()
	return b
}

// Now is the broker's clock.
func (b *Broker) Now() time.Time { return time.Now().Add(time.Duration(b.offset.Load())) }

// Advance lets time pass on a running broker, in steps that it finds plausible.
func (b *Broker) Advance(d time.Duration) {
	for ; d > 0; d -= min(d, 10*24*time.Hour) {
		b.Jump(min(d, 10*24*time.Hour))
	}
}

// Jump moves the clock at once, either way.
func (b *Broker) Jump(d time.Duration) {
	b.offset.Add(int64(d))
	if b.server != nil {
		b.server.Upkeep()
	}
}

// Stop stops the broker, if it runs.
func (b *Broker) Stop() {
	if b.server != nil {
		b.CloseIdle()
		_ = b.server.Close() // fails only where a test broke the disk
		b.server = nil
	}
}

// Restart starts the broker again on the same addresses.
func (b *Broker) Restart() {
	b.t.Helper()
	if err := b.TryRestart(); err != nil {
		b.t.Fatal(err)
	}
}

// TryRestart is [Broker.Restart] for a start that may fail.
func (b *Broker) TryRestart() error {
	b.Stop()
	opts := server.Options{
		Dir: b.Dir, Now: b.Now, Log: cmp.Or(b.Log, slog.New(slog.DiscardHandler)), Journal: b.Journal, SnapshotEvery: b.SnapshotEvery,
		CertLifetime: b.CertLifetime, ServerLifetime: b.ServerLifetime, Grace: b.Grace, RequestTTL: b.RequestTTL, Queue: b.Queue,
		Listen: "127.0.0.1:0", AdminListen: "127.0.0.1:0", Proxies: b.Proxies, EKRoots: b.EKRoots,
	}
	if b.Client != nil {
		opts.Listen, opts.AdminListen = strings.TrimPrefix(b.URL, "https://"), strings.TrimPrefix(b.AdminURL, "https://")
	}
	s, err := server.Start(opts)
	// Another process may hold the port for a moment, as the source of a connection.
	for range 100 {
		if err == nil || !strings.Contains(err.Error(), "address already in use") {
			break
		}
		time.Sleep(100 * time.Millisecond)
		s, err = server.Start(opts)
	}
	if err != nil {
		return err
	}
	b.server = s
	if b.Client == nil {
		b.Client = &Client{URL: "https://" + s.Public.String(), AdminURL: "https://" + s.Admin.String(), Clock: b.Now}
	}
	return b.Trust(b.Dir)
}

// Enrol returns a new host, approved under a name, which may be empty.
func (b *Broker) Enrol(name string) *Host {
	b.t.Helper()
	h := b.NewHost()
	if err := h.Enrol(protocol.Approval{Name: name}); err != nil {
		b.t.Fatal(err)
	}
	return h
}

// Client speaks to a broker, in this process or another.
type Client struct {
	URL, AdminURL string
	Clock         func() time.Time // for TLS; nil for the real one
	Bundle        *trust.Bundle
	Public        *http.Client

	admin *http.Client
}

// Trust takes the CA bundle and the first credential from a broker's folder.
func (c *Client) Trust(dir string) (err error) {
	if c.Bundle, err = trust.Load(filepath.Join(dir, "ca.pem")); err != nil {
		return err
	}
	c.Public = httpClient(&tls.Config{RootCAs: c.Bundle.Roots, Time: c.Clock})
	return c.Use(filepath.Join(dir, statedir.AdminFolder))
}

// Use switches to another credential folder.
func (c *Client) Use(creds string) error {
	ca, err := trust.Load(filepath.Join(creds, protocol.CredsCA))
	if err != nil {
		return err
	}
	cert, err := tls.LoadX509KeyPair(filepath.Join(creds, protocol.CredsCert), filepath.Join(creds, protocol.CredsKey))
	c.admin = httpClient(&tls.Config{RootCAs: ca.Roots, Certificates: []tls.Certificate{cert}})
	return err
}

// AdminHTTP returns the client behind [Client.Admin].
func (c *Client) AdminHTTP() *http.Client { return c.admin }

// CloseIdle drops the connections that are kept for reuse.
func (c *Client) CloseIdle() {
	c.Public.CloseIdleConnections()
	c.admin.CloseIdleConnections()
}

func httpClient(config *tls.Config) *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: config, MaxIdleConnsPerHost: 128}, Timeout: 2 * time.Minute}
}

var wildcard = regexp.MustCompile(`\{\w+\}`)

// Admin calls one of protocol's Admin routes, to which a query may be appended.
// values fill its wildcards. in and out may be nil; as bytes they pass unchanged.
func (c *Client) Admin(pattern string, in, out any, values ...string) error {
	method, path, _ := strings.Cut(pattern, " ")
	path = wildcard.ReplaceAllStringFunc(path, func(string) (value string) {
		value, values = values[0], values[1:]
		return url.PathEscape(value)
	})
	body, raw := in.([]byte)
	if in != nil && !raw {
		body = marshal(in)
	}
	_, _, err := Do(c.admin, method, c.AdminURL+path, nil, body, out)
	return err
}

// Do sends one request. A refusal comes back as a [*protocol.Error].
func Do(client *http.Client, method, url string, header http.Header, body []byte, out any) (http.Header, []byte, error) {
	req, err := http.NewRequest(method, url, bytes.NewReader(body))
	if err != nil {
		return nil, nil, err
	}
	if header != nil {
		req.Header = header
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, nil, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	refusal := &protocol.Error{}
	switch raw, wantsRaw := out.(*[]byte); {
	case err != nil:
	case resp.StatusCode != http.StatusOK && json.Unmarshal(data, refusal) == nil && refusal.Code != "":
		if err = refusal; refusal.Code.HTTPStatus() != resp.StatusCode {
			err = fmt.Errorf("%s came with status %s", refusal.Code, resp.Status)
		}
	case wantsRaw:
		*raw = data
	case out != nil:
		err = json.Unmarshal(data, out)
	}
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %.300s", resp.Status, data)
	}
	return resp.Header, data, err
}

func marshal(v any) []byte { return must.Get(json.Marshal(v)) }
