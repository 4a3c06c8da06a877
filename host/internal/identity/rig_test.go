//go:build !noenrol

package identity_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"testing"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/host/internal/client"
	"fleetidentity/host/internal/identity"
	"fleetidentity/host/internal/tpm"
	"fleetidentity/host/internal/tpm/tpmtest"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

const day = 24 * time.Hour

// rig is one machine, the real broker, and an admin who approves whatever words the machine shows.
type rig struct {
	*testing.T
	broker *brokertest.Broker
	chip   *tpmtest.Chip
	tpm    func() *tpm.TPM
	bundle *trust.Bundle
	floor  time.Time
	clock  func() time.Time

	network  func(*http.Request, http.RoundTripper) (*http.Response, error)
	requests int
	admin    func(words string)
	onSleep  func(time.Duration)
	cancel   func()

	approval  protocol.Approval
	approvals int
	notices   []identity.Notice
	signed    time.Time // the last time that the host was given
	hostID    string
}

func newRig(t *testing.T) *rig { return rigOn(t, tpmtest.New(t), brokertest.Options{}) }

func rigOn(t *testing.T, chip *tpmtest.Chip, opts brokertest.Options) *rig {
	r := &rig{T: t, broker: brokertest.Start(t, opts), chip: chip, tpm: chip.TPM, floor: time.Now().Add(-time.Hour)}
	r.bundle, r.clock, r.admin = r.broker.Bundle, r.broker.Now, r.approve
	return r
}

func enrolled(t *testing.T) *rig {
	r := newRig(t)
	r.enrol()
	return r
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// host is a new process on the machine. Its pauses take no time.
func (r *rig) host() *identity.Host {
	return &identity.Host{
		TPM: r.tpm(), Bundle: r.bundle, Now: r.clock,
		Sleep: func(ctx context.Context, d time.Duration) error {
			if r.onSleep != nil {
				r.onSleep(d)
			}
			return ctx.Err()
		},
		Broker: client.New(client.Config{
			URL: r.broker.URL, Bundle: r.bundle, Floor: r.floor, OnTime: func(t time.Time) { r.signed = t },
			Wrap: func(next http.RoundTripper) http.RoundTripper {
				return roundTripper(func(req *http.Request) (*http.Response, error) {
					if r.requests++; r.network != nil {
						return r.network(req, next)
					}
					return next.RoundTrip(req)
				})
			},
		}),
	}
}

func (r *rig) try(goal identity.Goal) (identity.Result, error) {
	ctx, cancel := context.WithTimeout(r.Context(), 2*time.Minute)
	defer cancel()
	r.cancel = cancel
	goal.Screen = func(n identity.Notice) {
		if r.notices = append(r.notices, n); n.Words != "" && !n.Problem {
			r.admin(n.Words)
		}
	}
	return r.host().Sync(ctx, goal)
}

func (r *rig) sync(goal identity.Goal) identity.Result {
	r.Helper()
	result, err := r.try(goal)
	r.ok(err)
	return result
}

// fails checks that a run ends with an error, or with a signed refusal of that code.
func (r *rig) fails(goal identity.Goal, want any) {
	r.Helper()
	_, err := r.try(goal)
	if target, isError := want.(error); isError && !errors.Is(err, target) || !isError && protocol.CodeOf(err) != want {
		r.Fatalf("got %v, want %v", err, want)
	}
}

var (
	timer     = identity.Goal{}
	firstBoot = identity.Goal{Enrol: true, IfNeeded: true}
	offline   = identity.Goal{Offline: true}
)

func (r *rig) enrol() *identity.Pair {
	r.Helper()
	r.hostID = r.sync(firstBoot).Identity.Current.HostID
	return r.healthy()
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) pending() (list []protocol.Pending) {
	r.Helper()
	r.ok(r.broker.Admin(protocol.AdminPending, nil, &list))
	return list
}

func (r *rig) approve(words string) {
	r.Helper()
	list := r.pending()
	at := slices.IndexFunc(list, func(p protocol.Pending) bool { return p.Fingerprint == words })
	if at < 0 {
		r.Fatalf("the screen shows %q, which is not in the queue", words)
	}
	approval := r.approval
	approval.Words = words
	var host protocol.Host
	r.ok(r.broker.Admin(protocol.AdminApprove, approval, &host, list[at].ID))
	r.approvals++
	if r.hostID == "" {
		r.hostID = host.ID
	}
}

func (r *rig) act(act string) {
	r.Helper()
	r.ok(r.broker.Admin(protocol.AdminAct, protocol.Act{}, nil, r.hostID, act))
}

func (r *rig) record() (host protocol.Host) {
	r.Helper()
	r.ok(r.broker.Admin(protocol.AdminHost, nil, &host, r.hostID))
	return host
}

func (r *rig) read() identity.Identity {
	r.Helper()
	id, err := identity.Read(r.tpm(), r.bundle)
	r.ok(err)
	return id
}

// works checks that the TPM's pair is the one that the broker stands behind.
func (r *rig) works() (identity.Identity, *identity.Pair) {
	r.Helper()
	id, host := r.read(), r.record()
	pair := id.Current
	if pair == nil || pair.HostID != r.hostID || pair.Key.ID() != host.Key || host.State != protocol.StateActive || !pair.ValidAt(r.broker.Now()) {
		r.Fatalf("the TPM has %+v; the broker has key %s, state %s", pair, host.Key, host.State)
	}
	return id, pair
}

// healthy is works, with the newest certificate in both copies and nothing left over.
func (r *rig) healthy() *identity.Pair {
	r.Helper()
	id, pair := r.works()
	if serial := r.record().Serial; trust.Serial(pair.Certificate) != serial || id.Copies(pair) != 2 || id.Changing() {
		r.Fatalf("serial %s, want %s; %d copies; second key: %v", trust.Serial(pair.Certificate), serial, id.Copies(pair), id.Changing())
	}
	return pair
}

// boot does what fleet-link does: it tries the candidate, which RADIUS accepts unless it was given up.
func (r *rig) boot() (identity.Result, error) {
	goal := identity.Goal{LinkInUse: true}
	result, err := r.try(goal)
	if candidate := result.Identity.Candidate; err == nil && candidate != nil {
		goal.Accepted = candidate.Key.ID()
		return r.try(goal)
	}
	return result, err
}

func (r *rig) alert() string {
	r.Helper()
	if alert := r.record().Alert; alert != nil {
		return alert.Code
	}
	return ""
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
