// Package admin is the listener for people and services that hold a credential
// from the admin CA. It maps roles to routes and routes to the registry.
package admin

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"fleetidentity/broker/internal/issuer"
	"fleetidentity/broker/internal/registry"
	"fleetidentity/broker/internal/statedir"
	"fleetidentity/broker/internal/web"
	"fleetidentity/internal/fingerprint"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

// call is one authenticated request.
type call struct {
	*http.Request
	*registry.Registry
	w     http.ResponseWriter
	ca    *statedir.AdminCA
	admin protocol.Admin
	by    registry.Actor
}

// A route returns what to send as JSON, or nothing if it has answered.
type route func(*call) (any, error)

// New returns the admin handler, for a listener that requires the admin CA's certificates.
func New(reg *registry.Registry, ca *statedir.AdminCA) http.Handler {
	mux := http.NewServeMux()
	open := func(routes map[string]route, roles ...string) {
		for pattern, serve := range routes {
			mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
				c := &call{Request: r, Registry: reg, w: w, ca: ca, admin: statedir.AdminOf(r.TLS.PeerCertificates[0])}
				var result any
				err := c.authorise(roles)
				if err == nil {
					result, err = serve(c)
				}
				if result != nil || err != nil {
					web.Reply(w, result, err)
				}
			})
		}
	}
	open(map[string]route{
		"/":                       func(*call) (any, error) { return nil, web.ErrNoRoute },
		protocol.AdminHealth:      health,
		protocol.AdminMetrics:     metrics,
		protocol.AdminCA:          bundle,
		protocol.AdminCRL:         func(c *call) (any, error) { web.SendCRL(c.w, c.CRL(c.Context())); return nil, nil },
		protocol.AdminHosts:       hosts,
		protocol.AdminCertificate: with(serverCertificate),
	}, protocol.RoleAdmin, protocol.RoleManager, protocol.RoleService)
	open(map[string]route{
		protocol.AdminPending:     pending,
		protocol.AdminApprove:     with(approve),
		protocol.AdminDeny:        with(deny),
		protocol.AdminDenyMany:    with(deny),
		protocol.AdminHost:        func(c *call) (any, error) { return c.Registry.Host(c.PathValue("host")) },
		protocol.AdminAct:         with(act),
		protocol.AdminInvitations: func(c *call) (any, error) { return c.Invitations() },
		protocol.AdminInvite:      with(func(c *call, in protocol.Invite) (any, error) { return c.Invite(c.by, in) }),
		protocol.AdminUninvite:    func(c *call) (any, error) { return c.Uninvite(c.by, c.PathValue("ek")) },
		protocol.AdminFeed:        feed,
	}, protocol.RoleAdmin, protocol.RoleManager)
	open(map[string]route{
		protocol.AdminAdmins:      func(c *call) (any, error) { return c.Admins() },
		protocol.AdminAddAdmin:    with(addAdmin),
		protocol.AdminRemoveAdmin: func(c *call) (any, error) { return count(c.RemoveAdmin(c.by, c.admin.Key, c.PathValue("name"))) },
		protocol.AdminReplay:      replay,
		protocol.AdminResume:      with(func(c *call, in protocol.Act) (any, error) { return count(c.Resume(c.by, in.Reason, in.AcceptGap)) }),
	}, protocol.RoleAdmin)
	return mux
}

func (c *call) authorise(roles []string) error {
	if err := c.Admit(c.admin); err != nil {
		return err
	}
	if !slices.Contains(roles, c.admin.Role) {
		return protocol.Errorf(protocol.CodeForbidden, "a %s credential may not do this", c.admin.Role)
	}
	c.by.Name = c.admin.Name
	if header := c.Header.Get(protocol.HeaderApprover); header != "" {
		human, _ := url.QueryUnescape(header)
		if c.by = (registry.Actor{Name: protocol.Clean(human), Via: c.admin.Name}); c.admin.Role != protocol.RoleManager || c.by.Name == "" {
			return protocol.Errorf(protocol.CodeForbidden, "only a manager's credential may act in another's name, and it must give one")
		}
	}
	return nil
}

