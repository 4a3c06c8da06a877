package registry

import (
	"maps"
	"time"
)

// Maintain forgets what has expired and writes the caches when they are due.
// Call it often, from one goroutine.
func (r *Registry) Maintain() {
	r.mu.Lock()
	now := r.now()
	r.sweep(now.Add(-time.Minute)) // leaves a waiting host the time to read EXPIRED
	maps.DeleteFunc(r.denied, func(_ string, until time.Time) bool { return now.After(until) })
	if r.held() == nil {
		maps.DeleteFunc(r.revoked, func(_ string, c revocation) bool { return now.After(c.NotAfter.Add(maxDowntime)) })
	}
	due := !r.restored && r.journal.Head().Seq >= r.snapshotAt+r.SnapshotEvery // a replay would outdate it at once
	r.mu.Unlock()
	if due {
		if err := r.snapshot(); err != nil {
			r.Log.Error("cannot write the snapshot", "error", err)
		}
	}
	if now.Sub(r.savedAt).Abs() > 10*time.Minute {
		r.saveSeen()
	}
}
