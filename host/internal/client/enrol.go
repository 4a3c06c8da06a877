//go:build !noenrol

package client

import (
	"context"
	"crypto"
	"encoding/json"
	"net/http"
	"time"

	"fleetidentity/internal/protocol"
)

// pollWait stays under the idle limits of common proxies and NATs.
const pollWait = 25 * time.Second

// Request asks for a place in the queue, signed by key. proof may be nil.
func (c *Client) Request(ctx context.Context, key crypto.Signer, in protocol.EnrolRequest, proof *Proof) (*protocol.EnrolAnswer, error) {
	if proof != nil {
		in.Evidence = proof.Evidence
	}
	var out protocol.EnrolAnswer
	return &out, c.exchange(ctx, protocol.RouteRequest, key, proof, &in.Signed, &in, &out)
}

// Poll waits a while for a request to be decided. The answer is not signed, so it
// is only a hint, and the certificate in it must be checked. A request that the
// broker has forgotten or refuses has an empty status: [Client.Request] says why.
func (c *Client) Poll(ctx context.Context, id string) (protocol.Status, error) {
	var status protocol.Status
	r, err := c.do(ctx, protocol.RouteStatus+id, pollWait, nil, nil)
	switch {
	case err != nil:
		return status, err
	case later(r.StatusCode):
		return status, r.unexpected()
	case r.StatusCode != http.StatusOK || json.Unmarshal(r.body, &status) != nil:
		return protocol.Status{}, nil
	}
	return status, nil
}
