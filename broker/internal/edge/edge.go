// Package edge is the public listener: the only code that strangers reach.
// It bounds what they send, checks signatures, and signs the registry's answers.
package edge

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"hash/maphash"
	"net/http"
	"time"

	"fleetidentity/broker/internal/issuer"
	"fleetidentity/broker/internal/registry"
	"fleetidentity/broker/internal/web"
	"fleetidentity/internal/lobby"
	"fleetidentity/internal/protocol"
)

// maxPolls bounds the polls that wait at once, beyond one for each place in the queue.
const maxPolls = 1000

type edge struct {
	*registry.Registry
	proxies    Proxies
	signer     func() *tls.Certificate
	challenges *challenges
	newcomers  *limiter
	logs       *limiter
	polls      chan struct{}
	// turn admits one stranger at a time to the costly work, so that a flood
	// leaves the other cores to renewals. Each sender first waits in its lane, so
	// that a flood from one has one place in line.
	turn  chan struct{}
	lanes [1024]chan struct{}
	seed  maphash.Seed
}

// New returns the public handler. signer gives the broker's current certificate.
func New(reg *registry.Registry, proxies Proxies, signer func() *tls.Certificate) http.Handler {
	e := &edge{
		Registry: reg, proxies: proxies, signer: signer, challenges: newChallenges(),
		newcomers: newLimiter(1000, time.Second), logs: newLimiter(1000, 100*time.Millisecond),
		polls: make(chan struct{}, reg.Queue+maxPolls), turn: make(chan struct{}, 1), seed: maphash.MakeSeed(),
	}
	for i := range e.lanes {
		e.lanes[i] = make(chan struct{}, 1)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+protocol.RouteRequest, e.post(e.request))
	mux.HandleFunc("POST "+protocol.RouteRenew, e.post(e.checkIn))
	mux.HandleFunc("GET "+protocol.RouteStatus+"{id}", e.status)
	mux.HandleFunc("GET "+protocol.RouteCRL, func(w http.ResponseWriter, r *http.Request) { web.SendCRL(w, reg.CRL(r.Context())) })
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { web.Reply(w, nil, web.ErrNoRoute) })
	return mux
}

// exchange is one POST.
type exchange struct {
	*http.Request
	registry.Caller
	network string
	body    []byte
}

func (x *exchange) signed() bool { return x.Header.Get(protocol.HeaderSignature) != "" }

func (e *edge) post(handle func(*exchange) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		from := e.proxies.client(r)
		x := &exchange{Request: r, Address: from.String(), network: lobby.Sender(from)}
		var result any
		var err error
		if x.body, err = web.Body(w, r, protocol.MaxBody); err == nil {
			result, err = handle(x)
		}
		if refusal, ok := errors.AsType[*protocol.Error](err); ok && refusal.Code == protocol.CodeChallenge {
			challenge := *refusal
			challenge.Challenge, err = e.challenges.next(), &challenge
		} else if (err != nil || r.URL.Path == protocol.RouteRequest) && e.logs.allow("") {
			e.Log.Info("request", "route", r.URL.Path, "from", x.Address, "key", x.Key(), "refusal", err)
		}
		status, answer := web.Encode(result, err)
		if x.Challenge != 0 {
			if err := e.sign(w.Header(), x.body, answer); err != nil {
				status, answer = web.Encode(nil, err)
			}
		}
		web.Send(w, status, answer)
	}
}

func (e *edge) sign(header http.Header, request, answer []byte) error {
	clock, err := e.Clock()
	if err != nil {
		return err
	}
	cert, now := e.signer(), clock.Format(time.RFC3339)
	signature, err := ecdsa.SignASN1(rand.Reader, cert.PrivateKey.(*ecdsa.PrivateKey), protocol.AnswerDigest(request, now, answer))
	header.Set(protocol.HeaderTime, now)
	header.Set(protocol.HeaderSigner, base64.StdEncoding.EncodeToString(cert.Certificate[0]))
	header.Set(protocol.HeaderSignature, base64.StdEncoding.EncodeToString(signature))
	return err
}

