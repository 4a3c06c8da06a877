package link

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"fleetidentity/host/internal/splash"
)

// helper is the socket of the process that does the keeper's two jobs that take
// root: Plymouth obeys nobody else, and the clock needs CAP_SYS_TIME. It reads
// nothing from the network. Its folder admits the keeper's group alone.
type helper string

const (
	helperDir           = "/helper" // in ownRoot
	systemHelper helper = helperDir + "/socket"

	helperPatience = 15 * time.Second // Plymouth can take 4 s over the screen before
)

// favour is one connection's request. The answer is an error's text, or "".
type favour struct {
	Screen *splash.Screen
	Clock  time.Time
}

// serve does favours, one at a time, until ctx ends.
func (h helper) serve(ctx context.Context, show func(splash.Screen), setClock func(time.Time) error) error {
	_ = os.Remove(string(h)) // an earlier run's
	listener, err := net.Listen("unix", string(h))
	if err != nil {
		return err
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	if err := os.Chmod(string(h), 0o666); err != nil {
		return err
	}
	for {
		conn, err := listener.Accept()
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		_ = conn.SetDeadline(time.Now().Add(helperPatience))
		var f favour
		switch err = json.NewDecoder(io.LimitReader(conn, 64<<10)).Decode(&f); {
		case err != nil:
		case f.Screen != nil:
			show(*f.Screen)
		case !f.Clock.IsZero():
			err = setClock(f.Clock)
		}
		_ = json.NewEncoder(conn).Encode(sentence(err))
		conn.Close()
	}
}

// ask returns once the favour is done. It waits for a helper that is starting.
func (h helper) ask(f favour) error {
	deadline := after(helperPatience)
	conn, err := net.Dial("unix", string(h))
	for ; err != nil; conn, err = net.Dial("unix", string(h)) {
		if due(deadline) {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
	defer conn.Close()
	var failure string
	if err := errors.Join(conn.SetDeadline(deadline), json.NewEncoder(conn).Encode(f), json.NewDecoder(conn).Decode(&failure)); err != nil || failure == "" {
		return err
	}
	return errors.New(failure)
}
