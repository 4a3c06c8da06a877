package identity

import (
	"cmp"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"

	"fleetidentity/host/internal/client"
	"fleetidentity/host/internal/tpm"
	"fleetidentity/internal/protocol"
)

// ErrBadCertificate means that the broker sent a certificate that was not written.
var ErrBadCertificate = errors.New("the broker's certificate was not stored")

// remote takes a step that needs the broker, and records what was heard.
func (r *run) remote(ctx context.Context, s step) error {
	if err := r.Broker.Check(); err != nil {
		return err
	}
	key := r.Identity.key(s.key)
	switch s.action {
	case checkIn:
		return r.checkIn(ctx, key)
	case offer:
		return r.offer(ctx, key, r.Identity.contents.Keys[tpm.Next])
	case enrol:
		return r.enrol(ctx, key)
	default:
		return r.reenrol(ctx, r.Identity.contents.Keys[tpm.Home], key)
	}
}

func (r *run) checkIn(ctx context.Context, key *tpm.Key) error {
	err := r.send(ctx, key, nil, nil)
	switch protocol.CodeOf(err) {
	case protocol.CodeKeyRetired, protocol.CodeRevoked, protocol.CodeRetired, protocol.CodeUnknownHost, protocol.CodeGraceOver:
		r.heard[key.ID()] = &reply{refusal: err}
		return nil
	}
	return err
}

func (r *run) offer(ctx context.Context, key, next *tpm.Key) error {
	csr, err := r.csr(next)
	if err != nil {
		return err
	}
	proof, err := r.proof(next)
	if err != nil {
		return err
	}
	rotation := &protocol.NextKey{ID: r.heard[key.ID()].rotate.ID, CSR: csr}
	if rotation.Signature, err = next.Sign(rand.Reader, protocol.NextKeyDigest(rotation.ID, key.SPKI()), crypto.SHA256); err != nil {
		return err
	}
	if proof != nil {
		rotation.Evidence = proof.Evidence
	}
	delete(r.heard, next.ID())
	switch err = r.send(ctx, key, rotation, proof); protocol.CodeOf(err) {
	case protocol.CodeKeyRetired:
		// This could be either key's death. Nothing is removed until the old one has been answered again.
		r.spent = next.ID()
		clear(r.heard)
	case protocol.CodeUnproved, protocol.CodeConflict, protocol.CodeBadCSR:
		r.block(offer, err)
	default:
		return err
	}
	return nil
}

// send checks in, and records an answer that is not a refusal.
func (r *run) send(ctx context.Context, key *tpm.Key, rotation *protocol.NextKey, proof *client.Proof) error {
	csr, err := r.csr(key)
	if err != nil {
		return err
	}
	in := protocol.CheckIn{CSR: csr, Rotation: rotation, Force: r.Force && !r.asked, Alert: cmp.Or(r.Goal.Alert, r.Result.Alert)}
	if !r.asked || rotation != nil {
		in.Alert = cmp.Or(in.Alert, r.Earlier)
	}
	if held := r.Identity.facts().stored(key.ID()); held != nil {
		in.Certificate = held.chain[0].Raw
	}
	answer, err := r.Broker.CheckIn(ctx, key, in, proof)
	if err != nil {
		return err
	}
	heard := &reply{rotate: answer.Rotate, reenrol: answer.Reenrol, alert: codeOf(in.Alert)}
	if heard.cert, err = r.accept(answer.Certificate, key.ID()); err != nil {
		return err
	}
	// Another key's certificate is no fault here: it belongs to a next key that was lost.
	if next := r.examine(answer.NextCertificate); next != nil && next.key == r.Identity.contents.Keys[tpm.Next].ID() {
		if heard.nextCert, err = r.accept(answer.NextCertificate, next.key); err != nil {
			return err
		}
	}
	r.heard[key.ID()], r.asked = heard, true
	r.Reenrol, r.RenewAt = answer.Reenrol != nil, answer.RenewAt
	return nil
}

// accept checks a certificate before it can be written: chain, usage, key and host ID.
func (r *run) accept(der []byte, key string) (*certificate, error) {
	if len(der) == 0 {
		return nil, nil
	}
	var fault error
	c, held := r.examine(der), cmp.Or(r.Identity.Current, r.Identity.Candidate)
	switch {
	case c == nil:
		fault = errors.New("it is malformed")
	case c.fault != nil:
		fault = c.fault
	case c.key != key:
		fault = errors.New("it is for another key")
	case held != nil && held.HostID != c.hostID:
		fault = fmt.Errorf("it names host %s, and this is host %s", protocol.Clean(c.hostID), held.HostID)
	default:
		return c, nil
	}
	return nil, fmt.Errorf("%w: %w", ErrBadCertificate, fault)
}

// csr has no names: the broker chooses them all.
func (r *run) csr(key *tpm.Key) (der []byte, err error) {
	if r.csrs[key.ID()] == nil {
		r.csrs[key.ID()], err = x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	}
	return r.csrs[key.ID()], err
}

// proof returns nil for a TPM that works but will not prove itself. What that is
// worth is for the broker and the admin to say.
func (r *run) proof(key *tpm.Key) (*client.Proof, error) {
	if r.ek == nil {
		var err error
		if r.ek, err = r.TPM.EK(); err != nil {
			return nil, unlessNoEK(err)
		}
	}
	return proofBy(r.ek, key), nil
}

func proofBy(ek *tpm.EK, key *tpm.Key) *client.Proof {
	proof := &client.Proof{Evidence: ek.Evidence(key), Activate: func(c *protocol.Credential) ([]byte, error) {
		secret, err := ek.Activate(key, c)
		return secret, unlessNoEK(err)
	}}
	if ek.Plain != nil {
		proof.Plain = proofBy(ek.Plain, key)
		proof.Evidence.Plain = proof.Plain.Evidence
	}
	return proof
}

func unlessNoEK(err error) error {
	if errors.Is(err, tpm.ErrNoEK) {
		return nil
	}
	return err
}
