// Package adminclient calls the broker's admin listener.
//
// Make a [Client] with [New] and call one method a route. A refusal is a
// [*protocol.Error], so [protocol.CodeOf] tells refusals apart; a broker that
// gave no answer is [ErrUnreachable]. [Client.Follow] reads the feed from a
// [Cursor], and [Client.RefreshCertificate] keeps a server's certificate fresh.
package adminclient

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"

	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

// ErrUnreachable wraps every failure to get an answer. The request may or may
// not have taken effect.
var ErrUnreachable = errors.New("no answer from the broker")

// Parallel is how many connections a client keeps open, and so how many
// concurrent calls are worth making.
const Parallel = 16

// requestTimeout outlasts the longest waiting poll and the largest import.
const requestTimeout = 3 * time.Minute

// A Client is safe for concurrent use.
type Client struct {
	base     string
	http     *http.Client
	approver string
}

// New returns a client for the admin listener at baseURL, with the credential
// in the folder credsDir. It does not connect.
func New(baseURL, credsDir string) (*Client, error) {
	if !strings.Contains(baseURL, "://") {
		baseURL = "https://" + baseURL
	}
	if u, err := url.Parse(baseURL); err != nil || u.Scheme != "https" || u.Host == "" || strings.Trim(u.Path, "/") != "" {
		return nil, fmt.Errorf("%q is not an admin URL: it looks like https://HOST:PORT", baseURL)
	}
	pair, err := tls.LoadX509KeyPair(filepath.Join(credsDir, protocol.CredsCert), filepath.Join(credsDir, protocol.CredsKey))
	if err != nil {
		return nil, fmt.Errorf("reading the credential in %s: %w", credsDir, err)
	}
	ca, err := trust.Load(filepath.Join(credsDir, protocol.CredsCA))
	if err != nil {
		return nil, fmt.Errorf("reading the credential in %s: %w", credsDir, err)
	}
	return &Client{base: strings.TrimRight(baseURL, "/"), http: &http.Client{
		Timeout: requestTimeout,
		// A redirect would carry an act to a route that the caller did not name.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
			TLSHandshakeTimeout: 30 * time.Second,
			MaxIdleConnsPerHost: Parallel,
			IdleConnTimeout:     20 * time.Second,
			TLSClientConfig: &tls.Config{
				Certificates: []tls.Certificate{pair},
				RootCAs:      ca.Roots,
				ServerName:   protocol.AdminServerName,
				MinVersion:   tls.VersionTLS13,
			},
		},
	}}, nil
}

// As returns a client, on the same connections, whose acts are recorded as
// those of the named human. It needs a credential with [protocol.RoleManager].
func (c *Client) As(approver string) *Client {
	as := *c
	as.approver = approver
	return &as
}

// Close drops the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// A request is one use of a route's pattern. path fills its wildcards in order.
type request struct {
	route string
	path  []string
	query url.Values
	body  any // []byte goes as it is, anything else as JSON
}

func (c *Client) build(ctx context.Context, r request) (*http.Request, error) {
	method, pattern, _ := strings.Cut(r.route, " ")
	segments, values := strings.Split(pattern, "/"), r.path
	for i, segment := range segments {
		if !strings.HasPrefix(segment, "{") {
			continue
		}
		if strings.Trim(values[0], "./") == "" {
			return nil, protocol.Errorf(protocol.CodeBadRequest, "%q is not a name or an ID", values[0])
		}
		segments[i], values = url.PathEscape(values[0]), values[1:]
	}
	target := c.base + strings.Join(segments, "/")
	if len(r.query) > 0 {
		target += "?" + r.query.Encode()
	}
	body, raw := r.body.([]byte)
	if !raw && r.body != nil {
		var err error
		if body, err = json.Marshal(r.body); err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	if c.approver != "" {
		req.Header.Set(protocol.HeaderApprover, url.QueryEscape(c.approver))
	}
	return req, nil
}

func (c *Client) open(ctx context.Context, r request) (*http.Response, error) {
	req, err := c.build(ctx, r)
	if err != nil {
		return nil, err
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, c.unreachable(err)
	}
	return resp, nil
}

// send returns the body of the answer, even beside the error of a refusal.
func (c *Client) send(ctx context.Context, r request) ([]byte, error) {
	resp, err := c.open(ctx, r)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return c.body(resp, r)
}

func (c *Client) body(resp *http.Response, r request) ([]byte, error) {
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, c.unreachable(err)
	}
	if resp.StatusCode/100 == 2 {
		return body, nil
	}
	refusal := new(protocol.Error)
	if json.Unmarshal(body, refusal) != nil || refusal.Code == "" {
		return body, fmt.Errorf("%s answered %s to %s", c.base, resp.Status, r.route)
	}
	return body, refusal
}

func (c *Client) unreachable(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		err = fmt.Errorf("%w (is this the admin listener, and the credential this broker's?)", err)
	}
	return fmt.Errorf("%w at %s: %w", ErrUnreachable, c.base, err)
}

func (c *Client) call[T any](ctx context.Context, r request) (out T, err error) {
	body, err := c.send(ctx, r)
	if err != nil {
		return out, err
	}
	if err := json.Unmarshal(body, &out); err != nil {
		return out, fmt.Errorf("reading the answer to %s: %w", r.route, err)
	}
	return out, nil
}

// each is [Client.call] for a long array. It hands visit each item while the broker still
// sends, so after an error visit may have seen only a part. The item is used again.
// Package jsonv2 decodes in half the time that encoding/json takes.
func (c *Client) each[T any](ctx context.Context, r request, visit func(*T)) error {
	resp, err := c.open(ctx, r)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		_, err = c.body(resp, r)
		return err
	}
	decoder := jsontext.NewDecoder(resp.Body)
	if token, err := decoder.ReadToken(); err != nil || token.Kind() != '[' {
		return c.unreachable(cmp.Or(err, errors.New("it sent no list")))
	}
	var item, zero T
	for ; decoder.PeekKind() != ']'; item = zero {
		if err := jsonv2.UnmarshalDecode(decoder, &item); err != nil {
			return c.unreachable(fmt.Errorf("the list broke off: %w", err))
		}
		visit(&item)
	}
	_, _ = io.Copy(io.Discard, resp.Body) // so that the connection is used again
	return nil
}

// collect returns all of a long array, or none.
func (c *Client) collect[T any](ctx context.Context, r request) (all []T, _ error) {
	if err := c.each(ctx, r, func(item *T) { all = append(all, *item) }); err != nil {
		return nil, err
	}
	return all, nil
}

func (c *Client) count(ctx context.Context, r request) (int, error) {
	n, err := c.call[protocol.Count](ctx, r)
	return n.Count, err
}
