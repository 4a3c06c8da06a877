package adminclient

import (
	"context"
	"encoding/json"
	"net/url"
	"time"

	"fleetidentity/internal/protocol"
)

// Health returns the broker's view of itself. Problems that it lists are not an error.
func (c *Client) Health(ctx context.Context) (protocol.Health, error) {
	var health protocol.Health
	body, err := c.send(ctx, request{route: protocol.AdminHealth})
	if bad := json.Unmarshal(body, &health); err == nil {
		return health, bad
	}
	if len(health.Problems) > 0 {
		return health, nil
	}
	return health, err
}

// Metrics returns the broker's metrics as Prometheus text.
func (c *Client) Metrics(ctx context.Context) ([]byte, error) {
	return c.send(ctx, request{route: protocol.AdminMetrics})
}

// CA returns the fleet's CA chains as PEM, for trust.Parse.
func (c *Client) CA(ctx context.Context) ([]byte, error) {
	return c.send(ctx, request{route: protocol.AdminCA})
}

// CRL returns one PEM CRL for each CA.
func (c *Client) CRL(ctx context.Context) ([]byte, error) {
	return c.send(ctx, request{route: protocol.AdminCRL})
}

// CheckHold fails if the broker is held, or does not say whether it is. A held
// broker may list a revoked host as active.
func (c *Client) CheckHold(ctx context.Context) error {
	// It refuses its CRL for that, and for a CA that is down.
	if _, err := c.CRL(ctx); protocol.CodeOf(err) != protocol.CodeCADown {
		return err
	}
	return nil
}

// A HostFilter picks hosts. The zero value picks all.
type HostFilter struct {
	State                                string
	ExpiresBefore, SeenBefore, SeenAfter time.Time
	Alert                                bool
}

// Hosts hands visit the hosts that pass the filter, by name, so that a caller keeps
// only what it needs of each. To keep a host, copy it. After an error the list is incomplete.
func (c *Client) Hosts(ctx context.Context, f HostFilter, visit func(*protocol.Host)) error {
	query := url.Values{}
	if f.State != "" {
		query.Set("state", f.State)
	}
	if f.Alert {
		query.Set("alert", "1")
	}
	for key, at := range map[string]time.Time{"expires_before": f.ExpiresBefore, "seen_before": f.SeenBefore, "seen_after": f.SeenAfter} {
		if !at.IsZero() {
			query.Set(key, at.UTC().Format(time.RFC3339))
		}
	}
	return c.each(ctx, request{route: protocol.AdminHosts, query: query}, visit)
}

// HostRefs lists only the ID, name and state of every host, in any order.
func (c *Client) HostRefs(ctx context.Context) ([]protocol.HostRef, error) {
	return c.collect[protocol.HostRef](ctx, request{route: protocol.AdminHosts, query: url.Values{"refs": {"1"}}})
}

// Host returns one host, by its ID or name.
func (c *Client) Host(ctx context.Context, host string) (protocol.Host, error) {
	return c.call[protocol.Host](ctx, request{route: protocol.AdminHost, path: []string{host}})
}

// Act does one of the protocol's Act constants to a host. reason may be empty.
func (c *Client) Act(ctx context.Context, host, act, reason string) (protocol.Outcome, error) {
	return c.call[protocol.Outcome](ctx, request{route: protocol.AdminAct, path: []string{host, act}, body: protocol.Act{Reason: reason}})
}

// Pending lists the waiting requests, oldest first; with words, only the one that has them.
func (c *Client) Pending(ctx context.Context, words string) ([]protocol.Pending, error) {
	query := url.Values{}
	if words != "" {
		query.Set("words", words)
	}
	return c.call[[]protocol.Pending](ctx, request{route: protocol.AdminPending, query: query})
}

// Approve approves the request with the given ID.
func (c *Client) Approve(ctx context.Context, id string, approval protocol.Approval) (protocol.Host, error) {
	return c.call[protocol.Host](ctx, request{route: protocol.AdminApprove, path: []string{id}, body: approval})
}

// Deny denies one request, and fails if it is not waiting.
func (c *Client) Deny(ctx context.Context, id, reason string) error {
	_, err := c.send(ctx, request{route: protocol.AdminDeny, path: []string{id}, body: protocol.Act{Reason: reason}})
	return err
}

// DenyMany denies those of the requests that still wait, and counts them.
func (c *Client) DenyMany(ctx context.Context, ids []string, reason string) (int, error) {
	return c.count(ctx, request{route: protocol.AdminDenyMany, body: protocol.Act{IDs: ids, Reason: reason}})
}

// Invitations lists the invitations.
func (c *Client) Invitations(ctx context.Context) ([]protocol.Invitation, error) {
	return c.call[[]protocol.Invitation](ctx, request{route: protocol.AdminInvitations})
}

// Invite stores all the invitations or none, and returns one of the protocol's
// Invite constants for each.
func (c *Client) Invite(ctx context.Context, invite protocol.Invite) ([]string, error) {
	return c.call[[]string](ctx, request{route: protocol.AdminInvite, body: invite})
}

// Uninvite revokes the invitation of an EK.
func (c *Client) Uninvite(ctx context.Context, ekHash string) (protocol.Invitation, error) {
	return c.call[protocol.Invitation](ctx, request{route: protocol.AdminUninvite, path: []string{ekHash}})
}

// Admins lists the credentials of the admin listener.
func (c *Client) Admins(ctx context.Context) ([]protocol.Admin, error) {
	return c.call[[]protocol.Admin](ctx, request{route: protocol.AdminAdmins})
}

// AddAdmin has the admin CA sign a new credential. See [NewKey].
func (c *Client) AddAdmin(ctx context.Context, req protocol.CertificateRequest) (protocol.Certificate, error) {
	return c.call[protocol.Certificate](ctx, request{route: protocol.AdminAddAdmin, body: req})
}

// RemoveAdmin ends every credential with that name, and counts them.
func (c *Client) RemoveAdmin(ctx context.Context, name string) (int, error) {
	return c.count(ctx, request{route: protocol.AdminRemoveAdmin, path: []string{name}})
}

// Certificate has the fleet's CA sign a server certificate. See [Client.RefreshCertificate].
func (c *Client) Certificate(ctx context.Context, req protocol.CertificateRequest) (protocol.Certificate, error) {
	return c.call[protocol.Certificate](ctx, request{route: protocol.AdminCertificate, body: req})
}

// Replay gives a held broker feed lines that continue its journal, and counts those it took.
func (c *Client) Replay(ctx context.Context, lines []byte) (int, error) {
	return c.count(ctx, request{route: protocol.AdminReplay, body: lines})
}

// Resume ends a hold, and reports whether there was one.
func (c *Client) Resume(ctx context.Context, acceptGap bool, reason string) (bool, error) {
	n, err := c.count(ctx, request{route: protocol.AdminResume, body: protocol.Act{AcceptGap: acceptGap, Reason: reason}})
	return n > 0, err
}
