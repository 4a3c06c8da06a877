package store

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"fleetidentity/internal/protocol"
)

// The states of a rollout. One that is done still takes in hosts that come to
// match its selector, and runs again for them.
const (
	RolloutRunning   = "running"
	RolloutHalted    = "halted"
	RolloutDone      = "done"
	RolloutCancelled = "cancelled"
)

// The states of a host in a rollout.
const (
	MemberWaiting  = "waiting"
	MemberMapped   = "mapped" // the image map is being written
	MemberAsked    = "asked"  // to reboot
	MemberHealthy  = "healthy"
	MemberFailed   = "failed"
	MemberDeferred = "deferred" // off, or its reboot was held up: gets a proven image at its next boot
	MemberSkipped  = "skipped"
)

// The defaults of a [RolloutSpec].
const (
	DefaultFirstWave = 1
	DefaultWaveSize  = 25
	DefaultTimeout   = 15 * time.Minute
	DefaultSettle    = time.Minute
)

// RolloutSpec is what an admin asks for. Zero numbers take the defaults.
type RolloutSpec struct {
	Image       string        `json:"image"`
	Selector    Labels        `json:"selector"`   // empty selects every host
	FirstWave   int           `json:"first_wave"` // used until a host has come back healthy
	WaveSize    int           `json:"wave_size"`
	MaxFailures int           `json:"max_failures"`
	Timeout     time.Duration `json:"timeout_ns"` // to come back healthy
	Settle      time.Duration `json:"settle_ns"`  // for which it must stay so
	Window      Window        `json:"window,omitempty"`
}

// Rollout moves the hosts that a selector picks to an image, in waves.
type Rollout struct {
	ID int64 `json:"id"`
	RolloutSpec
	State     string    `json:"state"`
	Reason    string    `json:"reason,omitempty"` // why it is halted, or what it waits for
	By        string    `json:"by"`
	CreatedAt time.Time `json:"created_at"`
	Wave      int       `json:"wave"`
	Proven    bool      `json:"proven,omitempty"`  // a host has rebooted into the image, and is healthy
	Excused   int64     `json:"excused,omitempty"` // failures before the last resume
	// Selecting is the next page of hosts to take in, or "" once all are. No wave starts before that.
	Selecting string `json:"selecting,omitempty"`
	// Filling is how many places of a large wave are left for the next steps.
	Filling int `json:"filling,omitempty"`

	Total  int            `json:"total"`
	Counts map[string]int `json:"counts"` // by Member... state
}

// Member is one host's progress in a rollout.
type Member struct {
	Rollout  int64     `json:"rollout"`
	HostID   string    `json:"host_id"`
	HostName string    `json:"name"`
	State    string    `json:"state"`
	Wave     int       `json:"wave"` // 0 until it has one
	Since    time.Time `json:"since"`
	Note     string    `json:"note,omitempty"`

	Previous     string    `json:"previous,omitempty"` // its image in the map before
	MapVersion   int64     `json:"map_version,omitempty"`
	BootID       string    `json:"boot_id,omitempty"`
	FailedBefore []string  `json:"failed_before,omitempty"`
	GoodBoot     string    `json:"good_boot,omitempty"`
	GoodSince    time.Time `json:"good_since,omitzero"`
}

