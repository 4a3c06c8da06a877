package identity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"fleetidentity/host/internal/client"
	"fleetidentity/host/internal/tpm"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

// The codes of the alerts that Sync raises by itself.
const (
	AlertOwnerAuth = "tpm-owner-auth"
	AlertFull      = "tpm-full"
	AlertForeign   = "tpm-foreign-object"
	AlertRefused   = "new-key-refused"
)

const (
	// maxSteps is several times the longest run. Only a broker that contradicts itself reaches it.
	maxSteps = 60
	minPause = 250 * time.Millisecond
	maxPause = 15 * time.Second
)

// Host is one machine. Several processes may Sync the same TPM at once.
type Host struct {
	TPM    *tpm.TPM
	Bundle *trust.Bundle
	Broker *client.Client // may be nil for an Offline goal

	Now   func() time.Time                           // time.Now if nil
	Sleep func(context.Context, time.Duration) error // a real pause if nil
}

// Goal says how far a Sync may go. The zero Goal checks in once and does what is due.
type Goal struct {
	Offline  bool // only repair a copy and finish a move, from the TPM alone
	IfNeeded bool // leave the broker alone if the certificate is valid
	Force    bool // renew even if it is not due
	// Enrol allows a first enrolment, and waits out a broker that is down. It needs Screen.
	Enrol bool

	// LinkInUse holds a rotation's receipt back until Accepted is the new key's ID.
	LinkInUse bool
	Accepted  string

	// Alert is the caller's standing alert. A check-in without one clears the broker's.
	Alert *protocol.Alert
	// Earlier is the last run's Result.Alert. It stands until this run has tried again.
	Earlier *protocol.Alert

	// Screen shows a notice. With it, Sync obeys a re-enrol order, and so can
	// block until an admin has approved.
	Screen func(Notice)
	// Describe, if set, gives what the machine says about itself in a request: one
	// value at once, and another after each change, until ctx ends.
	Describe func(ctx context.Context) <-chan protocol.Context
	// BeforeWait, if set, is called before each wait for a re-enrolment's approval.
	// The waits can add up to weeks, in which the old certificate is still renewed.
	BeforeWait func()
}

// Notice is what a person at the machine should see.
type Notice struct {
	Text    string `json:"text"`
	Words   string `json:"words,omitempty"` // computed from the host's own key
	Problem bool   `json:"problem,omitempty"`
}

// Result is what a Sync did. It is filled in as far as it got, even beside an error.
type Result struct {
	Identity Identity
	Changed  bool            // the TPM was written to
	Before   *Pair           // the pair at the start, if any
	Reenrol  bool            // a re-enrol order waits
	RenewAt  time.Time       // zero unless the broker said
	Alert    *protocol.Alert // a fault that Sync found, and that needs a person
}

// run is the state of one Sync.
type run struct {
	*Host
	Goal
	Result
	examiner

	started  bool
	heard    map[string]*reply
	spent    string
	blocked  map[action]error
	csrs     map[string][]byte
	ek       *tpm.EK
	asked    bool // the broker has answered a check-in
	patient  bool // a broker that is down is waited for
	failures int  // in a row
	notice   Notice

	connected chan error // see connect
}

// Sync takes the steps of the lifecycle until none is left. If it is cut short,
// by an error or a power cut, the next call goes on from what the TPM holds.
func (h *Host) Sync(ctx context.Context, goal Goal) (Result, error) {
	r := &run{
		Host: h, Goal: goal, bundle: h.Bundle, patient: goal.Enrol,
		heard: map[string]*reply{}, blocked: map[action]error{}, csrs: map[string][]byte{},
	}
	if h.Broker != nil {
		defer h.Broker.Close()
	}
	ctx, cancel := context.WithCancel(ctx)
	err := r.steps(ctx)
	if cancel(); r.connected != nil {
		for range r.connected { // until its goroutine has ended
		}
	}
	if err == nil && r.Reenrol && goal.Screen != nil && !canEnrol {
		err = ErrNoEnrolment
	}
	return r.Result, err
}

func (r *run) steps(ctx context.Context) error {
	for left := maxSteps; left > 0; left-- {
		var s step
		err := r.TPM.Do(func(session *tpm.Session) (err error) {
			s, err = r.local(ctx, session)
			return err
		})
		if err != nil || s.action == done || s.action == stop {
			return cmp.Or(err, s.err)
		}
		// The lock is free while the broker or a person is waited for.
		if err = r.remote(ctx, s); r.patient && client.Temporary(err) {
			err, left = r.backOff(ctx, err), maxSteps
		} else if errors.Is(err, errAgain) {
			err, left = nil, maxSteps
		} else if errors.Is(err, tpm.ErrKeyGone) {
			err = nil // another process got there first
		}
		if err != nil {
			return err
		}
	}
	return errNoProgress
}

var (
	errNoProgress = errors.New("the TPM and the broker do not settle on one state; nothing was lost: try again")
	// errAgain ends a step that has waited, and so may be repeated without limit.
	errAgain = errors.New("ask again")
)

