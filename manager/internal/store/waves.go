package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"fleetidentity/internal/agentpb"
)

// retryDeferred is how long a host whose reboot was held up is left in peace.
const retryDeferred = time.Hour

// StepRollouts moves every rollout on as far as it can go now.
//
// A host goes from waiting to mapped, is asked to reboot only once every boot
// server has the map, and is asked once: the order names the boot that it ends.
// Time before listeningSince is not held against a host, which had nobody to report to.
func (s *Store) StepRollouts(ctx context.Context, listeningSince time.Time) error {
	if err := s.finishSelecting(ctx); err != nil {
		return err
	}
	return s.write(ctx, func(t *txn) {
		rollouts := t.docs[Rollout](`SELECT doc FROM rollouts ORDER BY id`)
		if slices.ContainsFunc(rollouts, func(r *Rollout) bool { return r.Selecting != "" }) {
			return // one has begun just now, and may be about to take hosts from the others
		}
		for _, r := range rollouts {
			if r.State == RolloutRunning || len(t.column[int](`SELECT 1 FROM counters WHERE kind = $1 AND name IN ($2, $3, $4)`,
				memberKind(r.ID), MemberWaiting, MemberAsked, MemberDeferred)) > 0 {
				t.step(r, listeningSince)
			}
		}
	})
}

func (t *txn) step(r *Rollout, listeningSince time.Time) {
	t.eachMember(r, MemberAsked, "", 0, func(m *Member, h *Host) { t.judge(r, m, h, min(t.now.Sub(m.Since), t.now.Sub(listeningSince))) })
	if r.State == RolloutHalted || r.State == RolloutCancelled {
		t.recall(r)
		return
	}
	t.eachMember(r, MemberDeferred, `replica <> ''`, 0, func(m *Member, h *Host) { t.revisit(r, m, h) })
	if failed := t.members(r, MemberFailed) - r.Excused; failed > int64(r.MaxFailures) {
		if all := t.docs[Member](`SELECT doc FROM rollout_hosts WHERE rollout_id = $1 AND state = $2`, r.ID, MemberFailed); len(all) > 0 {
			m := slices.MaxFunc(all, func(a, b *Member) int { return a.Since.Compare(b.Since) }) // earlier ones may be excused
			t.stop(r, RolloutHalted, fmt.Sprintf("%d failed, such as %s, which %s", failed, m.HostName, m.Note), Event{Type: EventRolloutHalted})
		}
		return
	}
	closes, err := r.Window.closes(t.now)
	t.ok(err)
	if (r.Filling > 0 || t.members(r, MemberMapped, MemberAsked) == 0) && !closes.IsZero() {
		t.fillWave(r)
	}
	written := t.mapWritten()
	t.eachMember(r, MemberMapped, "", 0, func(m *Member, h *Host) {
		if m.MapVersion <= written {
			t.ask(r, m, h, closes)
		}
	})

	state, reason, event := RolloutRunning, "", Event{}
	switch {
	case t.members(r, MemberMapped) > 0 && written == NoMap:
		reason = "no manager writes an image map: start one with --dnsmasq-map or --nginx-map"
	case t.members(r, MemberMapped) > 0:
		reason = "waiting for the image map to be written"
	case t.members(r, MemberAsked) > 0:
	case t.members(r, MemberWaiting) == 0:
		state, event = RolloutDone, Event{Type: EventRolloutDone}
	case closes.IsZero():
		reason = "waiting for the window"
	default:
		reason = "waiting for a host to come online"
	}
	if state != r.State || reason != r.Reason {
		t.setRollout(r, state, reason, event)
	}
}

// eachMember visits up to limit (0: all) members in a state whose hosts meet a condition.
func (t *txn) eachMember(r *Rollout, state, where string, limit int, visit func(*Member, *Host)) {
	if t.members(r, state) == 0 {
		return
	}
	query := `SELECT m.doc FROM rollout_hosts m CROSS JOIN hosts WHERE id = host_id AND rollout_id = $1 AND state = $2 AND ` + cmp.Or(where, "true") + ` LIMIT $3`
	for _, m := range t.docs[Member](query, r.ID, state, cmp.Or(limit, 1<<30)) {
		if h := t.host(m.HostID); t.err == nil {
			visit(m, h)
		}
	}
}

