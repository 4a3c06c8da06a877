package registry

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"slices"
	"strings"

	"fleetidentity/internal/atomicfile"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

// recognise returns the host that a certificate describes, if one of our CAs
// signed it for this key. It releases the lock.
func (r *Registry) recognise(key string, der []byte) (h *protocol.Host) {
	r.unlocked(func() {
		leaf, err := x509.ParseCertificate(der)
		if err != nil || trust.KeyID(leaf.RawSubjectPublicKeyInfo) != key || len(leaf.ExtKeyUsage) != 1 {
			return
		}
		for _, ca := range r.CAs {
			if _, err := ca.Verify(leaf, x509.ExtKeyUsageClientAuth, leaf.NotAfter); err == nil {
				h = &protocol.Host{
					ID: trust.HostID(leaf), Name: protocol.Clean(leaf.Subject.CommonName),
					State: protocol.StateUnknown, Key: key, Attestation: protocol.Attestation{Proof: protocol.ProofNone},
					Serial: trust.Serial(leaf), CA: ca.ID, IssuedAt: leaf.NotBefore, NotAfter: leaf.NotAfter, DER: der,
				}
			}
		}
	})
	return h
}

// noticeLoss holds the broker when a host shows a certificate that the journal
// lacks. That catches a restore that left no marker, such as a VM's roll-back.
// A certificate from before the last accepted gap is no news.
func (r *Registry) noticeLoss(lost *protocol.Host) error {
	if r.restored || !lost.IssuedAt.After(r.gapAt) {
		return nil
	}
	r.Log.Error("a host has a certificate that the journal lacks; signing nothing until an admin resumes", "host", lost.ID, "serial", lost.Serial)
	r.restored = true
	return atomicfile.Write(r.holdFile(), nil, 0o600)
}

// stranger answers a check-in by a key that no host has.
func (r *Registry) stranger(key string, der []byte) error {
	h := r.recognise(key, der)
	var refusal error
	switch {
	case r.byKey[key] != nil:
		return errReplay // it became known meanwhile: have the host ask again
	case r.deadKeys[key]:
		refusal = errDeadKey
	case h == nil:
		refusal = protocol.Errorf(protocol.CodeUnknownHost, "the broker does not know this key")
	case r.hosts[h.ID] != nil && r.hosts[h.ID].State != protocol.StateActive:
		refusal = barred(r.hosts[h.ID].Host)
	}
	if refusal != nil {
		if h != nil && h.NotAfter.After(r.now()) && r.revoked[h.Serial].at.IsZero() { // signed during a gap
			return cmp.Or(r.noticeLoss(h), r.discard(h.ID, h.Cert, refusal))
		}
		return refusal
	}
	h.LastSeen = r.now()
	r.strays[key] = h
	return cmp.Or(r.noticeLoss(h), protocol.Errorf(protocol.CodeUnknownHost, "the broker has lost this host's record; an admin must replay the feed, or else run: fleetctl adopt %s", h.ID))
}

// recoverLost learns a newer certificate than the journal has, so that a revocation covers it.
func (r *Registry) recoverLost(e *entry, key string, der []byte) error {
	if len(der) == 0 || key != e.Key || bytes.Equal(der, e.DER) {
		return nil
	}
	lost := r.recognise(key, der)
	if lost == nil || key != e.Key || lost.ID != e.ID || lost.Serial == e.Serial || !lost.NotAfter.After(e.IssuedAt) ||
		slices.ContainsFunc(e.Earlier, func(c protocol.Cert) bool { return c.Serial == lost.Serial }) {
		return nil
	}
	event := protocol.Event{Type: protocol.EventRecovered, HostID: e.ID, Renewal: &lost.Cert}
	if e.State != protocol.StateActive {
		event.Revoked = serials(lost.Cert)
	}
	return cmp.Or(r.noticeLoss(lost), r.commit(Actor{}, event))
}

// adopt takes back a forgotten host, or the key that a known one rotated to in the gap.
func (r *Registry) adopt(by Actor, host, reason string) (none protocol.Host, _ error) {
	var stray *protocol.Host
	id := fold(host)
	for _, h := range r.strays {
		if (h.ID == id || strings.EqualFold(h.Name, host)) && (stray == nil || h.IssuedAt.After(stray.IssuedAt)) {
			stray = h
		}
	}
	if stray == nil {
		return none, protocol.Errorf(protocol.CodeNotFound, "no host %.80q waits to be adopted; one is listed after its next check-in", host)
	}
	h := *stray
	h.State, h.Approver, h.ApprovedAt, h.LastSeen = protocol.StateActive, by.Name, r.now(), none.LastSeen
	event := protocol.Event{Type: protocol.EventAdopted, Host: &h, Reason: reason}
	if old := r.hosts[h.ID]; old != nil {
		if old.State != protocol.StateActive {
			return none, barred(old.Host)
		} else if old.ApprovedAt.After(r.gapAt) && old.ApprovedAt.After(h.IssuedAt) {
			return none, protocol.Errorf(protocol.CodeConflict, "host %s has a newer key than the one that waits", old.Name)
		}
		h.Binding, h.Context = old.Binding, old.Context
		r.succeed(&event, old.Host)
	}
	if r.nameFree(h.Name, h.ID, "") != nil {
		h.Name = r.starshipName(h.Key)
	}
	if err := r.commit(by, event); err != nil {
		return none, err
	}
	r.remove(h.Key)
	return r.listed(r.hosts[h.ID]), nil
}
