// Package registry decides whether a key may be signed, and remembers why.
//
// Every method that answers anyone runs inside [Registry.do]: it takes the one
// lock, decides, commits events, and returns only when all that it may have seen
// is on disk. State changes only by applying an event, live as in a replay.
package registry

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"io"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"fleetidentity/broker/internal/attest"
	"fleetidentity/broker/internal/issuer"
	"fleetidentity/broker/internal/journal"
	"fleetidentity/broker/internal/statedir"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

// Defaults of [Options].
const (
	DefaultLifetime   = 30 * day
	DefaultGrace      = 180 * day
	DefaultRequestTTL = 30 * time.Minute
	DefaultQueue      = 5000

	day = 24 * time.Hour
)

// Options configure a registry. Those from CertLifetime on may be left zero.
type Options struct {
	Dir      string
	CAs      []*issuer.CA // oldest first
	Verifier *attest.Verifier
	Now      func() time.Time
	Log      *slog.Logger

	CertLifetime, ServerLifetime, Grace, RequestTTL time.Duration
	Queue                                           int
	SnapshotEvery                                   uint64 // records
	Journal                                         journal.Options
}

// Registry is the broker's state. It is safe for concurrent use.
type Registry struct {
	Options
	journal *journal.Journal
	crl     crlCache

	mu sync.Mutex
	state
	queue
	busy       map[string]bool // keys and hosts for which a certificate is being signed
	idle       *sync.Cond
	restored   bool
	ownErr     error     // from the last try at the broker's own certificate
	sane       time.Time // the latest time that was plausible
	snapshotAt uint64
	savedAt    time.Time // of the last-seen cache
}

// Actor names the admin behind an act.
type Actor struct{ Name, Via string }

// Open loads the registry in a broker's folder.
func Open(opts Options) (*Registry, error) {
	opts.CertLifetime = cmp.Or(opts.CertLifetime, DefaultLifetime)
	opts.ServerLifetime = cmp.Or(opts.ServerLifetime, DefaultLifetime)
	opts.Grace = cmp.Or(opts.Grace, DefaultGrace)
	opts.RequestTTL = cmp.Or(opts.RequestTTL, DefaultRequestTTL)
	opts.Queue = cmp.Or(opts.Queue, DefaultQueue)
	opts.SnapshotEvery = cmp.Or(opts.SnapshotEvery, 20_000)
	j, err := journal.Open(filepath.Join(opts.Dir, statedir.JournalFolder), opts.Journal)
	if err != nil {
		return nil, err
	}
	r := &Registry{
		Options: opts, journal: j, busy: map[string]bool{},
		waiting: map[string]*request{}, claims: map[string]*request{},
	}
	r.idle, r.crl.lists = sync.NewCond(&r.mu), map[string]*x509.RevocationList{}
	r.Verifier.Standing = r.ekStanding
	if err := r.load(); err != nil {
		j.Close()
		return nil, err
	}
	return r, nil
}

// Close saves what is not in the journal, and unlocks the folder.
func (r *Registry) Close() error {
	r.saveSeen()
	return r.journal.Close()
}

// Feed writes journal lines after seq, and waits for one until ctx ends.
func (r *Registry) Feed(ctx context.Context, w io.Writer, seq uint64) error {
	return r.journal.Copy(ctx, w, seq)
}

// now is the time in records: whole seconds, as in certificates.
func (r *Registry) now() time.Time { return r.Now().UTC().Truncate(time.Second) }

// do runs f under the lock, and waits until every event so far is durable. A
// reader waits too, or it could pass on what a power cut then takes back.
func (r *Registry) do(f func() error) error {
	var seq uint64
	err := func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		defer func() { seq = r.journal.Head().Seq }()
		return f()
	}()
	if failed := r.journal.Sync(seq); failed != nil {
		return protocol.Errorf(protocol.CodeStorage, "%v", failed)
	}
	return err
}

// query is [Registry.do] for a function with a result.
func (r *Registry) query[T any](f func() (T, error)) (out T, err error) {
	err = r.do(func() (err error) {
		out, err = f()
		return err
	})
	return out, err
}

// unlocked runs slow work outside the lock. What was read before it may be stale after.
func (r *Registry) unlocked(f func()) {
	r.mu.Unlock()
	defer r.mu.Lock()
	f()
}

// exclusive makes callers with one id take turns, across calls to unlocked.
func (r *Registry) exclusive(id string) (release func()) {
	for r.busy[id] {
		r.idle.Wait()
	}
	r.busy[id] = true
	return func() {
		delete(r.busy, id)
		r.idle.Broadcast()
	}
}

// commit journals and applies an event, unless the broker is held.
func (r *Registry) commit(by Actor, e protocol.Event) error {
	if err := r.held(); err != nil && e.Type != protocol.EventResumed {
		return err
	}
	e.Version, e.Seq, e.Time = protocol.JournalVersion, r.journal.Head().Seq+1, r.now()
	e.Actor, e.Via, e.Reason = by.Name, by.Via, protocol.Clean(e.Reason)
	if e.Host != nil {
		e.HostID = e.Host.ID
	}
	data, err := json.Marshal(&e)
	if err != nil {
		return err
	}
	if err := r.journal.Append(data); err != nil {
		return protocol.Errorf(protocol.CodeStorage, "%v", err)
	}
	r.apply(&e)
	return nil
}

// issue signs outside the lock. Callers hold [Registry.exclusive], and must check
// again afterwards that the certificate is still wanted.
func (r *Registry) issue(ctx context.Context, ca *issuer.CA, csr *x509.CertificateRequest, name, hostID string) (protocol.Cert, error) {
	err := r.held()
	if err != nil {
		return protocol.Cert{}, err
	}
	req := issuer.Request{CSR: csr, Name: name, Now: r.now(), Lifetime: r.CertLifetime}
	if hostID != "" {
		req.URI = trust.HostURIPrefix + hostID
	}
	var leaf *x509.Certificate
	// A client that hangs up must not leave step-ca with a serial that we never learn.
	r.unlocked(func() { leaf, err = ca.Issue(context.WithoutCancel(ctx), req) })
	if err != nil {
		return protocol.Cert{}, caDown(err)
	}
	return protocol.Cert{Serial: trust.Serial(leaf), CA: ca.ID, IssuedAt: req.Now, NotAfter: leaf.NotAfter, DER: leaf.Raw}, nil
}

func caDown(err error) error {
	return protocol.Errorf(protocol.CodeCADown, "the CA did not sign, and nothing was changed; try again when it is back: %v", err)
}

// discard revokes a certificate that lost a race with an admin, and returns why.
func (r *Registry) discard(hostID string, cert protocol.Cert, why error) error {
	return cmp.Or(r.commit(Actor{}, protocol.Event{Type: protocol.EventDiscarded, HostID: hostID, Revoked: serials(cert)}), why)
}
