package registry

import (
	"context"
	"fmt"
	"time"

	"fleetidentity/internal/buildinfo"
	"fleetidentity/internal/protocol"
)

// Health lists what an operator must see to.
func (r *Registry) Health(ctx context.Context) protocol.Health {
	crl := r.CRL(ctx) // fails on a hold or a failed disk too
	h := protocol.Health{Version: buildinfo.Version, Problems: []string{}, Seq: r.journal.Head().Seq, CANotAfter: r.CAs[0].NotAfter, CRLNextUpdate: crl.NextUpdate}
	if crl.Err != nil {
		h.Problems = append(h.Problems, crl.Err.Error())
	} else if crl.NextUpdate.Sub(r.now()) < 7*day {
		h.Problems = append(h.Problems, "the CRL goes stale on "+crl.NextUpdate.Format(time.DateTime))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ownErr != nil {
		h.Problems = append(h.Problems, "the broker's own certificate cannot be renewed: "+r.ownErr.Error())
	}
	for _, ca := range r.CAs {
		if ca.NotAfter.Before(h.CANotAfter) {
			h.CANotAfter = ca.NotAfter
		}
		if ca.NotAfter.Sub(r.now()) < DefaultLifetime {
			h.Problems = append(h.Problems, fmt.Sprintf("CA %d expires on %s", ca.Number, ca.NotAfter.Format(time.DateOnly)))
		}
	}
	return h
}

// Counts is a census of the fleet.
type Counts struct {
	States          map[string]int
	Pending, Alerts int
	Soonest         time.Time // the next expiry of an active host; zero if there is none
}

// Counts takes the census.
func (r *Registry) Counts() Counts {
	r.mu.Lock()
	defer r.mu.Unlock()
	now, c := r.now(), Counts{States: map[string]int{protocol.StateUnknown: len(r.strays)}, Pending: len(r.waiting)}
	for _, e := range r.hosts {
		state := stateAt(e.Host, now)
		if c.States[state]++; e.Alert != nil {
			c.Alerts++
		}
		if state == protocol.StateActive && (c.Soonest.IsZero() || e.NotAfter.Before(c.Soonest)) {
			c.Soonest = e.NotAfter
		}
	}
	return c
}
