package registry

import (
	"cmp"
	"context"
	"strings"

	"fleetidentity/internal/fingerprint"
	"fleetidentity/internal/protocol"
)

// Approve has a waiting key signed. An identical retry returns the same host.
func (r *Registry) Approve(ctx context.Context, by Actor, id string, a protocol.Approval) (protocol.Host, error) {
	var err error
	if a.Binding, err = cleanBinding(a.Binding); err != nil {
		return protocol.Host{}, err
	}
	if !a.Invited {
		if a.Words, err = fingerprint.Parse(a.Words); err != nil {
			return protocol.Host{}, protocol.Errorf(protocol.CodeWrongWords, "type the six words from the machine's screen: %v", err)
		}
	}
	return r.query(func() (none protocol.Host, _ error) {
		defer r.exclusive("key " + id)()
		if e := r.byKey[id]; e != nil {
			return r.listed(e), r.approvedBefore(e.Host, a)
		}
		first, err := r.plan(by, id, a)
		if err != nil {
			return none, err
		}
		req := r.waiting[id]
		cert, err := r.issue(ctx, req.ca, req.csr, first.Host.Name, first.Host.ID)
		if err != nil {
			return none, err
		}
		e, err := r.plan(by, id, a)
		if err == nil && (e.Host.ID != first.Host.ID || e.Host.Name != first.Host.Name) {
			err = protocol.Errorf(protocol.CodeConflict, "the request changed while it was being signed; approve it again")
		}
		if err != nil {
			return none, r.discard(first.Host.ID, cert, err)
		}
		e.Host.ID, e.Host.Cert = cmp.Or(e.Host.ID, cert.Serial), cert
		for i := range e.Invitations {
			e.Invitations[i].State, e.Invitations[i].HostID = protocol.InvitationUsed, e.Host.ID
		}
		if err := r.commit(by, e); err != nil {
			return none, err
		}
		r.remove(id)
		return r.listed(r.hosts[e.Host.ID]), nil
	})
}

var (
	errWrongWords = protocol.Errorf(protocol.CodeWrongWords, "these are not the words of this request; nothing was approved")
	errNotInvited = protocol.Errorf(protocol.CodeUnproved, "this request holds no open invitation; approve it by its words")
)

// approvedBefore checks a retry. Revocation and expiry come before the replay.
func (r *Registry) approvedBefore(h *protocol.Host, a protocol.Approval) error {
	switch inv := r.invitations[h.Attestation.EKHash]; {
	case h.State != protocol.StateActive:
		return barred(h)
	case a.Invited && (inv == nil || inv.HostID != h.ID || !r.now().Before(inv.ExpiresAt)):
		return errNotInvited
	case !a.Invited && a.Words != h.Fingerprint:
		return errWrongWords
	case a.Name != "" && a.Name != h.Name, a.Replace != "" && fold(a.Replace) != h.ID && fold(a.Replace) != fold(h.Name):
		return protocol.Errorf(protocol.CodeConflict, "this request was already approved, as %s", h.Name)
	}
	return nil
}

// plan returns the event that an approval comes to, less the certificate.
func (r *Registry) plan(by Actor, id string, a protocol.Approval) (e protocol.Event, err error) {
	if status, _ := r.status(id); status.Status != protocol.StatusPending {
		return e, protocol.Errorf(protocol.CodeNotFound, "no such request is waiting; it may have expired, and the machine will then ask again")
	}
	req := r.waiting[id]
	p := r.view(req)
	switch {
	case a.Invited && p.Invitation == nil:
		return e, errNotInvited
	case !a.Invited && a.Words != p.Fingerprint:
		return e, errWrongWords
	case p.NeedsOverride && protocol.Clean(a.Override) == "":
		return e, protocol.Errorf(protocol.CodeUnproved, "this TPM is neither invited nor vouched for by a vendor (%s); approving it needs an override with a reason", p.Attestation.Note)
	case req.order != "" && p.Reenrols == nil:
		return e, errNoOrder
	case a.Replace != "" && a.NewHost, p.Reenrols != nil && (a.Replace != "" || a.NewHost):
		return e, protocol.Errorf(protocol.CodeBadRequest, "a request re-enrols a host, replaces one or makes a new one: choose one")
	case p.Was != nil && p.Reenrols == nil && a.Replace == "" && !a.NewHost:
		return e, protocol.Errorf(protocol.CodeWasHost, "this machine was %s %s; choose to replace that host or to make a new one",
			strings.TrimPrefix(p.Was.State+" host", protocol.StateActive+" "), p.Was.Name)
	}
	host := &protocol.Host{
		Binding: a.Binding, State: protocol.StateActive, Key: id, Approver: by.Name, ApprovedAt: r.now(),
		Fingerprint: p.Fingerprint, Context: p.Context, Attestation: p.Attestation, Capabilities: req.capabilities,
	}
	e = protocol.Event{Type: protocol.EventApproved, Host: host}
	if p.NeedsOverride {
		e.Reason = "override: " + a.Override
	}
	if p.Invitation != nil {
		host.Binding, e.Invitations = merge(host.Binding, p.Invitation.Binding), []protocol.Invitation{*p.Invitation}
	}
	old := req.orderHost
	if old != nil {
		// A running host asks without privileges, and cannot read its serial or hear LLDP.
		e.Type, host.Context = protocol.EventReenrolled, old.Context
	} else if a.Replace != "" {
		if old, err = r.find(a.Replace); err != nil {
			return e, err
		}
		e.Type = protocol.EventReplaced
	}
	if old != nil {
		host.ID, host.Binding = old.ID, merge(host.Binding, old.Binding)
		host.Name = cmp.Or(a.Name, old.Name)
		r.succeed(&e, old.Host)
	}
	if host.Name == "" {
		host.Name = r.starshipName(id)
	}
	return e, r.nameFree(host.Name, host.ID, p.Attestation.EKHash)
}
