package registry

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"fleetidentity/broker/internal/statedir"
	"fleetidentity/internal/atomicfile"
	"fleetidentity/internal/protocol"
)

func (r *Registry) holdFile() string { return filepath.Join(r.Dir, statedir.HoldFile) }

// held says why nothing may be signed or written. After a restore the journal
// must stay a prefix of its off-machine copy, or the copy could not be replayed.
func (r *Registry) held() error {
	if r.restored {
		return protocol.Errorf(protocol.CodeHeld, "the broker was restored and may have forgotten a revocation, so it signs nothing; "+
			"an admin must run fleetctl resume, with --replay FILE or --accept-gap")
	}
	return r.clockJumped()
}

// Replay appends lines from a copy of the feed to a restored journal. Those before a bad line stay.
func (r *Registry) Replay(lines []byte) (int, error) {
	return r.query(func() (count int, _ error) {
		if !r.restored {
			return 0, protocol.Errorf(protocol.CodeConflict, "the broker is not waiting after a restore")
		}
		for line := range bytes.Lines(lines) {
			head := r.journal.Head()
			data, _, err := protocol.OpenLine(head.Hash, line)
			var e *protocol.Event
			if err == nil {
				e, err = r.decode(data)
			}
			if err != nil || e.Seq != head.Seq+1 {
				return count, protocol.Errorf(protocol.CodeConflict, "cannot replay record %d: %v", head.Seq+1, cmp.Or(err, protocol.ErrBrokenChain))
			}
			if err := r.journal.Append(data); err != nil {
				return count, err
			}
			r.apply(e)
			r.sane = e.Time
			count++
		}
		if count == 0 {
			return 0, nil
		}
		return count, r.noteReplayed()
	})
}

// noteReplayed outlasts a restart, so it must not reach the disk before the lines.
func (r *Registry) noteReplayed() error {
	head := r.journal.Head().Seq
	if err := r.journal.Sync(head); err != nil {
		return err
	}
	return atomicfile.Write(r.holdFile(), replayedNote(head), 0o600)
}

func replayedNote(seq uint64) []byte { return fmt.Appendf(nil, "replayed to record %d", seq) }

// Resume ends a hold, and says how many it ended.
func (r *Registry) Resume(by Actor, reason string, acceptGap bool) (int, error) {
	return r.query(func() (int, error) {
		why := r.held()
		if why == nil {
			return 0, nil
		}
		head := r.journal.Head().Seq
		note, _ := os.ReadFile(r.holdFile())
		if acceptGap {
			note = fmt.Appendf(nil, "accepted the gap after record %d", head)
		} else if !bytes.Equal(note, replayedNote(head)) || r.clockJumped() != nil {
			return 0, cmp.Or(r.clockJumped(), why)
		}
		if reason != "" {
			note = append(note, ": "+reason...)
		}
		// The record is durable before the hold goes, so no resumption escapes the audit.
		if err := cmp.Or(r.commit(by, protocol.Event{Type: protocol.EventResumed, Reason: string(note), Gap: acceptGap && r.restored}), r.journal.Sync(r.journal.Head().Seq)); err != nil {
			return 0, err
		}
		if err := os.RemoveAll(r.holdFile()); err != nil {
			return 0, err
		}
		r.restored, r.sane = false, r.Now()
		return 1, atomicfile.SyncDir(r.Dir)
	})
}
