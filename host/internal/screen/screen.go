// Package screen joins an enrolment to the machine around it. A [Desk] gives
// identity.Goal its Screen and its Describe.
package screen

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	"fleetidentity/host/internal/identity"
	"fleetidentity/host/internal/machine"
	"fleetidentity/host/internal/nic"
	"fleetidentity/host/internal/splash"
	"fleetidentity/internal/protocol"
)

// Desk is a machine as the person in front of it sees it.
type Desk struct {
	watcher func() *machine.Watcher
	port    func() (nic.Link, bool)
	show    func(splash.Screen)
}

// New returns the desk of a machine that is booting, which draws with show. port
// says which network port leads to the broker. From its first use until ctx ends,
// the desk listens for the switch.
func New(ctx context.Context, show func(splash.Screen), port func() (nic.Link, bool)) *Desk {
	return newDesk(ctx, 0, show, port)
}

// Running returns the desk of a system whose network is up. It writes lines that
// begin with prefix. want is as for machine.Port.
func Running(ctx context.Context, w io.Writer, prefix, want string) *Desk {
	// Closing a raw socket takes the kernel as long as a whole enrolment, and one that
	// is approved at once would hear no switch anyway.
	const listenAfter = 200 * time.Millisecond
	return newDesk(ctx, listenAfter, lines(w, prefix), sync.OnceValues(func() (nic.Link, bool) {
		link, err := machine.Port(want)
		return link, err == nil
	}))
}

func newDesk(ctx context.Context, listenAfter time.Duration, show func(splash.Screen), port func() (nic.Link, bool)) *Desk {
	return &Desk{port: port, show: show, watcher: sync.OnceValue(func() *machine.Watcher {
		w := machine.New()
		time.AfterFunc(listenAfter, func() {
			if ctx.Err() == nil {
				w.Listen(ctx, slog.New(slog.DiscardHandler))
			}
		})
		return w
	})}
}

func (d *Desk) context() protocol.Context {
	link, _ := d.port()
	return d.watcher().Context(link)
}

// Show draws a notice, with the line that tells this machine from its neighbours.
func (d *Desk) Show(n identity.Notice) {
	d.show(splash.Screen{State: n.Text, Problem: n.Problem, Words: n.Words, Device: machine.Label(d.context())})
}

// Describe gives the machine's context now, and again when it changes.
func (d *Desk) Describe(ctx context.Context) <-chan protocol.Context {
	out, last := make(chan protocol.Context, 1), d.context()
	out <- last
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-d.watcher().Changed():
			}
			if now := d.context(); now != last {
				select {
				case out <- now:
					last = now
				case <-ctx.Done():
				}
			}
		}
	}()
	return out
}

func lines(w io.Writer, prefix string) func(splash.Screen) {
	var words string
	return func(s splash.Screen) {
		if s.Words != "" && s.Words != words {
			fmt.Fprintf(w, "%sfingerprint: %s\n%[1]s%[3]s\n", prefix, s.Words, s.Device)
		}
		words = s.Words
		fmt.Fprintln(w, prefix+s.State)
	}
}
