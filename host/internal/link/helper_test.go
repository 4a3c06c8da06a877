package link

import (
	"context"
	"errors"
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"fleetidentity/host/internal/splash"
	"fleetidentity/simtest/must"
)

func TestHelper(t *testing.T) {
	h := helper(filepath.Join(t.TempDir(), "socket"))
	screen, now := splash.Screen{State: "Büro", Words: "six words", Problem: true}, time.Unix(1_800_000_000, 0)
	done := make(chan any, 1)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	time.AfterFunc(50*time.Millisecond, func() { // the keeper may be first
		ended <- h.serve(ctx, func(s splash.Screen) { done <- s }, func(now time.Time) error { done <- now; return errors.New("no clock") })
	})

	equal(t, "screen's error", h.ask(favour{Screen: &screen}), nil)
	equal[any](t, "screen", <-done, screen)

	for _, bad := range []string{"}", `{"Clock":7}`, `{"Screen":{"State":"` + strings.Repeat("x", 64<<10)} {
		conn := must.Get(net.Dial("unix", string(h)))
		_, _ = io.WriteString(conn, bad)
		if answer, _ := io.ReadAll(conn); len(answer) <= len(`""`+"\n") || len(done) > 0 {
			t.Errorf("%.20q is answered %q", bad, answer)
		}
		conn.Close()
	}

	equal(t, "clock's error", sentence(h.ask(favour{Clock: now})), "no clock")
	equal[any](t, "clock", <-done, now)
	stop()
	equal(t, "end", <-ended, nil)
}
