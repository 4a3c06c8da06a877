// Package link is the fleet-link command: it takes an enrolled host from a cable
// to a mounted root, and keeps the link for as long as the host runs.
//
// [Main] is the whole interface. Inside, one goroutine, the keeper, owns all
// state. Whatever can block runs beside it and posts what it finds, and after
// each finding the keeper moves every part one step towards a working link. It
// reaches the machine only through the interface system.
package link

import (
	"context"
	"crypto/tls"
	"log/slog"
	"math/rand/v2"
	"net"
	"time"

	"fleetidentity/host/internal/cmdline"
	"fleetidentity/host/internal/dhcp"
	"fleetidentity/host/internal/nic"
	"fleetidentity/host/internal/splash"
	"fleetidentity/host/internal/status"
	"fleetidentity/host/internal/supplicant"
)

// system is the machine. Methods with a context may block until it ends.
type system interface {
	watch(ctx context.Context, report func([]nic.Link)) error
	wakes(ctx context.Context, report func()) error
	// prepare switches a port on, with no address and no MACsec interface.
	prepare(port nic.Link) error
	removeMACsec(port nic.Link) error
	packets(link nic.Link) (sent, received uint64)
	supplicant(port nic.Link, c supplicant.Credentials, report func(supplicant.Event)) (process, error)
	// lease keeps an address on link, and takes it away when ctx ends.
	lease(ctx context.Context, link nic.Link, last *dhcp.Lease, recheck <-chan struct{}, report func(*dhcp.Lease)) *dhcp.Lease
	preauth(only string) network
	run(ctx context.Context, e errand) outcome
	publish(status.Status)
	show(splash.Screen)
}

// process is a [supplicant.Process].
type process interface {
	Authenticate() error
	Use(supplicant.Credentials) error
	Poll()
	Stop()
}

// network is a [preauth.Network].
type network interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
	DialTLS(ctx context.Context, network, address string, config *tls.Config) (net.Conn, error)
	Port() (nic.Link, bool)
	Close() error
}

type keeper struct {
	sys   system
	args  cmdline.Args
	log   *slog.Logger
	inbox chan func()
	post  func(finding func()) // for findings that count as long as the keeper lives

	links []nic.Link
	ports []*port
	// pinned is the MAC address of the port that has carried the root disk. The
	// others are left to the running system.
	pinned string

	custody
	address
	report status.Status // the counters live here
	shown  published
}

// pace is how often the keeper looks at its deadlines. No step of a healthy boot
// waits for it.
const pace = 500 * time.Millisecond

// keep runs until ctx ends or the kernel's interfaces can no longer be watched.
func keep(ctx context.Context, sys system, args cmdline.Args, last status.Status, log *slog.Logger) error {
	k := &keeper{sys: sys, args: args, log: log, inbox: make(chan func()), report: last}
	if last.Leases > 0 {
		k.pinned = last.MAC
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	k.post = k.poster(ctx)
	var failure error
	defer k.spawn(func(ctx context.Context, post func(func())) {
		err := sys.watch(ctx, func(links []nic.Link) { post(func() { k.links = links }) })
		post(func() { failure = err })
	}).stop()
	defer k.spawn(func(ctx context.Context, post func(func())) {
		if err := sys.wakes(ctx, func() { post(func() { k.readAt = time.Time{} }) }); err != nil {
			log.Warn("changes in the TPM will be noticed late", "error", err)
		}
	}).stop()
	defer k.release()

	ticker := time.NewTicker(pace)
	defer ticker.Stop()
	for failure == nil {
		k.tendPorts()
		k.tendAddress()
		k.tendKeys()
		k.publish()
		select {
		case <-ctx.Done():
			return nil
		case finding := <-k.inbox:
			finding()
		case <-ticker.C:
		}
	}
	return failure
}

func (k *keeper) release() {
	k.leavePreauth()
	k.errand.stop()
	k.probe.stop()
	k.dropAddress()
	for _, p := range k.ports {
		k.end(p)
	}
}

// task is work beside the keeper. The nil task is one that is not running.
type task struct {
	cancel context.CancelFunc
	done   chan struct{}
}

// spawn runs work in a goroutine. What it posts runs in the keeper's, unless the
// task has been cancelled by then.
func (k *keeper) spawn(work func(ctx context.Context, post func(func()))) *task {
	ctx, cancel := context.WithCancel(context.Background())
	t := &task{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(t.done)
		work(ctx, k.poster(ctx))
	}()
	return t
}

func (k *keeper) poster(ctx context.Context) func(func()) {
	return func(finding func()) {
		select {
		case <-ctx.Done():
		case k.inbox <- func() {
			if ctx.Err() == nil {
				finding()
			}
		}:
		}
	}
}

func (t *task) stop() {
	if t != nil {
		t.cancel()
		<-t.done
	}
}

// backoff is the wait after the given number of failures in a row. The jitter
// keeps a room that failed together from retrying together.
func backoff(failures int, first, longest time.Duration) time.Duration {
	wait := min(first<<min(max(failures-1, 0), 16), longest)
	return wait - rand.N(wait/4)
}

// due reports whether a moment has come. Moments are monotonic, so setting the
// date moves none. The zero moment has always come.
func due(moment time.Time) bool { return !time.Now().Before(moment) }

func after(d time.Duration) time.Time { return time.Now().Add(d) }
