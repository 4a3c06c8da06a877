package registry

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509"
	"maps"
	"slices"
	"time"

	"fleetidentity/broker/internal/issuer"
	"fleetidentity/internal/fingerprint"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

const denialTime = 10 * time.Minute

// queue holds the requests that nobody has decided. It lives in memory, so a
// flood cannot grow the disk; a host that is forgotten asks again.
type queue struct {
	waiting map[string]*request // by key
	claims  map[string]*request // the first to prove an EK, or to hold an order
	arrived int
	sweptAt time.Time
}

type request struct {
	protocol.Pending
	place        int
	csr          *x509.CertificateRequest
	ca           *issuer.CA
	capabilities []string
	challenge    int64
	order        string // the re-enrol order that it holds,
	orderHost    *entry // and whose it is
	done         chan struct{}
}

// Caller is what the edge has verified about a request.
type Caller struct {
	CSR       *x509.CertificateRequest
	Challenge int64 // rises with each one handed out; 0 if the request was not signed
	Address   string
}

// Key returns the ID of the caller's key, or "" if it has shown none.
func (c Caller) Key() string {
	if c.CSR == nil {
		return ""
	}
	return trust.KeyID(c.CSR.RawSubjectPublicKeyInfo)
}

var errReplay = protocol.Errorf(protocol.CodeChallenge, "this challenge, or a later one, was already used")

// nonce is derived, so that a restart does not change the words on any screen.
func (r *Registry) nonce(spki []byte) []byte {
	mac := hmac.New(sha256.New, r.Verifier.Secret)
	mac.Write(append([]byte("nonce"), spki...))
	return mac.Sum(nil)
}

// Request queues a key, or says what became of it. admit is asked before a
// stranger takes a new place.
func (r *Registry) Request(c Caller, in *protocol.EnrolRequest, admit func() bool) (*protocol.EnrolAnswer, error) {
	spki := c.CSR.RawSubjectPublicKeyInfo
	out := &protocol.EnrolAnswer{EnrolID: c.Key(), Nonce: r.nonce(spki)}
	out.Fingerprint = fingerprint.Of(spki, out.Nonce)
	if c.Challenge == 0 { // anyone may hold a copy of a CSR
		in = &protocol.EnrolRequest{Context: in.Context}
	}
	now := r.now()
	req := &request{
		Pending: protocol.Pending{
			ID: out.EnrolID, Fingerprint: out.Fingerprint, Context: in.Context.Clean(), Address: c.Address,
			RequestedAt: now, ExpiresAt: now.Add(r.RequestTTL), Attestation: r.Verifier.Verify(in.Evidence, c.CSR.PublicKey, now),
		},
		csr: c.CSR, ca: r.caFor(in.Trusts), capabilities: known(in.Capabilities), challenge: c.Challenge, done: make(chan struct{}),
	}
	orderKey := orderSigner(in.Order, spki)
	return out, r.do(func() error {
		status, err := r.status(req.ID)
		switch out.Status, out.ExpiresAt = status.Status, r.denied[req.ID]; {
		case out.Status == protocol.StatusApproved:
			out.ExpiresAt = r.byKey[req.ID].NotAfter
			return nil
		case out.Status == protocol.StatusDenied, err != nil && protocol.CodeOf(err) != protocol.CodeNotFound:
			return err
		}
		if in.Order != nil {
			if req.order, req.orderHost = in.Order.ID, r.byKey[orderKey]; !r.orderStands(req) || req.orderHost.Key != orderKey {
				return errNoOrder
			}
		}
		if out.Status == protocol.StatusPending {
			req, err = r.waiting[req.ID], r.waiting[req.ID].update(req)
			r.reserved(req)
		} else {
			err = r.enqueue(req, admit)
		}
		out.Status, out.ExpiresAt = protocol.StatusPending, req.ExpiresAt
		return err
	})
}

