package link

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	"fleetidentity/host/internal/splash"
	"fleetidentity/host/internal/status"
)

// rebootWhenStuck restarts a machine that gets no root. If its image is at fault,
// only a new network boot can fetch a better one, and nobody should walk there.
func rebootWhenStuck(ctx context.Context, display *splash.Display) {
	if stuck(ctx, func() status.Status {
		s, _ := status.Read(status.Path) // a keeper that never ran is no reason to wait
		return s
	}) {
		display.Show(problem("Restarting, to fetch the image again"))
		_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART) // nothing is mounted yet
	}
}

// stuck returns true after 15 to 20 minutes, or false when ctx ends. The time starts
// over while a person is reading words off the screen, and while there is no
// cable, without which the firmware would stop for good.
func stuck(ctx context.Context, look func() status.Status) bool {
	limit := backoff(1, 20*time.Minute, 20*time.Minute)
	for deadline := after(limit); !due(deadline); {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(5 * time.Second):
		}
		if s := look(); s.Enrolling || s.State == status.NoCarrier && s.Port != "" {
			deadline = after(limit)
		}
	}
	return true
}
