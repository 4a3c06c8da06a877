package store

import (
	"context"
	"time"
)

// RingSize is how many samples are kept for each host.
const RingSize = 120

// Sample is a host's load at one moment.
type Sample struct {
	Time        time.Time
	CPU, Memory float64 // in use, from 0 to 1
	Rx, Tx      float64 // bytes a second
}

// Report is the news of one stream.
type Report struct {
	HostID      string
	ConnectedAt time.Time // tells a host's streams apart: the newest counts
	At          time.Time // of its last message
	Status      *Status
	Samples     []Sample
	Closed      bool
}

// Record stores, in one transaction, what a replica has heard.
func (s *Store) Record(ctx context.Context, replica string, reports []*Report) error {
	return s.write(ctx, func(t *txn) {
		for _, r := range reports {
			h := t.host(r.HostID)
			if h == nil || h.Keys() == nil || h.Online && r.ConnectedAt.Before(h.ConnectedAt) {
				continue
			}
			t.change(h, func() { t.record(h, replica, r) })
		}
	})
}

func (t *txn) record(h *Host, replica string, r *Report) {
	h.Replica, h.ConnectedAt, h.LastSeen, h.Silent = replica, r.ConnectedAt.UTC(), r.At.UTC(), false
	if r.Closed {
		h.Replica = ""
	}
	if r.Status != nil {
		if r.Status.BootID != h.Status.BootID {
			t.noteBoot(h, r.Status)
		}
		h.Status = *r.Status
	}
	for _, m := range r.Samples {
		t.exec(`INSERT INTO samples VALUES ($1, $2, $3, $4, $5, $6, $7)
			ON CONFLICT (host_id, slot) DO UPDATE SET at = $3, cpu = $4, memory = $5, rx = $6, tx = $7`,
			h.ID, h.SampleCount%RingSize, m.Time.UnixMilli(), m.CPU, m.Memory, m.Rx, m.Tx)
		h.SampleCount++
	}
}

// MaxBootEvents is how many of a host's boots become events in one day. Events are
// kept for good, and a boot is only the host's own word.
const MaxBootEvents = 24

func (t *txn) noteBoot(h *Host, status *Status) {
	if today := t.now.Format(time.DateOnly); h.BootDay != today {
		h.BootDay, h.BootsThatDay = today, 0
	}
	if h.BootsThatDay++; h.BootsThatDay > MaxBootEvents {
		return
	}
	detail := "image " + status.Image + ", kernel " + status.Kernel
	if h.BootsThatDay == MaxBootEvents {
		detail = "more boots today will not be listed; " + detail
	}
	t.audit(Event{Type: EventBooted, HostID: h.ID, HostName: h.Name, Detail: detail})
}

// Samples returns a host's newest samples, oldest first.
func (s *Store) Samples(ctx context.Context, hostID string) ([]Sample, error) {
	var samples []Sample
	var m Sample
	var at int64
	t := s.read(ctx)
	t.each(`SELECT at, cpu, memory, rx, tx FROM samples WHERE host_id = $1 ORDER BY at`, []any{hostID}, []any{&at, &m.CPU, &m.Memory, &m.Rx, &m.Tx}, func() {
		m.Time = time.UnixMilli(at).UTC()
		samples = append(samples, m)
	})
	return samples, t.err
}