func (req *request) update(from *request) error {
	if from.challenge == 0 {
		return nil
	} else if from.challenge <= req.challenge {
		return errReplay
	}
	req.Context, req.Address, req.ca, req.capabilities, req.challenge = from.Context, from.Address, from.ca, from.capabilities, from.challenge
	if from.order != "" {
		req.order, req.orderHost = from.order, from.orderHost
	}
	if req.Attestation.EKHash == "" {
		req.Attestation = from.Attestation
	}
	return nil
}

func (r *Registry) enqueue(req *request, admit func() bool) error {
	r.remove(req.ID) // one that expired
	if now := r.now(); len(r.waiting) >= r.Queue && !now.Equal(r.sweptAt) {
		r.sweep(now)
		r.sweptAt = now
	}
	if !r.reserved(req) {
		var err error
		if len(r.waiting) >= r.Queue {
			err = protocol.Errorf(protocol.CodeQueueFull, "the approval queue is full (%d requests); an admin must approve or deny some", r.Queue)
		} else if !admit() {
			err = protocol.Errorf(protocol.CodeRateLimited, "too many new requests from %s; try again shortly", req.Address)
		}
		if err != nil {
			r.unclaim(req)
			return err
		}
	}
	r.arrived++
	req.place, r.waiting[req.ID] = r.arrived, req
	return nil
}

// reserved reports whether req has a place by right: each invitation and each
// order is good for one.
func (r *Registry) reserved(req *request) bool {
	return r.invitationFor(req) != nil || (r.orderStands(req) && r.claim(req.order, req))
}

// claim gives a thing to the first request that asks, for as long as that one waits.
func (r *Registry) claim(thing string, req *request) bool {
	if first := r.claims[thing]; first == nil || !r.now().Before(first.ExpiresAt) {
		r.claims[thing] = req
	}
	return r.claims[thing] == req
}

func (r *Registry) unclaim(req *request) {
	for _, thing := range []string{req.Attestation.EKHash, req.order} {
		if r.claims[thing] == req {
			delete(r.claims, thing)
		}
	}
}

func (r *Registry) invitationFor(req *request) *protocol.Invitation {
	if ek := req.Attestation.EKHash; ek != "" && r.claim(ek, req) && r.invitationState(ek) == protocol.InvitationOpen {
		return r.invitations[ek]
	}
	return nil
}

var errNoOrder = protocol.Errorf(protocol.CodeNoOrder, "the re-enrol order is unknown, used, withdrawn or expired")

func (r *Registry) orderStands(req *request) bool {
	return req.orderHost != nil && r.live(req.orderHost.Reenrol) && req.orderHost.Reenrol.ID == req.order
}

func (r *Registry) live(o *protocol.Order) bool { return o != nil && r.now().Before(o.ExpiresAt) }

// orderSigner returns the key that handed its order to spki, or "".
func orderSigner(o *protocol.OrderProof, spki []byte) string {
	if o == nil {
		return ""
	}
	parsed, _ := x509.ParsePKIXPublicKey(o.OldKey)
	if key, ok := parsed.(*ecdsa.PublicKey); !ok || !ecdsa.VerifyASN1(key, protocol.OrderDigest(o.ID, spki), o.Signature) {
		return ""
	}
	return trust.KeyID(o.OldKey)
}

// remove takes a request out of the queue and wakes whoever waits on it.
func (r *Registry) remove(id string) {
	if req := r.waiting[id]; req != nil {
		delete(r.waiting, id)
		r.unclaim(req)
		close(req.done)
	}
}

func (r *Registry) sweep(expiredBy time.Time) {
	for id, req := range r.waiting {
		if !expiredBy.Before(req.ExpiresAt) {
			r.remove(id)
		}
	}
}