// fillWave maps the next hosts that are online. Only a reboot proves the image
// and the boot server, so hosts that run the image already take no place in a
// wave, and those that are off are mapped last, once there is proof.
func (t *txn) fillWave(r *Rollout) {
	places, wave, online := r.FirstWave, r.Wave+1, 0
	if r.Filling > 0 {
		places, wave = r.Filling, r.Wave
	} else if r.Proven {
		places = r.WaveSize
	}
	join := func(m *Member, h *Host) {
		online++
		m.Wave = wave
		t.mapHost(r, m, h, MemberMapped, "")
	}
	runsImage := `replace(terms, '` + inTerms(termImage+r.Image+"\x00") + `', '') <> terms` // imageVersion allows no quote
	t.eachMember(r, MemberWaiting, `replica <> '' AND NOT `+runsImage, min(places, turnSize), join)
	left := 0
	if online == turnSize {
		left = places - online
	}
	t.eachMember(r, MemberWaiting, `replica <> '' AND `+runsImage, turnSize, join)
	if n := t.members(r, MemberMapped); wave == r.Wave {
		r.Filling = left
		t.setRollout(r, RolloutRunning, "", Event{})
	} else if n > 0 {
		detail := fmt.Sprintf("wave %d, hosts: %d", wave, n)
		if left > 0 {
			detail += fmt.Sprintf(", and up to %d more", left)
		}
		r.Wave, r.Filling = wave, left
		t.setRollout(r, RolloutRunning, "", Event{Type: EventRolloutWave, Detail: detail})
	}
	if online == 0 && r.Proven {
		t.eachMember(r, MemberWaiting, "", turnSize, func(m *Member, h *Host) { t.mapHost(r, m, h, MemberDeferred, "is offline") })
	}
}

func (t *txn) mapHost(r *Rollout, m *Member, h *Host, state, note string) {
	switch {
	case h.Keys() == nil:
		state, note = MemberSkipped, "is no longer active"
	case !r.Selector.Selects(h):
		state, note = MemberSkipped, "no longer has the labels"
	case h.MAC() == "":
		state, note = MemberSkipped, "gave no usable MAC address at its approval"
	case t.sharesMAC(h):
		state, note = MemberSkipped, "shares its MAC address with another active host"
	default:
		m.Previous, m.BootID, m.GoodBoot, m.GoodSince = h.Want.Image, h.Status.BootID, "", time.Time{}
		if m.FailedBefore = nil; h.Status.Image != r.Image {
			m.FailedBefore = h.Status.FailedUnits
		}
		t.change(h, func() { h.Want.Image = r.Image })
		m.MapVersion = t.count(mapSequence)
	}
	t.setMember(m, state, note)
}

func (t *txn) ask(r *Rollout, m *Member, h *Host, closes time.Time) {
	switch {
	case h.Status.Image == r.Image: // needs no reboot, but is judged like the rest
		m.BootID = ""
	case !h.Online || closes.IsZero():
		t.withdraw(m, h, MemberWaiting, "")
		return
	case !slices.Contains(h.Status.Capabilities, agentpb.CapReboot):
		t.setMember(m, MemberDeferred, "has an agent that cannot reboot it")
		return
	default:
		m.BootID = h.Status.BootID
		by := t.now.Add(r.Timeout / 2) // leaves the other half for coming back
		if closes.Before(by) {
			by = closes
		}
		t.change(h, func() { h.Want.RebootFrom, h.Want.RebootBy = m.BootID, by })
		t.audit(Event{Type: EventRebootAsked, HostID: h.ID, HostName: h.Name, Rollout: r.ID, Detail: "for image " + r.Image})
	}
	t.setMember(m, MemberAsked, "")
}

// fault says why a host that has rebooted is not healthy on an image, or "". Units
// that had failed under the old image are not the new one's doing.
func (h *Host) fault(image string, failedBefore []string) string {
	failed := slices.DeleteFunc(slices.Clone(h.Status.FailedUnits), func(unit string) bool { return slices.Contains(failedBefore, unit) })
	switch {
	case !h.Online:
		return "is not back"
	case h.Status.Image != image:
		return fmt.Sprintf("came back with image %q", h.Status.Image)
	case len(failed) > 0:
		return "has failed units: " + strings.Join(failed, ", ")
	case h.Status.SystemState != "running" && h.Status.SystemState != "degraded":
		return fmt.Sprintf("has systemd in the state %q", h.Status.SystemState)
	}
	return ""
}

