//go:build !noenrol

package identity

import (
	"cmp"
	"context"
	"crypto"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"sync"
	"time"

	"fleetidentity/host/internal/client"
	"fleetidentity/host/internal/tpm"
	"fleetidentity/internal/fingerprint"
	"fleetidentity/internal/protocol"
)

const (
	canEnrol = true

	// longestDenial bounds a back-off, whatever the broker says.
	longestDenial = 10 * time.Minute
	// A poll that comes back undecided sooner than this was not held by the broker.
	shortestPoll = time.Second
)

func (r *run) enrol(ctx context.Context, key *tpm.Key) error {
	if err := r.reserve(); err != nil {
		return err
	}
	der, err := r.ceremony(ctx, key, nil, "waiting for an admin to approve these words")
	if err != nil {
		return err
	}
	// The status is not signed, but only the CA can have made a certificate that
	// passes. Without one, a check-in fetches it or says what is wrong.
	if cert, _ := r.accept(der, key.ID()); cert != nil {
		r.heard[key.ID()] = &reply{cert: cert, alert: codeOf(r.Goal.Alert)}
	} else {
		clear(r.heard)
	}
	return nil
}

func (r *run) reenrol(ctx context.Context, old, next *tpm.Key) error {
	if err := r.reserve(); tpm.NeedsAdmin(err) {
		r.block(reenrol, err)
		return nil
	} else if err != nil {
		return err
	}
	order := &protocol.OrderProof{ID: r.heard[old.ID()].reenrol.ID, OldKey: old.SPKI()}
	var err error
	if order.Signature, err = old.Sign(rand.Reader, protocol.OrderDigest(order.ID, next.SPKI()), crypto.SHA256); err != nil {
		return err
	}
	if r.patient = true; r.BeforeWait != nil {
		r.BeforeWait()
	}
	_, err = r.ceremony(ctx, next, order, "re-enrolling: waiting for an admin to approve these words")
	// However it ended, check in again. Only a signed answer may cost the old key its
	// place, and the old certificate is renewed for as long as the admin takes.
	clear(r.heard)
	switch protocol.CodeOf(err) {
	case protocol.CodeKeyRetired:
		r.spent = next.ID()
	case protocol.CodeNoOrder:
	default:
		return err
	}
	return nil
}

// reserve makes sure of room for the certificate before a person is asked for anything.
func (r *run) reserve() error {
	if err := r.Identity.contents.Foreign; err != nil {
		return err
	}
	return r.TPM.Do(func(s *tpm.Session) error {
		if err := s.Reserve(tpm.Backup); err != nil {
			return err
		}
		return s.Reserve(tpm.Main)
	})
}

// ceremony makes one request and sees it to its end. It returns nil once the
// request seems approved, perhaps with the certificate, and errAgain when it is
// time to make another.
func (r *run) ceremony(ctx context.Context, key *tpm.Key, order *protocol.OrderProof, waiting string) ([]byte, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answer, changes, err := r.request(ctx, key, order)
	if err != nil || answer.Status == protocol.StatusApproved {
		return nil, err
	}
	if answer.Status == protocol.StatusDenied {
		r.show(Notice{Text: "an admin denied this machine's request; it will ask again in a few minutes", Problem: true})
		return nil, cmp.Or(r.sleep(ctx, min(max(answer.ExpiresAt.Sub(r.Broker.Time()), time.Second), longestDenial)), errAgain)
	}
	r.show(Notice{Text: waiting, Words: fingerprint.Of(key.SPKI(), answer.Nonce)})
	return r.await(ctx, answer.EnrolID, changes)
}

// await polls until the request is no longer pending, or there is new context to send.
func (r *run) await(ctx context.Context, id string, changes <-chan protocol.Context) ([]byte, error) {
	polling, interrupt := context.WithCancel(ctx)
	defer interrupt()
	go func() {
		select {
		case _, changed := <-changes:
			if changed {
				interrupt()
			}
		case <-polling.Done():
		}
	}()
	for {
		start := time.Now()
		status, err := r.Broker.Poll(polling, id)
		switch {
		case errors.Is(err, context.Canceled) && ctx.Err() == nil:
			return nil, errAgain
		case err != nil:
			return nil, err
		case status.Status == protocol.StatusApproved:
			if block, _ := pem.Decode([]byte(status.Cert)); block != nil {
				return block.Bytes, nil
			}
			return nil, nil
		case time.Since(start) >= shortestPoll:
			r.failures = 0
		default:
			if err := r.pause(ctx); err != nil {
				return nil, err
			}
		}
		if status.Status != protocol.StatusPending {
			return nil, errAgain
		}
	}
}

// request also returns the channel on which the machine's context changes.
func (r *run) request(ctx context.Context, key *tpm.Key, order *protocol.OrderProof) (_ *protocol.EnrolAnswer, changes <-chan protocol.Context, _ error) {
	in := protocol.EnrolRequest{Order: order}
	var describing sync.WaitGroup // while the TPM works
	if r.Describe != nil {
		describing.Go(func() {
			changes = r.Describe(ctx)
			in.Context = <-changes
		})
	}
	// Every request carries the proof, because a broker that restarts forgets its queue.
	var proof *client.Proof
	csr, err := r.csr(key)
	if err == nil {
		proof, err = r.proof(key)
	}
	if describing.Wait(); err == nil && r.connected != nil {
		err = <-r.connected
	}
	if err != nil {
		return nil, nil, err
	}
	in.CSR = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: csr}))
	if proof != nil {
		in.Context.EKHash = r.ek.Hash
	}
	answer, err := r.Broker.Request(ctx, key, in, proof)
	return answer, changes, err
}