func (r *Registry) status(id string) (protocol.Status, error) {
	host, req := r.byKey[id], r.waiting[id]
	switch {
	case r.deadKeys[id]:
		return protocol.Status{}, errDeadKey
	case host != nil && host.State != protocol.StateActive:
		return protocol.Status{}, barred(host.Host)
	case host != nil && id == host.Key:
		return protocol.Status{Status: protocol.StatusApproved, Cert: string(trust.EncodePEM(host.DER))}, nil
	case host != nil:
		return protocol.Status{Status: protocol.StatusApproved, Cert: string(trust.EncodePEM(host.Rotation.Cert.DER))}, nil
	case r.now().Before(r.denied[id]):
		return protocol.Status{Status: protocol.StatusDenied}, nil
	case req == nil:
		return protocol.Status{}, protocol.Errorf(protocol.CodeNotFound, "no such request is waiting")
	case r.now().Before(req.ExpiresAt):
		return protocol.Status{Status: protocol.StatusPending}, nil
	}
	return protocol.Status{Status: protocol.StatusExpired}, nil
}

// Status returns the state of a request. While it is pending, Status waits for
// a change until ctx ends.
func (r *Registry) Status(ctx context.Context, id string) (protocol.Status, error) {
	return query(r, func() (out protocol.Status, err error) {
		if out, err = r.status(id); out.Status == protocol.StatusPending && ctx.Err() == nil {
			req := r.waiting[id]
			expiry := time.After(req.ExpiresAt.Sub(r.Now()))
			r.unlocked(func() {
				select {
				case <-req.done:
				case <-expiry:
				case <-ctx.Done():
				}
			})
			return r.status(id)
		}
		return out, err
	})
}

// view adds to a request what depends on the present state.
func (r *Registry) view(req *request) protocol.Pending {
	p := req.Pending
	if p.Invitation = r.invitationFor(req); p.Invitation != nil && p.Attestation.Proof == protocol.ProofUnknown {
		p.Attestation.Proof = protocol.ProofInvited
	}
	if r.orderStands(req) {
		p.Reenrols = ref(req.orderHost)
	}
	if was := r.byEK[p.Attestation.EKHash]; was != nil {
		p.Attestation = stronger(p.Attestation, was.Attestation)
		if p.Reenrols == nil || p.Reenrols.ID != was.ID {
			p.Was = ref(was)
		}
	}
	p.NeedsOverride = r.Verifier.Roots != nil && p.Attestation.Proof.Rank() < protocol.ProofInvited.Rank()
	return p
}

func ref(e *entry) *protocol.HostRef {
	return &protocol.HostRef{ID: e.ID, Name: e.Name, State: e.State}
}

// stronger keeps what was proved of the same EK before.
func stronger(now, before protocol.Attestation) protocol.Attestation {
	if before.EKHash == now.EKHash && before.Proof.Rank() > now.Proof.Rank() {
		return before
	}
	return now
}

// Pending lists the waiting requests, oldest first. Words, if any, must match.
func (r *Registry) Pending(words string) ([]protocol.Pending, error) {
	return query(r, func() ([]protocol.Pending, error) {
		out, now := []protocol.Pending{}, r.now()
		requests := slices.DeleteFunc(slices.Collect(maps.Values(r.waiting)), func(req *request) bool {
			return !now.Before(req.ExpiresAt) || (words != "" && words != req.Fingerprint)
		})
		slices.SortFunc(requests, func(a, b *request) int { return cmp.Compare(a.place, b.place) })
		for _, req := range requests {
			out = append(out, r.view(req))
		}
		return out, nil
	})
}

// Deny turns requests away for a while, in one record, and says how many were waiting.
func (r *Registry) Deny(by Actor, ids []string, reason string) (int, error) {
	e := protocol.Event{Type: protocol.EventDenied, Reason: reason}
	err := r.do(func() error {
		for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
			if req := r.waiting[id]; req != nil {
				p := req.Pending
				p.ExpiresAt = r.now().Add(denialTime)
				e.Denied = append(e.Denied, p)
			}
		}
		if len(e.Denied) == 0 {
			return protocol.Errorf(protocol.CodeNotFound, "no such request is waiting")
		}
		if err := r.commit(by, e); err != nil {
			return err
		}
		for _, p := range e.Denied {
			r.remove(p.ID)
		}
		return nil
	})
	return len(e.Denied), err
}