// verify checks the challenge, then that the CSR's key signed this very request.
func (e *edge) verify(x *exchange, challenge []byte) error {
	number := e.challenges.check(challenge)
	if number == 0 {
		return protocol.Errorf(protocol.CodeChallenge, "the challenge is missing or stale; sign this one")
	}
	signature, _ := base64.StdEncoding.DecodeString(x.Header.Get(protocol.HeaderSignature))
	if !ecdsa.VerifyASN1(x.CSR.PublicKey.(*ecdsa.PublicKey), protocol.RequestDigest(x.URL.Path, x.body), signature) {
		return protocol.Errorf(protocol.CodeBadSignature, "the request's signature does not verify")
	}
	x.Challenge = number
	return nil
}

// asStranger runs f in its turn.
func (e *edge) asStranger(x *exchange, f func() (any, error)) (any, error) {
	ctx, cancel := context.WithTimeout(x.Context(), 10*time.Second)
	defer cancel()
	for _, line := range []chan struct{}{e.lanes[maphash.String(e.seed, x.network)%uint64(len(e.lanes))], e.turn} {
		select {
		case line <- struct{}{}:
			defer func() { <-line }()
		case <-ctx.Done():
			return nil, protocol.Errorf(protocol.CodeRateLimited, "the broker is busy with new requests; try again shortly")
		}
	}
	return f()
}

func (e *edge) request(x *exchange) (any, error) {
	return e.asStranger(x, func() (_ any, err error) {
		var in protocol.EnrolRequest
		if err := web.Decode(x.body, &in); err != nil {
			return nil, err
		}
		block, _ := pem.Decode([]byte(in.CSR))
		if block == nil {
			return nil, protocol.Errorf(protocol.CodeBadCSR, "csr is not a PEM certificate request")
		}
		if x.CSR, err = issuer.VerifyCSR(block.Bytes); err == nil && x.signed() {
			err = e.verify(x, in.Challenge)
		}
		if err != nil {
			return nil, err
		}
		return e.Request(x.Caller, &in, func() bool { return e.newcomers.allow(x.network) })
	})
}

func (e *edge) checkIn(x *exchange) (_ any, err error) {
	if !x.signed() {
		return e.hello(x)
	}
	var in protocol.CheckIn
	if err := web.Decode(x.body, &in); err != nil {
		return nil, err
	}
	if x.CSR, err = issuer.ParseCSR(in.CSR); err != nil {
		return nil, err
	}
	answer := func() (any, error) {
		if err := e.verify(x, in.Challenge); err != nil {
			return nil, err
		}
		return e.CheckIn(x.Context(), x.Caller, &in)
	}
	if e.Knows(x.Key()) {
		return answer()
	}
	return e.asStranger(x, answer)
}

func (e *edge) hello(x *exchange) (any, error) {
	var in protocol.Hello
	refusal := &protocol.Error{Code: protocol.CodeChallenge, Message: "sign this challenge with the host's key"}
	if err := web.Decode(x.body, &in); err != nil || in.Evidence == nil {
		return nil, cmp.Or[error](err, refusal)
	}
	return e.asStranger(x, func() (any, error) {
		// Unusable evidence blocks nobody. The request that follows records why it was.
		refusal.Credential, _ = e.Verifier.Credential(in.Evidence)
		return nil, refusal
	})
}

func (e *edge) status(w http.ResponseWriter, r *http.Request) {
	ctx, cancel, err := web.Wait(r)
	defer cancel()
	if ctx.Err() == nil {
		select {
		case e.polls <- struct{}{}:
			defer func() { <-e.polls }()
		default:
			err = protocol.Errorf(protocol.CodeRateLimited, "too many polls are waiting; ask without wait")
		}
	}
	var status protocol.Status
	if err == nil {
		status, err = e.Status(ctx, r.PathValue("id"))
	}
	web.Reply(w, status, err)
}
