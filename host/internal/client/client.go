// Package client speaks to the broker's public listener for a host.
//
// The network is hostile, and so is any proxy that ends TLS. [Client.CheckIn] and
// [Client.Request] therefore sign what they send, and return only what the broker
// itself signed for that one request. That goes for refusals too: an error has a
// protocol.CodeOf only if the broker signed it.
package client

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

// timeout bounds one round trip, beyond the wait that a poll asks for.
const timeout = 30 * time.Second

var (
	// ErrUnreachable covers every failure that waiting may cure.
	ErrUnreachable = errors.New("cannot reach the broker")
	// ErrUntrusted means that something answered, and did not prove to be the broker.
	ErrUntrusted = errors.New("the server is not this fleet's broker; check the broker's address and the CA bundle")
	// ErrBadURL means that Config.URL is missing or is not an https URL.
	ErrBadURL = errors.New("the broker's address must be https://HOST[:PORT], from --url or rd.fleet.enrol_url=")
)

// Config says where the broker is and how to know it.
type Config struct {
	URL    string
	Bundle *trust.Bundle
	// Floor is a time that has certainly passed. A server's certificate must not
	// have expired by then. If it is zero, the machine's clock takes its place.
	Floor time.Time
	// OnTime, if set, is given the broker's time from each signed answer.
	OnTime func(time.Time)
	// DialTLS, if set, makes the connections, with the configuration it is given.
	DialTLS func(ctx context.Context, network, address string, config *tls.Config) (net.Conn, error)
	// Wrap, if set, goes around the HTTP transport. It is the seam for faults.
	Wrap func(http.RoundTripper) http.RoundTripper
}

// Client is safe for concurrent use.
type Client struct {
	config    Config
	base      *url.URL // nil if the URL is unusable
	transport *http.Transport
	wire      http.RoundTripper
	time      atomic.Pointer[time.Time]
}

// New makes no connection. A bad URL is reported by the first call that needs it,
// because a healthy host needs none.
func New(config Config) *Client {
	c := &Client{config: config}
	if u, err := url.Parse(strings.TrimSpace(config.URL)); err == nil && u.Scheme == "https" && u.Hostname() != "" {
		// The routes bring their own /enrol.
		u.Path = strings.TrimSuffix(strings.TrimRight(u.Path, "/"), "/enrol")
		c.base = u
	}
	// VerifyConnection does all that the default check does, with the floor for a clock.
	secure := &tls.Config{InsecureSkipVerify: true, VerifyConnection: c.verifyServer}
	c.transport = &http.Transport{TLSClientConfig: secure, IdleConnTimeout: 20 * time.Second, DisableCompression: true, MaxResponseHeaderBytes: protocol.MaxBody}
	if config.DialTLS != nil {
		c.transport.DialTLSContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			return config.DialTLS(ctx, network, address, secure)
		}
	}
	c.wire = c.transport
	if config.Wrap != nil {
		c.wire = config.Wrap(c.transport)
	}
	return c
}

// Check reports whether the URL is usable.
func (c *Client) Check() error {
	if c.base == nil {
		return fmt.Errorf("%w, not %q", ErrBadURL, c.config.URL)
	}
	return nil
}

// Close drops idle connections. The client can still be used.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Time returns the broker's time as of its last signed answer, or the zero time.
func (c *Client) Time() time.Time {
	if t := c.time.Load(); t != nil {
		return *t
	}
	return time.Time{}
}

// Temporary reports whether the same request may succeed later with no change on the host.
func Temporary(err error) bool {
	code := protocol.CodeOf(err)
	return errors.Is(err, ErrUnreachable) || code != "" && later(code.HTTPStatus())
}

func later(status int) bool {
	return status == http.StatusTooManyRequests || status == http.StatusRequestTimeout || status >= 500
}

// response is an answer that nothing but TLS has vouched for.
type response struct {
	*http.Response
	body []byte
}

// do follows no redirect and uses no proxy.
func (c *Client) do(ctx context.Context, route string, wait time.Duration, body []byte, header http.Header) (*response, error) {
	if err := c.Check(); err != nil {
		return nil, err
	}
	limited, cancel := context.WithTimeout(ctx, timeout+wait)
	defer cancel()
	target, method := *c.base, http.MethodPost
	target.Path += route
	if body == nil {
		method, target.RawQuery = http.MethodGet, fmt.Sprintf("wait=%.0f", wait.Seconds())
	}
	req, err := http.NewRequestWithContext(limited, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if header != nil {
		req.Header = header
	}
	req.Header.Set("Content-Type", "application/json")
	r := &response{}
	if r.Response, err = c.wire.RoundTrip(req); err == nil {
		defer r.Body.Close()
		r.body, err = io.ReadAll(io.LimitReader(r.Body, protocol.MaxBody))
	}
	switch {
	case err == nil:
		return r, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, ErrUntrusted):
		return nil, err
	}
	return nil, fmt.Errorf("%w (%s)", ErrUnreachable, protocol.Clean(err.Error()))
}

// refusal reads the body as a protocol.Error. It is empty if the body is not one.
func (r *response) refusal() *protocol.Error {
	var e protocol.Error
	if json.Unmarshal(r.body, &e) != nil {
		return &protocol.Error{}
	}
	e.Message = protocol.Clean(e.Message)
	return &e
}

// unexpected describes an answer without passing on its code, which anyone could have written.
func (r *response) unexpected() error {
	kind := ErrUntrusted
	if later(r.StatusCode) {
		kind = ErrUnreachable
	}
	return fmt.Errorf("%w (%s)", kind, strings.TrimSpace(fmt.Sprintf("unsigned HTTP %d %s", r.StatusCode, r.refusal().Message)))
}
