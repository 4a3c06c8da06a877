// Package clock deals with a machine whose clock cannot be believed. [Floor] is
// a time that has certainly passed, and [Set] takes the broker's signed time.
package clock

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// FloorPath holds the image's build time, in Unix seconds.
const FloorPath = "/etc/fleet/build-time"

// tolerance is more than a signed answer's age when it is read.
const tolerance = 30 * time.Second

// Floor returns the image's build time. Outside an image it returns the zero
// time, with which certificates are held to the machine's own clock.
func Floor() time.Time {
	text, _ := os.ReadFile(FloorPath)
	seconds, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	if err != nil {
		return time.Time{}
	}
	return time.Unix(seconds, 0)
}

// Set steps the system clock to now, unless it is already close.
func Set(now time.Time) error {
	if time.Since(now).Abs() < tolerance {
		return nil
	}
	tv := syscall.NsecToTimeval(now.UnixNano())
	return os.NewSyscallError("settimeofday", syscall.Settimeofday(&tv))
}