func (t *txn) judge(r *Rollout, m *Member, h *Host, waited time.Duration) {
	rebooted, late := h.Status.BootID != m.BootID, waited > r.Timeout
	fault := h.fault(r.Image, m.FailedBefore)
	switch {
	case h.Keys() == nil:
		t.withdraw(m, h, MemberSkipped, "is no longer active")
	case !rebooted && h.Online && h.LastSeen.Sub(m.Since) > r.Timeout:
		// Only a report from after the order ran out shows that it stayed up: a host
		// that hangs in its reboot still looks online for a while.
		if note := cmp.Or(h.Status.Note, "did not reboot in time"); r.Proven {
			t.endOrder(h)
			t.setMember(m, MemberDeferred, note)
		} else {
			// Nobody would watch its next boot, and busy hosts would pile up on an untried image.
			t.withdraw(m, h, MemberDeferred, note)
		}
	case !rebooted && h.Online:
	case fault != "" && (late || rebooted && h.Status.Image != r.Image):
		t.withdraw(m, h, MemberFailed, fault)
	case fault != "":
		if m.Note != fault {
			m.GoodSince = time.Time{}
			t.setMember(m, MemberAsked, fault)
		}
	case m.GoodBoot != "" && m.GoodBoot != h.Status.BootID:
		t.withdraw(m, h, MemberFailed, "rebooted again by itself")
	case m.GoodSince.IsZero():
		m.GoodSince, m.GoodBoot = h.LastSeen, h.Status.BootID
		t.setMember(m, MemberAsked, "is settling")
	case h.LastSeen.Sub(m.GoodSince) >= r.Settle:
		t.endOrder(h)
		t.setMember(m, MemberHealthy, "")
		if m.BootID != "" && !r.Proven {
			r.Proven = true
			t.setRollout(r, r.State, r.Reason, Event{})
		}
	}
}

// revisit looks at a deferred host that is online.
func (t *txn) revisit(r *Rollout, m *Member, h *Host) {
	switch {
	case h.Status.Image == r.Image:
		m.BootID = ""
		t.setMember(m, MemberAsked, "")
	case !slices.Contains(h.Status.Capabilities, agentpb.CapReboot):
	case t.now.Sub(m.Since) > retryDeferred || h.ConnectedAt.After(m.Since):
		t.withdraw(m, h, MemberWaiting, "")
	}
}

func (t *txn) endOrder(h *Host) {
	t.change(h, func() { h.Want.RebootFrom, h.Want.RebootBy = "", time.Time{} })
}

// withdraw takes back a host's order and its place in the map, so that its next
// boot is of the image that it had. One that has lost its place gets none back.
func (t *txn) withdraw(m *Member, h *Host, state, note string) {
	if m.State != MemberWaiting {
		t.change(h, func() {
			if h.Want.RebootFrom, h.Want.RebootBy = "", (time.Time{}); h.Want.Image != "" {
				h.Want.Image = m.Previous
			}
		})
	}
	t.setMember(m, state, note)
}

func (t *txn) stop(r *Rollout, state, reason string, e Event) {
	t.recall(r)
	r.Filling = 0
	t.setRollout(r, state, reason, e)
}

// recall ends a stopped rollout's orders, and withdraws the hosts that have not
// begun their reboot. Those that have are still judged. It runs at each step, for
// a host that seemed to be rebooting may only have lost its stream.
func (t *txn) recall(r *Rollout) {
	putBack := func(m *Member, h *Host) { t.withdraw(m, h, MemberWaiting, "") }
	t.eachMember(r, MemberMapped, "", 0, putBack)
	t.eachMember(r, MemberDeferred, "", turnSize, putBack)
	t.eachMember(r, MemberAsked, "", 0, func(m *Member, h *Host) {
		if h.Online && h.Status.BootID == m.BootID {
			putBack(m, h)
		} else if h.Want.RebootFrom != "" {
			t.endOrder(h)
		}
	})
}
