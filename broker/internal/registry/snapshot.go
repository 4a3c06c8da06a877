package registry

import (
	"encoding/gob"
	"maps"
	"os"
	"slices"

	"fleetidentity/broker/internal/journal"
	"fleetidentity/internal/protocol"
)

// The snapshot is the state retold as the fewest events, so that loading it is a
// replay like any other. Raise snapshotVersion when a stored type changes: an
// old snapshot is then ignored, and the whole journal is read once.
const (
	snapshotCache, seenCache = "snapshot", "seen"
	snapshotVersion          = 1
)

type snapshotHeader struct {
	Version, Events int
	At              journal.Position
}

func (r *Registry) load() error {
	r.state = newState()
	var header snapshotHeader
	if err := r.journal.ReadCache(snapshotCache, func(dec *gob.Decoder) error {
		err := dec.Decode(&header)
		if err == nil && header.Version != snapshotVersion {
			header = snapshotHeader{}
		}
		var e protocol.Event
		for i := 0; i < header.Events && err == nil; i++ {
			e = protocol.Event{}
			if err = dec.Decode(&e); err == nil {
				r.apply(&e)
			}
		}
		return err
	}); err != nil {
		r.Log.Warn("the snapshot is unusable; reading the whole journal", "error", err)
		r.state, header = newState(), snapshotHeader{}
	}
	if err := r.journal.Replay(header.At, func(data []byte) error {
		e, err := r.decode(data)
		if err == nil {
			r.apply(e)
		}
		return err
	}); err != nil {
		return err
	}
	var seen map[string]int64
	if err := r.journal.ReadCache(seenCache, func(dec *gob.Decoder) error { return dec.Decode(&seen) }); err != nil {
		r.Log.Warn("last-seen times are unusable", "error", err)
	}
	for id, e := range r.hosts {
		e.seen = max(e.seen, seen[id])
	}
	_, err := os.Stat(r.holdFile())
	r.restored, r.sane, r.snapshotAt, r.savedAt = !os.IsNotExist(err), r.lastEvent, header.At.Seq, r.now()
	return nil
}

func (r *Registry) snapshot() error {
	var events []protocol.Event
	var hosts []*protocol.Host
	var at journal.Position
	// do syncs: a snapshot must never be ahead of the disk.
	if err := r.do(func() error {
		for _, e := range r.hosts {
			hosts = append(hosts, e.Host)
		}
		for _, c := range r.revoked {
			events = append(events, protocol.Event{Time: c.at, Revoked: []protocol.Cert{c.Cert}})
		}
		last := protocol.Event{Time: r.lastEvent, DeadKeys: slices.Collect(maps.Keys(r.deadKeys)), Admins: slices.Collect(maps.Values(r.admins))}
		for id, until := range r.denied {
			last.Denied = append(last.Denied, protocol.Pending{ID: id, ExpiresAt: until})
		}
		for _, inv := range r.invitations {
			last.Invitations = append(last.Invitations, *inv)
		}
		events, at = append(events, protocol.Event{Gap: true, Time: r.gapAt}, last), r.journal.Head()
		r.snapshotAt = at.Seq
		return nil
	}); err != nil {
		return err
	}
	return r.journal.WriteCache(snapshotCache, func(enc *gob.Encoder) error {
		err := enc.Encode(snapshotHeader{snapshotVersion, len(hosts) + len(events), at})
		for i := 0; i < len(hosts) && err == nil; i++ {
			err = enc.Encode(&protocol.Event{Host: hosts[i]})
		}
		for i := 0; i < len(events) && err == nil; i++ {
			err = enc.Encode(&events[i])
		}
		return err
	})
}

func (r *Registry) saveSeen() {
	r.mu.Lock()
	seen := make(map[string]int64, len(r.hosts))
	for id, e := range r.hosts {
		seen[id] = e.seen
	}
	r.savedAt = r.now()
	r.mu.Unlock()
	if err := r.journal.WriteCache(seenCache, func(enc *gob.Encoder) error { return enc.Encode(seen) }); err != nil {
		r.Log.Error("cannot save last-seen times", "error", err)
	}
}