// local takes every step that needs only the TPM, and returns the first that does not.
func (r *run) local(ctx context.Context, session *tpm.Session) (step, error) {
	contents, err := session.Read()
	if err != nil {
		return step{}, err
	}
	if !contents.Equal(r.Identity.contents) {
		// Another process was at work, and what the broker said may be out of date.
		clear(r.heard)
	}
	for range maxSteps {
		r.Identity = r.identity(contents)
		if !r.started {
			r.started, r.Before = true, cmp.Or(r.Identity.Current, r.Identity.Candidate)
		}
		s := decide(r.facts())
		if s.key != "" || s.action == done || s.action == stop {
			return s, nil
		}
		if contents.Keys == [2]*tpm.Key{} {
			r.connect(ctx)
		}
		switch changed, err := change(session, s, contents); {
		case err == nil:
			r.Changed, contents = true, changed
		case s.action == makeParent && errors.Is(err, tpm.ErrForeign), !tpm.NeedsAdmin(err):
			return s, err
		default:
			r.block(s.action, err)
		}
		if s.action == makeHome && r.blocked[makeHome] == nil {
			// The broker cannot know a key this new, so it is not asked.
			r.heard[contents.Keys[tpm.Home].ID()] = &reply{refusal: protocol.Errorf(protocol.CodeUnknownHost, "the key is new")}
		}
	}
	return step{}, errNoProgress
}

// connect reaches the broker in the background, once, while the TPM makes a first
// key. r.connected gives the outcome, and is then closed.
func (r *run) connect(ctx context.Context) {
	if r.connected == nil && !r.Offline {
		r.connected = make(chan error, 1)
		go func() {
			r.connected <- r.Broker.Ping(ctx)
			close(r.connected)
		}()
	}
}

// change takes a step in the TPM, and returns what it holds if that succeeds. A
// chip is slow and the lock is held, so nothing is read again.
func change(session *tpm.Session, s step, c tpm.Contents) (_ tpm.Contents, err error) {
	switch s.action {
	case makeParent:
		c.NoParent, err = false, session.MakeParent()
	case makeHome:
		c.Keys[tpm.Home], err = session.MakeKey(tpm.Home)
	case makeNext:
		c.Keys[tpm.Next], err = session.MakeKey(tpm.Next)
	case copyNext:
		c.Keys[tpm.Home], err = session.CopyKey(c.Keys[tpm.Next])
	case removeHome:
		err = session.RemoveKey(c.Keys[tpm.Home])
		c.Keys[tpm.Home] = nil
	case removeNext:
		err = session.RemoveKey(c.Keys[tpm.Next])
		c.Keys[tpm.Next] = nil
	case writeMain:
		c.Certificates[tpm.Main] = s.cert.chain[0].Raw
		err = session.Write(tpm.Main, c.Certificates[tpm.Main])
	case writeBackup:
		c.Certificates[tpm.Backup] = s.cert.chain[0].Raw
		err = session.Write(tpm.Backup, c.Certificates[tpm.Backup])
	}
	return c, err
}

// block records a step that needs a person. The first such fault is the alert.
func (r *run) block(a action, err error) {
	r.blocked[a] = err
	if r.Result.Alert != nil {
		return
	}
	code := AlertRefused
	switch {
	case errors.Is(err, tpm.ErrOwnerAuth):
		code = AlertOwnerAuth
	case errors.Is(err, tpm.ErrFull):
		code = AlertFull
	case errors.Is(err, tpm.ErrForeign):
		code = AlertForeign
	}
	r.Result.Alert = &protocol.Alert{Code: code, Message: fmt.Sprintf("cannot %s: %v", a, err)}
}

func (r *run) facts() facts {
	f := r.Identity.facts()
	f.offline, f.ifNeeded, f.linkInUse, f.accepted = r.Offline, r.IfNeeded, r.LinkInUse, r.Accepted
	f.mayReenrol = canEnrol && r.Screen != nil
	f.mayEnrol = f.mayReenrol && r.Enrol
	f.heard, f.spent, f.blocked, f.now = r.heard, r.spent, r.blocked, r.now()
	f.alert = codeOf(cmp.Or(r.Goal.Alert, r.Result.Alert))
	return f
}

func codeOf(alert *protocol.Alert) string {
	if alert == nil {
		return ""
	}
	return alert.Code
}

// now prefers the broker's clock, once it has spoken in this run.
func (r *run) now() time.Time {
	switch {
	case len(r.heard) > 0 && r.Broker != nil && !r.Broker.Time().IsZero():
		return r.Broker.Time()
	case r.Now != nil:
		return r.Now()
	}
	return time.Now()
}

func (r *run) show(n Notice) {
	if r.Screen != nil && n != r.notice {
		r.notice = n
		r.Screen(n)
	}
}

// backOff keeps the words on the screen: they are the same when the broker is back.
func (r *run) backOff(ctx context.Context, cause error) error {
	r.show(Notice{Text: "waiting for the broker: " + cause.Error(), Words: r.notice.Words, Problem: true})
	return r.pause(ctx)
}

// pause grows with each failure in a row. Its jitter keeps a room of hosts out of step.
func (r *run) pause(ctx context.Context) error {
	d := min(minPause<<min(r.failures, 8), maxPause)
	r.failures++
	return r.sleep(ctx, d/2+rand.N(d/2))
}

func (r *run) sleep(ctx context.Context, d time.Duration) error {
	if r.Sleep != nil {
		return r.Sleep(ctx, d)
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
