package adminclient

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"fleetidentity/internal/protocol"
)

// Invited lists the waiting requests that proved an invited EK.
func (c *Client) Invited(ctx context.Context) ([]protocol.Pending, error) {
	all, err := c.Pending(ctx, "")
	return slices.DeleteFunc(all, func(p protocol.Pending) bool { return p.Invitation == nil }), err
}

// A Result is what became of one request: a host, or an error.
type Result struct {
	Host protocol.Host
	Err  error
}

// ApproveInvited approves requests by their invitations, several at a time so
// that they share the broker's disk writes, and returns a result for each. Once
// the broker or its CA is down, the rest get that error without being tried.
func (c *Client) ApproveInvited(ctx context.Context, requests []protocol.Pending, approval protocol.Approval) []Result {
	approval.Invited = true
	results := make([]Result, len(requests))
	var down atomic.Pointer[error]
	var group errgroup.Group
	group.SetLimit(Parallel)
	for i, request := range requests {
		group.Go(func() error {
			if err := down.Load(); err != nil {
				results[i].Err = *err
				return nil
			}
			host, err := c.Approve(ctx, request.ID, approval)
			if errors.Is(err, ErrUnreachable) || protocol.CodeOf(err) == protocol.CodeCADown {
				down.Store(&err)
			}
			results[i] = Result{host, err}
			return nil
		})
	}
	_ = group.Wait() // the errors are in results
	return results
}
