package client

import (
	"context"
	"crypto"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"

	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

// challengeTries allows for other processes on the host that check in at the same moment.
const challengeTries = 5

// Proof shows the broker which TPM holds a key.
type Proof struct {
	// Evidence is also part of the request that the proof goes with. Its Secret is filled in.
	Evidence *protocol.Evidence
	// Activate returns the credential's secret, or nil to go on unproved.
	Activate func(*protocol.Credential) ([]byte, error)
	// Plain is the proof of Evidence.Plain, if there is one.
	Plain *Proof
}

// CheckIn sends in, signed by key. proof is for the next key of a rotation, and may be nil.
func (c *Client) CheckIn(ctx context.Context, key crypto.Signer, in protocol.CheckIn, proof *Proof) (*protocol.CheckInAnswer, error) {
	var out protocol.CheckInAnswer
	return &out, c.exchange(ctx, protocol.RouteRenew, key, proof, &in.Signed, &in, &out)
}

// Ping reports whether the address answers as the broker does, under a trusted certificate.
func (c *Client) Ping(ctx context.Context) error {
	_, err := c.hello(ctx, nil)
	return err
}

// exchange fills in signed, which is part of in, and sends in.
func (c *Client) exchange(ctx context.Context, route string, key crypto.Signer, proof *Proof, signed *protocol.Signed, in, out any) error {
	signed.Capabilities = []string{protocol.CapRotate, protocol.CapReenrol}
	for _, ca := range c.config.Bundle.Certificates {
		signed.Trusts = append(signed.Trusts, trust.KeyID(ca.RawSubjectPublicKeyInfo))
	}
	var err error
	if signed.Challenge, err = c.hello(ctx, proof); err != nil {
		return err
	}
	for range challengeTries {
		signed.HostNonce = []byte(rand.Text())
		body, err := json.Marshal(in)
		if err != nil {
			return err
		}
		signature, err := key.Sign(rand.Reader, protocol.RequestDigest(route, body), crypto.SHA256)
		if err != nil {
			return err
		}
		r, err := c.do(ctx, route, 0, body, http.Header{protocol.HeaderSignature: {base64.StdEncoding.EncodeToString(signature)}})
		if err != nil {
			return err
		}
		// The status line is not signed, so the body alone says whether this is a refusal.
		refusal := r.refusal()
		if refusal.Code == protocol.CodeChallenge {
			signed.Challenge = refusal.Challenge
			continue
		}
		if err := c.verifyAnswer(body, r); err != nil {
			return err
		}
		if refusal.Code != "" {
			return refusal
		}
		return json.Unmarshal(r.body, out)
	}
	return fmt.Errorf("%w (it refuses its own challenges)", ErrUnreachable)
}

func (c *Client) hello(ctx context.Context, proof *Proof) (challenge []byte, err error) {
	var hello protocol.Hello
	if proof != nil && proof.Plain != nil {
		if _, err := c.hello(ctx, proof.Plain); err != nil {
			return nil, err
		}
	}
	if proof != nil {
		// The certificates are needed only once the proof is complete.
		hello.Evidence = &protocol.Evidence{KeyPublic: proof.Evidence.KeyPublic, EKPublic: proof.Evidence.EKPublic}
	}
	body, err := json.Marshal(hello)
	if err != nil {
		return nil, err
	}
	r, err := c.do(ctx, protocol.RouteRenew, 0, body, nil)
	if err != nil {
		return nil, err
	}
	answer := r.refusal()
	if answer.Code != protocol.CodeChallenge {
		return nil, r.unexpected()
	}
	if proof != nil && answer.Credential != nil {
		proof.Evidence.Secret, err = proof.Activate(answer.Credential)
	}
	return answer.Challenge, err
}

func untrusted(err error) error {
	if err == nil {
		return err
	}
	return fmt.Errorf("%w (%s)", ErrUntrusted, protocol.Clean(err.Error()))
}