// An image version becomes a path and a tag in the boot server's files.
var imageVersion = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._+~-]{0,62}$`)

// Complete fills in the defaults, and refuses what no rollout can be.
func (spec *RolloutSpec) Complete() error {
	spec.Image, spec.Window = strings.TrimSpace(spec.Image), Window(strings.TrimSpace(string(spec.Window)))
	spec.FirstWave, spec.WaveSize = cmp.Or(spec.FirstWave, DefaultFirstWave), cmp.Or(spec.WaveSize, DefaultWaveSize)
	spec.Timeout, spec.Settle = cmp.Or(spec.Timeout, DefaultTimeout), cmp.Or(spec.Settle, DefaultSettle)
	switch {
	case !imageVersion.MatchString(spec.Image):
		return refuse("%q is not an image version: use up to 63 letters, digits and . _ + ~ -", spec.Image)
	case min(spec.FirstWave, spec.WaveSize) < 1 || max(spec.FirstWave, spec.WaveSize) > 5000:
		return refuse("a wave must hold from 1 to 5000 hosts")
	case spec.MaxFailures < 0 || spec.Timeout < 0 || spec.Settle < 0:
		return refuse("the failures, time-out and settling time must not be negative")
	}
	_, err := spec.Window.closes(time.Time{})
	return cmp.Or(err, spec.Selector.check(nil))
}

func memberKind(rollout int64) string { return fmt.Sprint("rollout ", rollout) }

func (t *txn) members(r *Rollout, states ...string) (n int64) {
	for _, state := range states {
		n += t.count(counter{memberKind(r.ID), state})
	}
	return n
}

func (t *txn) setMember(m *Member, state, note string) {
	if m.State != state {
		if m.State != "" {
			t.added[counter{memberKind(m.Rollout), m.State}]--
		}
		t.added[counter{memberKind(m.Rollout), state}]++
		m.State, m.Since = state, t.now
	}
	m.Note = note
	t.exec(`INSERT INTO rollout_hosts VALUES ($1, $2, $3, $4) ON CONFLICT (rollout_id, host_id) DO UPDATE SET state = $3, doc = $4`,
		m.Rollout, m.HostID, m.State, t.encode(m))
}

// setRollout stores r in a new state, with the event if that has a type.
func (t *txn) setRollout(r *Rollout, state, reason string, e Event) {
	wasHalted := r.State == RolloutHalted
	r.State, r.Reason = state, reason
	t.exec(`INSERT INTO rollouts VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET doc = $2`, r.ID, t.encode(r))
	if e.Type != "" {
		e.Rollout, e.Detail = r.ID, strings.TrimSuffix(fmt.Sprintf("rollout %d of image %s: %s", r.ID, r.Image, cmp.Or(e.Detail, reason)), ": ")
		t.audit(e)
	}
	if wasHalted || state == RolloutHalted {
		var halted []string
		for _, other := range t.docs[Rollout](`SELECT doc FROM rollouts ORDER BY id DESC`) {
			if other.State == RolloutHalted {
				halted = append(halted, fmt.Sprintf("rollout %d of image %s is halted: %s", other.ID, other.Image, other.Reason))
			}
		}
		t.fleetAlert(Alert{Kind: AlertRolloutHalted, Message: strings.Join(halted, "; ")})
	}
}

// SteerRollout moves a rollout to RolloutHalted, RolloutRunning (which excuses the
// failures so far) or RolloutCancelled. Hosts that run the new image keep it.
func (s *Store) SteerRollout(ctx context.Context, actor string, id int64, state string) error {
	return s.write(ctx, func(t *txn) {
		r := t.rollout(id)
		switch {
		case t.err != nil:
		case state == RolloutRunning && r.State == RolloutHalted:
			r.Excused = t.members(r, MemberFailed)
			t.setRollout(r, state, "", Event{Type: EventRolloutResumed, Actor: actor})
		case state == RolloutHalted && r.State == RolloutRunning:
			t.stop(r, state, "by "+actor, Event{Type: EventRolloutHalted, Actor: actor})
		case state == RolloutCancelled && r.State != RolloutCancelled:
			t.stop(r, state, "", Event{Type: EventRolloutCancelled, Actor: actor})
		default:
			t.ok(refuse("rollout %d is %s, and cannot become %s", id, r.State, state))
		}
	})
}

func (t *txn) rollout(id int64) *Rollout {
	r := first(t.docs[Rollout](`SELECT doc FROM rollouts WHERE id = $1`, id))
	t.need(r != nil, "rollout", id)
	return r
}

func (t *txn) addCounts(r *Rollout) {
	r.Counts = t.tally(memberKind(r.ID))
	for _, n := range r.Counts {
		r.Total += n
	}
}

// Rollout returns one rollout.
func (s *Store) Rollout(ctx context.Context, id int64) (*Rollout, error) {
	t := s.read(ctx)
	r := t.rollout(id)
	if t.err == nil {
		t.addCounts(r)
	}
	return r, t.err
}

// Rollouts returns a page of rollouts, newest first, and the start of the next or 0.
func (s *Store) Rollouts(ctx context.Context, beforeID int64, limit int) (rollouts []*Rollout, next int64, err error) {
	t := s.read(ctx)
	rollouts, next = t.newestFirst(limit, func(r *Rollout) int64 { return r.ID }, `SELECT doc FROM rollouts WHERE id < $1`, before(beforeID))
	for _, r := range rollouts {
		t.addCounts(r)
	}
	return rollouts, next, t.err
}

// Members returns a page of a rollout's hosts, in one state or in any, and the
// start of the next page or "".
func (s *Store) Members(ctx context.Context, id int64, state, after string, limit int) (members []*Member, next string, err error) {
	limit = pageSize(limit)
	query, args := `SELECT doc FROM rollout_hosts WHERE rollout_id = $1 AND host_id > $2`, []any{id, protocol.Clean(after), limit + 1}
	if state != "" {
		query, args = query+` AND state = $4`, append(args, protocol.Clean(state))
	}
	t := s.read(ctx)
	if members = t.docs[Member](query+` ORDER BY host_id LIMIT $3`, args...); len(members) > limit {
		members, next = members[:limit], members[limit-1].HostID
	}
	return members, next, t.err
}