// with decodes a route's body, which may be empty.
func with[T any](serve func(*call, T) (any, error)) route {
	return func(c *call) (any, error) {
		var in T
		limit := int64(1 << 20)
		if c.Pattern == protocol.AdminInvite {
			limit = protocol.MaxAdminBody
		}
		body, err := web.Body(c.w, c.Request, limit)
		if err == nil && len(body) > 0 {
			err = web.Decode(body, &in)
		}
		if err != nil {
			return nil, err
		}
		return serve(c, in)
	}
}

func count(n int, err error) (any, error) { return protocol.Count{Count: n}, err }

func bundle(c *call) (any, error) {
	web.Write(c.w, http.StatusOK, "application/x-pem-file", issuer.BundlePEM(c.CAs))
	return nil, nil
}

func pending(c *call) (_ any, err error) {
	words := c.URL.Query().Get("words")
	if words != "" {
		if words, err = fingerprint.Parse(words); err != nil {
			return nil, protocol.Errorf(protocol.CodeWrongWords, "%v", err)
		}
	}
	return c.Pending(words)
}

func approve(c *call, in protocol.Approval) (any, error) {
	return c.Approve(c.Context(), c.by, c.PathValue("id"), in)
}

func deny(c *call, in protocol.Act) (any, error) {
	return count(c.Deny(c.by, append(in.IDs, c.PathValue("id")), in.Reason))
}

func act(c *call, in protocol.Act) (any, error) {
	host, err := c.Act(c.by, c.PathValue("host"), c.PathValue("act"), in.Reason)
	out := protocol.Outcome{Host: host}
	if err == nil && (host.State == protocol.StateRevoked || host.State == protocol.StateRetired) {
		if behind := c.CRL(c.Context()).Err; behind != nil {
			out.Warning = behind.Error()
		}
	}
	return out, err
}

func feed(c *call) (any, error) {
	ctx, cancel, err := web.Wait(c.Request)
	defer cancel()
	after, bad := strconv.ParseUint(cmp.Or(c.URL.Query().Get("after"), "0"), 10, 63)
	if err != nil || bad != nil {
		return nil, protocol.Errorf(protocol.CodeBadRequest, "after and wait are whole numbers")
	}
	c.w.Header().Set("Content-Type", "application/jsonl")
	return nil, c.Feed(ctx, c.w, after)
}

func replay(c *call) (any, error) {
	lines, err := web.Body(c.w, c.Request, protocol.MaxAdminBody)
	if err != nil {
		return nil, err
	}
	return count(c.Replay(lines))
}

func serverCertificate(c *call, in protocol.CertificateRequest) (any, error) {
	csr, err := issuer.VerifyCSR(in.CSR)
	if err = cmp.Or(err, issuer.CheckServerNames(in.ServerNames)); err != nil {
		return nil, err
	} else if len(in.ServerNames) == 0 {
		return nil, protocol.Errorf(protocol.CodeBadRequest, "a server certificate needs a name")
	}
	for _, name := range in.ServerNames {
		if c.admin.Role != protocol.RoleAdmin && !slices.Contains(c.admin.ServerNames, name) {
			return nil, protocol.Errorf(protocol.CodeForbidden, "the credential %s was not given the server name %s", c.admin.Name, name)
		}
	}
	chain, err := c.ServerCertificate(c.Context(), c.by, csr, in.ServerNames, "")
	return protocol.Certificate{PEM: string(chain)}, err
}

func addAdmin(c *call, in protocol.CertificateRequest) (any, error) {
	csr, err := issuer.VerifyCSR(in.CSR)
	if err != nil {
		return nil, err
	}
	leaf, err := c.ca.Sign(protocol.Admin{Name: in.Name, Role: cmp.Or(in.Role, protocol.RoleAdmin), ServerNames: in.ServerNames}, csr.PublicKey)
	if err != nil {
		return nil, err
	}
	return protocol.Certificate{PEM: string(trust.EncodePEM(leaf.Raw))}, c.AddAdmin(c.by, statedir.AdminOf(leaf))
}
