package registry

import (
	"time"

	"fleetidentity/internal/protocol"
)

// A clock is implausible if it goes back, leaps ahead of the monotonic clock, or
// says at start-up that the broker was down for longer than any certificate lasts by default.
const (
	maxStepBack = time.Hour
	maxLeap     = day
	maxDowntime = 90 * day
)

func (r *Registry) clockJumped() error {
	now := r.Now()
	if !r.sane.IsZero() && implausible(now.Round(0).Sub(r.sane.Round(0)), now.Sub(r.sane)) {
		return protocol.Errorf(protocol.CodeHeld, "the broker's clock jumped from %s to %s, so it signs nothing; set the clock, or run fleetctl resume --accept-gap if it is right",
			r.sane.UTC().Format(time.DateTime), now.UTC().Format(time.DateTime))
	}
	if now.Round(0).After(r.sane.Round(0)) {
		r.sane = now
	}
	return nil
}

func implausible(wall, monotonic time.Duration) bool {
	return wall < -maxStepBack || wall > maxDowntime || wall-monotonic > maxLeap
}

// Clock returns the time that hosts may set their clocks by, unless it is in doubt.
func (r *Registry) Clock() (time.Time, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.now(), r.clockJumped()
}
