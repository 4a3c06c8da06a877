// Package sessions serves the agents' streams.
//
// A [Hub] admits a stream only for a key that the store lists for the host in the
// client's certificate. It keeps no state that matters: call [Hub.Watch] and
// [Hub.Flush] a few times a second, to carry changes out of the store and reports
// into it. So every replica acts on a revocation, whichever of them read it.
package sessions

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"fleetidentity/internal/agentpb"
	"fleetidentity/manager/internal/store"
)

const (
	// blindLimit is how long streams stay open while revocations cannot be read.
	blindLimit = 30 * time.Second
	burst      = 30
	flushBatch = 250
)

var (
	errReplaced = status.Error(codes.Aborted, "this host has opened another session")
	errTooFast  = status.Error(codes.ResourceExhausted, "this host sends too often")
	errNoStore  = status.Error(codes.Unavailable, "this manager cannot reach its database")
)

// Config is what a hub needs.
type Config struct {
	Store    *store.Store
	Replica  string
	Interval time.Duration // between an agent's reports
	// OnSamples hears every sample that is accepted. It must not block.
	OnSamples func(hostID, name string, samples []store.Sample)
}

// Hub holds one replica's streams.
type Hub struct {
	agentpb.UnimplementedFleetAgentServer
	Config

	watchedAt time.Time
	revision  atomic.Int64 // changes up to it have been, or are being, handed to the streams

	mu       sync.Mutex
	streams  map[string]*stream
	limiters map[string]*rate.Limiter // outlive streams, or reconnecting would refill them
	pending  map[string]*store.Report
}

// New returns a hub with no streams.
func New(ctx context.Context, config Config) (*Hub, error) {
	h := &Hub{
		Config: config, watchedAt: time.Now(),
		streams: map[string]*stream{}, limiters: map[string]*rate.Limiter{}, pending: map[string]*store.Report{},
	}
	revision, err := config.Store.Revision(ctx)
	h.revision.Store(revision)
	return h, err
}

// Streams returns how many streams are open.
func (h *Hub) Streams() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.streams)
}

// Watch hands the hosts that have changed to their streams.
func (h *Hub) Watch(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, blindLimit/2)
	defer cancel()
	for {
		hosts, err := h.Store.Changed(ctx, h.revision.Load())
		h.mu.Lock()
		for _, host := range hosts {
			if s := h.streams[host.ID]; s != nil {
				s.update(host)
			}
			h.revision.Store(host.Revision)
		}
		if err == nil {
			h.watchedAt = time.Now()
		} else if time.Since(h.watchedAt) > blindLimit {
			for _, s := range h.streams {
				s.end(errNoStore)
			}
		}
		h.mu.Unlock()
		if err != nil || len(hosts) == 0 {
			return err
		}
	}
}

// admit makes s its host's one stream, if its key may speak for the host. A key
// that may not must never displace one that may.
func (h *Hub) admit(ctx context.Context, s *stream) error {
	for {
		seen := h.revision.Load()
		host, err := h.Store.Host(ctx, s.hostID)
		switch {
		case errors.Is(err, store.ErrNotFound) || err == nil && host.ID != s.hostID:
			return status.Error(codes.NotFound, "this host is not in the manager's inventory")
		case err != nil:
			return errNoStore
		}
		if err := s.refusal(host); err != nil {
			return err
		}
		h.mu.Lock()
		old := h.streams[s.hostID]
		if old != s {
			if h.limiters[s.hostID] == nil {
				h.limiters[s.hostID] = rate.NewLimiter(rate.Every(min(5*time.Second, h.Interval/4)), burst)
			}
			if s.limiter = h.limiters[s.hostID]; !s.limiter.Allow() {
				h.mu.Unlock()
				return errTooFast
			}
			if old != nil {
				old.end(errReplaced)
				s.heardAt = old.heardAt // it is now for s to say that the host has gone
			}
			s.name, h.streams[s.hostID] = host.Name, s
		}
		s.update(host)
		h.mu.Unlock()
		// From here Watch reaches s. If it moved before, it may have passed this host by.
		if old == s || seen == h.revision.Load() {
			return nil
		}
	}
}

func (h *Hub) leave(s *stream) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.streams[s.hostID] != s {
		return
	}
	delete(h.streams, s.hostID)
	if !s.heardAt.IsZero() {
		h.merge(&store.Report{HostID: s.hostID, ConnectedAt: s.openedAt, At: s.heardAt, Closed: true})
	}
}

func (h *Hub) report(s *stream, r *store.Report) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.streams[s.hostID] == s {
		s.heardAt = r.At
		h.merge(r)
	}
}

// merge keeps one bounded report for each host, however long the store is away.
func (h *Hub) merge(newer *store.Report) {
	if older := h.pending[newer.HostID]; older != nil {
		if newer.Status == nil {
			newer.Status = older.Status
		}
		all := append(older.Samples, newer.Samples...)
		newer.Samples = all[max(0, len(all)-store.RingSize):]
	}
	h.pending[newer.HostID] = newer
}

// Flush writes the reports that have gathered, many in each transaction.
func (h *Hub) Flush(ctx context.Context) error {
	for {
		batch := h.take()
		if len(batch) == 0 {
			return nil
		}
		if err := h.Store.Record(ctx, h.Replica, batch); err != nil {
			h.putBack(batch)
			return err
		}
		if len(batch) < flushBatch {
			return nil
		}
	}
}

func (h *Hub) take() (batch []*store.Report) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for id, r := range h.pending {
		delete(h.pending, id)
		if batch = append(batch, r); len(batch) == flushBatch {
			break
		}
	}
	return batch
}

func (h *Hub) putBack(batch []*store.Report) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, older := range batch {
		newer := h.pending[older.HostID]
		if h.pending[older.HostID] = older; newer != nil {
			h.merge(newer)
		}
	}
}
