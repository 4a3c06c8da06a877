package hostcmd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"fleetidentity/host/internal/identity"
	"fleetidentity/host/internal/status"
	"fleetidentity/internal/protocol"
)

// Sync is host.Sync on a system where fleet-link may be keeping the link. It
// leaves a rotation's receipt to fleet-link, repeats its alert, and wakes it.
func (c *Command) Sync(ctx context.Context, host *identity.Host, goal identity.Goal) (identity.Result, error) {
	link, err := status.Read(c.LinkStatus)
	runs := !errors.Is(err, fs.ErrNotExist)
	// In doubt there is a link: a receipt that is sent too soon can cost the root disk.
	goal.LinkInUse, goal.Alert = runs && (err != nil || link.Dot1X), link.Alert
	wake := func() {
		if !runs {
			return
		}
		if err := c.WakeLink(); err != nil {
			fmt.Fprintf(c.Err, "%s: cannot tell fleet-link of the change: %v\n", c.Name(), err)
		}
	}
	goal.BeforeWait = wake
	result, err := host.Sync(ctx, goal)
	if result.Changed || result.Identity.Candidate != nil {
		wake()
	}
	return result, err
}

// Report prints what a Sync did, and returns its alert, if any, as an error.
func (c *Command) Report(r identity.Result) error {
	pair, err := r.Identity.Pair()
	if err != nil {
		return err
	}
	did := "up to date"
	switch {
	case r.Before == nil:
		did = "enrolled"
	case r.Before.Key.ID() != pair.Key.ID():
		did = "new key in use"
	case !r.Before.Certificate.Equal(pair.Certificate):
		did = "renewed"
	case r.Identity.Candidate != nil:
		did = "new key waits for 802.1X to accept it"
	case r.Changed:
		did = "repaired"
	}
	fmt.Fprintf(c.Out, "%s: %s (host %s), certificate valid until %s\n",
		did, protocol.Clean(pair.Certificate.Subject.CommonName), pair.HostID, pair.NotAfter.UTC().Format(time.RFC3339))
	if r.Alert != nil {
		return fmt.Errorf("%w: %s", ErrAlert, r.Alert.Message)
	}
	return nil
}
