// Package machine gathers the context that a host reports when it enrols.
//
// [Watch] starts listening for LLDP on every wired port. [Watcher.Context]
// never waits: it returns what is known so far, and [Watcher.Changed] tells when
// there is more. The EK hash is for the caller to fill in.
package machine

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"

	"fleetidentity/host/internal/dmi"
	"fleetidentity/host/internal/lldp"
	"fleetidentity/host/internal/nic"
	"fleetidentity/internal/protocol"
)

// Watcher knows the machine, and the switch port behind each of its ports.
type Watcher struct {
	info    dmi.Info
	changed chan struct{}

	mu         sync.Mutex
	neighbours map[int]lldp.Neighbour // by interface index
}

// New returns a watcher that knows the machine, and no switch port until Listen.
func New() *Watcher {
	return &Watcher{info: dmi.Read(os.DirFS(dmi.Dir)), changed: make(chan struct{}, 1), neighbours: map[int]lldp.Neighbour{}}
}

// Watch is New and Listen.
func Watch(ctx context.Context, log *slog.Logger) *Watcher {
	w := New()
	w.Listen(ctx, log)
	return w
}

// Listen listens in the background until ctx ends. It configures nothing. Without
// CAP_NET_RAW it learns no switch port, and logs why at debug level.
func (w *Watcher) Listen(ctx context.Context, log *slog.Logger) {
	background := func(f func() error) {
		go func() {
			if err := f(); err != nil {
				log.Debug("no switch port", "error", err)
			}
		}()
	}
	listening := map[int]bool{}
	background(func() error {
		return nic.Watch(ctx, func(links []nic.Link) {
			for _, link := range links {
				if link.Wired && !listening[link.Index] {
					listening[link.Index] = true
					background(func() error { return lldp.Listen(ctx, link, func(n lldp.Neighbour) { w.learn(link, n) }) })
				}
			}
		})
	})
}

func (w *Watcher) learn(link nic.Link, n lldp.Neighbour) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.neighbours[link.Index] != n {
		w.neighbours[link.Index] = n
		select {
		case w.changed <- struct{}{}:
		default:
		}
	}
}

// Changed yields a value after a switch port was learnt or has changed.
func (w *Watcher) Changed() <-chan struct{} { return w.changed }

// Context describes the machine as seen on one port. With the zero Link it
// holds no MAC address and no switch port.
func (w *Watcher) Context(link nic.Link) protocol.Context {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := w.neighbours[link.Index]
	return protocol.Context{
		MAC: link.MAC.String(), Vendor: w.info.Vendor, Model: w.info.Model, Serial: w.info.Serial, UUID: w.info.UUID,
		Switch: n.Switch, Port: n.Port,
	}.Clean()
}

// Await is Context, once the switch has announced itself on link or ctx has ended.
func (w *Watcher) Await(ctx context.Context, link nic.Link) protocol.Context {
	for {
		if c := w.Context(link); c.Switch != "" || ctx.Err() != nil {
			return c
		}
		select {
		case <-ctx.Done():
		case <-w.changed:
		}
	}
}

// Port finds the interface that want names, by name or MAC address. For "" it
// takes the first wired port with carrier, or else the first wired port.
func Port(want string) (nic.Link, error) {
	links, err := nic.List()
	if err != nil {
		return nic.Link{}, err
	}
	for _, needCarrier := range []bool{true, false} {
		for _, link := range links {
			if link.Matches(want) && (link.Wired || link.Name == want) && (link.Carrier || !needCarrier) {
				return link, nil
			}
		}
	}
	if want == "" {
		return nic.Link{}, fmt.Errorf("this machine has no wired network port: %w", os.ErrNotExist)
	}
	return nic.Link{}, fmt.Errorf("this machine has no network port %q: %w", want, os.ErrNotExist)
}

// Label is the line by which a person tells this machine from its neighbours.
func Label(c protocol.Context) string {
	if c.MAC == "" {
		c.MAC = dmi.NotSet
	}
	return "MAC " + c.MAC + "   Serial " + c.Serial
}
