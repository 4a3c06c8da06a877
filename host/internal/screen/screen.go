// Package screen joins an enrolment to the machine around it. A [Desk] gives
// identity.Goal its Screen and its Describe.
package screen

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"sync"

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

// New returns a desk that draws with show. port says which network port leads to
// the broker. From the first use until ctx ends, it listens for the switch.
func New(ctx context.Context, show func(splash.Screen), port func() (nic.Link, bool)) *Desk {
	watch := func() *machine.Watcher { return machine.Watch(ctx, slog.New(slog.DiscardHandler)) }
	return &Desk{watcher: sync.OnceValue(watch), port: port, show: show}
}

// Port is New's port for a machine whose network is already up. want is as for machine.Port.
func Port(want string) func() (nic.Link, bool) {
	return sync.OnceValues(func() (nic.Link, bool) {
		link, err := machine.Port(want)
		return link, err == nil
	})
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

// Lines is New's show for a terminal or a log. Each line begins with prefix.
func Lines(w io.Writer, prefix string) func(splash.Screen) {
	var words string
	return func(s splash.Screen) {
		if s.Words != "" && s.Words != words {
			fmt.Fprintf(w, "%sfingerprint: %s\n%[1]s%[3]s\n", prefix, s.Words, s.Device)
		}
		words = s.Words
		fmt.Fprintln(w, prefix+s.State)
	}
}
