package registry

import (
	"context"
	"time"

	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

func (r *Registry) status(id string) (protocol.Status, error) {
	host, req := r.byKey[id], r.waiting[id]
	switch {
	case r.deadKeys[id]:
		return protocol.Status{}, errDeadKey
	case host != nil && host.State != protocol.StateActive:
		return protocol.Status{}, barred(host.Host)
	case host != nil && id == host.Key:
		return protocol.Status{Status: protocol.StatusApproved, Cert: string(trust.EncodePEM(host.DER))}, nil
	case host != nil:
		return protocol.Status{Status: protocol.StatusApproved, Cert: string(trust.EncodePEM(host.Rotation.Cert.DER))}, nil
	case r.now().Before(r.denied[id]):
		return protocol.Status{Status: protocol.StatusDenied}, nil
	case req == nil:
		return protocol.Status{}, protocol.Errorf(protocol.CodeNotFound, "no such request is waiting")
	case r.now().Before(req.ExpiresAt):
		return protocol.Status{Status: protocol.StatusPending}, nil
	}
	return protocol.Status{Status: protocol.StatusExpired}, nil
}

// Status returns the state of a request. While it is pending, Status waits for
// a change until ctx ends.
func (r *Registry) Status(ctx context.Context, id string) (protocol.Status, error) {
	return r.query(func() (out protocol.Status, err error) {
		if out, err = r.status(id); out.Status == protocol.StatusPending && ctx.Err() == nil {
			req := r.waiting[id]
			expiry := time.After(req.ExpiresAt.Sub(r.Now()))
			r.unlocked(func() {
				select {
				case <-req.done:
				case <-expiry:
				case <-ctx.Done():
				}
			})
			return r.status(id)
		}
		return out, err
	})
}
