package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"fleetidentity/internal/protocol"
)

// CreateRollout starts a rollout. It takes its hosts over from earlier rollouts:
// the first of them now, and the rest in [Store.StepRollouts].
func (s *Store) CreateRollout(ctx context.Context, actor string, spec RolloutSpec) (*Rollout, error) {
	if err := spec.Complete(); err != nil {
		return nil, err
	}
	if found, err := s.Hosts(ctx, HostQuery{State: protocol.StateActive, Labels: spec.Selector, Limit: 1}); err != nil {
		return nil, err
	} else if len(found.Hosts) == 0 {
		return nil, refuse("no active host has the labels %q", spec.Selector.String())
	}
	r := &Rollout{RolloutSpec: spec, By: actor}
	err := s.write(ctx, func(t *txn) {
		r.ID, r.CreatedAt = t.next(rolloutSequence), t.now
		t.selectPage(r)
		t.setRollout(r, RolloutRunning, "", Event{Type: EventRolloutStarted, Actor: actor, Detail: "to " + cmp.Or(spec.Selector.String(), "every host")})
	})
	if err != nil {
		return nil, err
	}
	return s.Rollout(ctx, r.ID)
}

// selectPage takes in the next of r's hosts, but for those that it or a newer rollout has.
func (t *txn) selectPage(r *Rollout) {
	page := t.hosts(HostQuery{State: protocol.StateActive, Labels: r.Selector, After: r.Selecting, Limit: turnSize, Glance: true})
	for _, h := range page.Hosts {
		if first(t.column[int64](`SELECT coalesce(max(rollout_id), 0) FROM rollout_hosts WHERE host_id = $1`, h.ID)) < r.ID {
			t.enlist(r, h)
		}
	}
	r.Selecting = page.Next
}

// finishSelecting takes in all the hosts that rollouts still lack, a page in each turn.
func (s *Store) finishSelecting(ctx context.Context) error {
	t := s.read(ctx)
	for _, r := range t.docs[Rollout](`SELECT doc FROM rollouts ORDER BY id`) {
		for t.err == nil && r.Selecting != "" {
			t.ok(s.write(ctx, func(t *txn) {
				if r = t.rollout(r.ID); t.err == nil && r.Selecting != "" {
					t.selectPage(r)
					t.setRollout(r, r.State, r.Reason, Event{})
				}
			}))
		}
	}
	return t.err
}

// enlist makes r the rollout that steers h.
func (t *txn) enlist(r *Rollout, h *Host) {
	for _, m := range t.docs[Member](`SELECT doc FROM rollout_hosts WHERE host_id = $1`, h.ID) {
		if m.Rollout == r.ID {
			t.added[counter{memberKind(r.ID), m.State}]--
		} else if m.State != MemberHealthy && m.State != MemberFailed && m.State != MemberSkipped {
			t.withdraw(m, h, MemberSkipped, fmt.Sprint("taken over by rollout ", r.ID))
		}
	}
	t.setMember(&Member{Rollout: r.ID, HostID: h.ID, HostName: h.Name}, MemberWaiting, "")
}

// adopt hands a host that is new, or has new labels, to the newest rollout that selects it.
func (t *txn) adopt(h *Host) {
	if t.standing == nil {
		t.standing = t.docs[Rollout](`SELECT doc FROM rollouts ORDER BY id DESC`)
	}
	i := slices.IndexFunc(t.standing, func(r *Rollout) bool { return r.State != RolloutCancelled && r.Selector.Selects(h) })
	if i < 0 || h.Want.Image == t.standing[i].Image {
		return
	}
	r := t.standing[i]
	if state := first(t.column[string](`SELECT state FROM rollout_hosts WHERE rollout_id = $1 AND host_id = $2`, r.ID, h.ID)); state != MemberWaiting && state != MemberFailed {
		t.enlist(r, h)
	}
}
