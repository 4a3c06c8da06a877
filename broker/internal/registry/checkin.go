package registry

import (
	"cmp"
	"context"
	"hash/crc32"
	"slices"
	"time"

	"fleetidentity/broker/internal/issuer"
	"fleetidentity/internal/protocol"
)

// These bound what one host can make the broker sign and write.
const (
	maxCertsPerDay   = 10
	maxReportsPerDay = 24
)

var errDeadKey = protocol.Errorf(protocol.CodeKeyRetired, "this key was given up for another and is never signed again")

func barred(h *protocol.Host) error {
	if h.State == protocol.StateRetired {
		return protocol.Errorf(protocol.CodeRetired, "host %s was retired", h.Name)
	}
	return protocol.Errorf(protocol.CodeRevoked, "host %s was revoked", h.Name)
}

// Knows reports whether a host has this key.
func (r *Registry) Knows(key string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byKey[key] != nil
}

// CheckIn answers a host whose signature the edge has verified.
func (r *Registry) CheckIn(ctx context.Context, c Caller, in *protocol.CheckIn) (*protocol.CheckInAnswer, error) {
	key := c.Key()
	return r.query(func() (*protocol.CheckInAnswer, error) {
		e := r.byKey[key]
		if e == nil {
			return nil, r.stranger(key, in.Certificate)
		}
		defer r.exclusive("host " + e.ID)()
		if c.Challenge <= e.challenge {
			return nil, errReplay
		}
		e.challenge, e.seen = c.Challenge, r.now().Unix()
		if err := r.recoverLost(e, key, in.Certificate); err != nil {
			return nil, err
		}
		if r.byKey[key] != e {
			return nil, errDeadKey
		}
		if err := cmp.Or(r.held(), r.settleRotation(e, key), r.report(e, c, in)); err != nil {
			return nil, err
		}
		ca := r.caFor(in.Trusts)
		err := r.standing(e.Host)
		if err == nil && in.Rotation != nil {
			err = r.rotate(ctx, e, ca, c, in.Rotation)
		} else if err == nil && (in.Force || r.due(e.Host) || (e.CA != ca.ID && slices.Contains(in.Trusts, ca.ID))) {
			err = r.renew(ctx, e, ca, c)
		} else if r.live(e.Reenrol) {
			err = nil // the order is the way back
		}
		return r.answer(e.Host), err
	})
}

// standing says why a host may not be signed, if it may not.
func (r *Registry) standing(h *protocol.Host) error {
	if h.State != protocol.StateActive {
		return barred(h)
	}
	if !h.Allowed && r.now().After(h.NotAfter.Add(r.Grace)) {
		return protocol.Errorf(protocol.CodeGraceOver, "the certificate expired on %s, too long ago; an admin must run: fleetctl allow %s",
			h.NotAfter.Format(time.DateOnly), h.ID)
	}
	return nil
}

// due is also true of a certificate from the future, which a clock since corrected signed.
func (r *Registry) due(h *protocol.Host) bool {
	return !r.now().Before(renewAt(h)) || h.IssuedAt.Sub(r.now()) > maxStepBack
}

// renewAt is half-life plus up to a tenth of the life, so that hosts enrolled together drift apart.
func renewAt(h *protocol.Host) time.Time {
	life := h.NotAfter.Sub(h.IssuedAt)
	return h.IssuedAt.Add(life/2 + life/10_000*time.Duration(crc32.ChecksumIEEE([]byte(h.Serial))%1000)).Truncate(time.Second)
}

// caFor returns the newest CA that a host trusts. The oldest signs the broker's
// own certificate, so every host that can reach the broker trusts that one.
func (r *Registry) caFor(trusts []string) *issuer.CA {
	for _, ca := range slices.Backward(r.CAs) {
		if slices.Contains(trusts, ca.ID) {
			return ca
		}
	}
	return r.CAs[0]
}

func (r *Registry) renew(ctx context.Context, e *entry, ca *issuer.CA, c Caller) error {
	// Earlier is in order of issue. A renewal that is due limits itself.
	if n := len(e.Earlier) + 1 - maxCertsPerDay; n >= 0 && r.now().Sub(e.Earlier[n].IssuedAt) < day && !r.due(e.Host) {
		return protocol.Errorf(protocol.CodeTooManyCerts, "this host was given %d certificates in 24 hours; the newest is still good", maxCertsPerDay)
	}
	cert, err := r.issue(ctx, ca, c.CSR, e.Name, e.ID)
	if err != nil {
		return err
	}
	if e.State != protocol.StateActive {
		return r.discard(e.ID, cert, barred(e.Host))
	} else if e.Key != c.Key() {
		return r.discard(e.ID, cert, errDeadKey)
	}
	return r.commit(Actor{}, protocol.Event{Type: protocol.EventRenewed, HostID: e.ID, Renewal: &cert})
}

// report journals a change in what a host says of itself.
func (r *Registry) report(e *entry, c Caller, in *protocol.CheckIn) error {
	h := *e.Host
	event := protocol.Event{Type: protocol.EventReported, Host: &h}
	h.Capabilities = known(in.Capabilities)
	switch {
	case in.Alert != nil && (h.Alert == nil || h.Alert.Code != protocol.Clean(in.Alert.Code)):
		h.Alert = &protocol.Alert{Code: protocol.Clean(in.Alert.Code), Message: protocol.Clean(in.Alert.Message), Since: r.now()}
		event.Type, event.Reason = protocol.EventAlert, "from "+c.Address+": "+h.Alert.Message
	case in.Alert == nil && h.Alert != nil:
		h.Alert, event.Type = nil, protocol.EventAlertCleared
	case slices.Equal(h.Capabilities, e.Capabilities):
		return nil
	}
	if today := r.now().Truncate(day).Unix(); today != e.reportDay {
		e.reportDay, e.reports = today, 0
	}
	if e.reports++; e.reports > maxReportsPerDay {
		return nil // the host repeats itself, so a later check-in is recorded
	}
	return r.commit(Actor{}, event)
}

var capabilities = []string{protocol.CapRotate, protocol.CapReenrol}

func known(declared []string) []string {
	return slices.DeleteFunc(slices.Clone(capabilities), func(c string) bool { return !slices.Contains(declared, c) })
}

func (r *Registry) answer(h *protocol.Host) *protocol.CheckInAnswer {
	out := &protocol.CheckInAnswer{HostID: h.ID, Name: h.Name, State: h.State, Receipt: h.Receipt}
	if h.State == protocol.StateActive {
		out.Certificate, out.RenewAt = h.DER, renewAt(h)
	}
	if underWay(h) {
		out.Rotate, out.NextCertificate = &h.Rotation.Order, h.Rotation.Cert.DER
	}
	if r.live(h.Reenrol) {
		out.Reenrol = h.Reenrol
	}
	return out
}
