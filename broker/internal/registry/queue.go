package registry

import (
	"crypto/ecdsa"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509"
	"time"

	"fleetidentity/broker/internal/issuer"
	"fleetidentity/internal/fingerprint"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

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
		ID: out.EnrolID, Fingerprint: out.Fingerprint, Context: in.Context.Clean(), Address: c.Address,
		RequestedAt: now, ExpiresAt: now.Add(r.RequestTTL), Attestation: r.Verifier.Verify(in.Evidence, c.CSR.PublicKey, now),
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
