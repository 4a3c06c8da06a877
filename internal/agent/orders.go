package agent

import (
	"context"
	"fmt"
	"time"

	"fleetidentity/internal/agentpb"
)

// orders is what the agent remembers of its acts. Losing it is harmless: a
// reboot order names its boot, and a second check-in changes nothing.
type orders struct {
	applied   int64
	rebooting bool
	rebootErr error // of the last try for this desired state

	desired     *agentpb.DesiredState
	firstUptime time.Duration // when desired was first seen

	checkIn      string
	checkedInAt  time.Time
	checkInPause time.Duration
	checkInErr   error
}

// apply works towards desired, which came age ago, and says in status how far it got.
func (o *orders) apply(ctx context.Context, m Machine, desired *agentpb.DesiredState, age, uptime time.Duration, status *agentpb.Status) {
	if desired != o.desired {
		// A new order gets a new try: logind accepts a reboot that an inhibitor delays, and only logs it if that then fails.
		o.desired, o.firstUptime, o.rebooting, o.rebootErr = desired, uptime, false, nil
	}
	// The process's clock stands still while the machine sleeps, and the uptime does not.
	age = max(age, uptime-o.firstUptime)
	if desired != nil {
		o.startCheckIn(ctx, m, desired.CheckIn)
		status.Note = o.reachImage(ctx, m, desired, age, status)
		if status.Note == "" && o.checkInErr != nil {
			status.Note = "cannot check in: " + o.checkInErr.Error()
		}
		if status.Note == "" {
			o.applied = desired.Generation
		}
	}
	status.AppliedGeneration = o.applied
}

// startCheckIn acts at once on a new order, and ever more rarely while it stands.
func (o *orders) startCheckIn(ctx context.Context, m Machine, order string) {
	if order != o.checkIn {
		o.checkIn, o.checkInPause, o.checkInErr = order, 0, nil
	}
	if order != "" && time.Since(o.checkedInAt) >= o.checkInPause {
		o.checkedInAt, o.checkInPause = time.Now(), min(max(2*o.checkInPause, 30*time.Second), time.Hour)
		o.checkInErr = m.CheckIn(ctx)
	}
}

// reachImage returns why the wanted image does not run, or "".
func (o *orders) reachImage(ctx context.Context, m Machine, desired *agentpb.DesiredState, age time.Duration, status *agentpb.Status) string {
	switch order := desired.Reboot; {
	case o.rebooting:
	case desired.ImageVersion == "" || desired.ImageVersion == status.ImageVersion:
		return ""
	case order.GetBootId() == "" || order.BootId != status.BootId:
		return fmt.Sprintf("runs image %q, not %q, and has no order to reboot", status.ImageVersion, desired.ImageVersion)
	case uint64(age.Milliseconds()) >= order.WithinMs:
		if o.rebootErr != nil {
			return "could not reboot in time: " + o.rebootErr.Error()
		}
		return "was held up until the window for its reboot closed"
	default:
		if o.rebootErr = m.Reboot(ctx); o.rebootErr != nil {
			return "cannot reboot: " + o.rebootErr.Error()
		}
		o.rebooting = true
	}
	return "is rebooting"
}
