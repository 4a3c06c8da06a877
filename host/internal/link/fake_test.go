package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"fleetidentity/host/internal/cmdline"
	"fleetidentity/host/internal/dhcp"
	"fleetidentity/host/internal/nic"
	"fleetidentity/host/internal/splash"
	"fleetidentity/host/internal/status"
	"fleetidentity/host/internal/supplicant"
	"fleetidentity/internal/protocol"
)

// world is a machine, a switch, RADIUS and a broker, on synctest's clock. It
// checks the keeper's invariants at each call, so every test checks them all.
type world struct {
	t    *testing.T
	args cmdline.Args
	mu   sync.Mutex

	links     []nic.Link
	changed   chan struct{}
	wake      chan struct{}
	processes map[int]*fakeSupplicant // by port

	// What a test may set.
	refuse    map[string]string // RADIUS's reason, by serial
	silent    map[int]bool      // ports whose switch ignores EAPOL
	noVerdict bool              // RADIUS is down
	plaintext bool              // the switch asks for no encryption
	deafUntil int               // the switch passes no data to sessions up to this one
	noDHCP    map[int]bool      // by port
	tpm       keys
	tpmLocked chan struct{} // errands wait for it to close
	broker    func(context.Context, errand) outcome

	// What happened.
	accepted  []string // serials
	checkIns  []errand
	preauths  int // that are open
	addressed nic.Link
	status    status.Status
	screen    splash.Screen
	states    []status.State
	started   int
}

const (
	eapTime = 400 * time.Millisecond
	mkaTime = 3 * time.Second
)

func testPair(keyID, serial string) *pair {
	return &pair{
		Chain:  []byte(serial),
		hostID: strings.Repeat("ab", 16), keyID: keyID, serial: serial,
		notBefore: after(-time.Hour), notAfter: after(720 * time.Hour),
	}
}

func wired(index int) nic.Link {
	return nic.Link{Index: index, Name: fmt.Sprint("eth", index), MAC: net.HardwareAddr{2, 0, 0, 0, 0, byte(index)}, Wired: true, Up: true, Carrier: true}
}

// boot starts a keeper on an enrolled machine with one cabled port, after setup
// has changed what it likes.
func boot(t *testing.T, setup func(*world), test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{
			t: t, args: cmdline.Args{NQNPrefix: "nqn.2026-01.org.example"}, links: []nic.Link{wired(1)},
			changed: make(chan struct{}, 1), wake: make(chan struct{}), processes: map[int]*fakeSupplicant{},
			refuse: map[string]string{}, silent: map[int]bool{}, noDHCP: map[int]bool{}, tpm: keys{current: testPair("old", "1")},
		}
		if setup != nil {
			setup(w)
		}
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- keep(ctx, w, w.args, status.Status{}, slog.New(slog.NewTextHandler(t.Output(), nil))) }()
		defer func() {
			cancel()
			if err := <-done; err != nil || len(w.processes) > 0 || w.preauths > 0 || w.addressed.Index != 0 {
				t.Errorf("left behind: error %v, %d supplicants, %d pre-auth networks, address on %q", err, len(w.processes), w.preauths, w.addressed.Name)
			}
		}()
		test(t, w)
	})
}

// do changes or inspects the world.
func (w *world) do(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

func (w *world) pass(d time.Duration) {
	// What the test has read so far comes before whatever the keeper writes next.
	w.mu.Lock()
	w.mu.Unlock() //nolint:staticcheck // only the ordering is wanted
	synctest.Sleep(d)
}

// reach waits for a state, and returns how long that took.
func (w *world) reach(state status.State, within time.Duration) time.Duration {
	w.t.Helper()
	began := time.Now()
	for w.pass(0); w.status.State != state; w.pass(50 * time.Millisecond) {
		if time.Since(began) > within {
			w.t.Fatalf("state is %s (%s) after %v, want %s", w.status.State, w.status.Detail, within, state)
		}
	}
	return time.Since(began)
}

func (w *world) wantScreen(parts ...string) {
	w.t.Helper()
	for _, part := range parts {
		if !strings.Contains(w.screen.State, part) || !w.screen.Problem {
			w.t.Errorf("screen is %+v, want a problem with %q", w.screen, part)
		}
	}
}

func (w *world) cable(index int, in bool) {
	w.do(func() {
		w.links[slices.IndexFunc(w.links, func(l nic.Link) bool { return l.Index == index })].Carrier = in
	})
}

func (w *world) watch(ctx context.Context, report func([]nic.Link)) error {
	for {
		w.mu.Lock()
		links := slices.Clone(w.links)
		w.mu.Unlock()
		report(links)
		select {
		case <-ctx.Done():
			return nil
		case <-w.changed:
		}
	}
}

func (w *world) wakes(ctx context.Context, report func()) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-w.wake:
			report()
		}
	}
}

func (w *world) prepare(nic.Link) error { return nil }

func (w *world) removeMACsec(port nic.Link) error {
	w.do(func() { w.links = slices.DeleteFunc(w.links, func(l nic.Link) bool { return l.Parent == port.Index }) })
	return nil
}

func (w *world) packets(nic.Link) (sent, received uint64) {
	w.mu.Lock() // not do, which would wake the keeper that is asking
	defer w.mu.Unlock()
	if sent = uint64(time.Now().Unix()); w.started > w.deafUntil {
		received = sent
	}
	return sent, received
}

func (w *world) publish(s status.Status) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if s.State != w.status.State {
		w.states = append(w.states, s.State)
	}
	w.status = s
}

func (w *world) show(s splash.Screen) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.screen = s
}

func (w *world) lease(ctx context.Context, link nic.Link, _ *dhcp.Lease, _ <-chan struct{}, report func(*dhcp.Lease)) *dhcp.Lease {
	lease, answers := &dhcp.Lease{Addr: netip.MustParsePrefix("192.0.2.7/24")}, false
	w.do(func() {
		if !link.Encrypts && !w.args.NoMACsec && !w.args.NoDot1X {
			w.t.Errorf("DHCP in the clear on %s", link.Name)
		}
		if w.preauths > 0 {
			w.t.Error("DHCP for the root while the pre-auth address is up")
		}
		w.addressed, answers = link, !w.noDHCP[link.Parent]
	})
	if answers {
		report(lease)
	}
	<-ctx.Done()
	w.do(func() { w.addressed = nic.Link{} })
	return lease
}

type fakeNetwork struct{ w *world }

func (w *world) preauth(string) network {
	w.do(func() {
		if w.preauths++; w.addressed.Index != 0 || w.preauths > 1 {
			w.t.Error("pre-auth network beside another address")
		}
	})
	return fakeNetwork{w}
}

func (n fakeNetwork) Close() error { n.w.do(func() { n.w.preauths-- }); return nil }

// Port says that the last port is the one that leads anywhere.
func (n fakeNetwork) Port() (port nic.Link, ok bool) {
	n.w.do(func() { port = n.w.links[len(n.w.links)-1] })
	return port, true
}

func (n fakeNetwork) DialContext(context.Context, string, string) (net.Conn, error) {
	conn, _ := net.Pipe()
	return conn, nil
}

func (n fakeNetwork) DialTLS(context.Context, string, string, *tls.Config) (net.Conn, error) {
	return nil, errors.ErrUnsupported
}

var errBrokerDown = errors.New("cannot reach the broker")

func (w *world) run(ctx context.Context, e errand) (o outcome) {
	var locked chan struct{}
	var broker func(context.Context, errand) outcome
	w.do(func() { locked, broker = w.tpmLocked, w.broker })
	if locked != nil {
		<-locked
	}
	if e.preauth != nil || e.lease != nil {
		w.do(func() {
			w.checkIns = append(w.checkIns, e)
			if c := w.tpm.candidate; e.receipt != "" && (e.lease == nil || c != nil && !slices.Contains(w.accepted, c.serial)) {
				w.t.Error("receipt for a key that has not been proved on the link")
			}
		})
		time.Sleep(50 * time.Millisecond)
		if o.err = errBrokerDown; broker != nil {
			o = broker(ctx, e)
		}
	}
	w.do(func() {
		if e.receipt != "" && o.err == nil && w.tpm.candidate != nil {
			w.tpm = keys{current: w.tpm.candidate}
		}
		if held := w.tpm; held.any() != nil {
			o.keys = &held
		} else if o.err == nil {
			o.err = errors.New("this machine is not enrolled")
		}
	})
	return o
}

func brokerUp(context.Context, errand) outcome { return outcome{} }

func (w *world) alerts() (codes []string) {
	for _, e := range w.checkIns {
		alert := e.alert
		if alert == nil {
			alert = &protocol.Alert{Code: "none"}
		}
		codes = append(codes, alert.Code)
	}
	return slices.Compact(codes)
}

// fakeSupplicant is a supplicant together with the switch port that it talks to.
// Like the real one, it takes its orders one at a time.
type fakeSupplicant struct {
	w      *world
	port   nic.Link
	report func(supplicant.Event)
	orders chan func()
	stop   chan struct{}
	done   chan struct{}

	// Under the world's lock.
	serial     string
	peer, hung bool
	keys       int
}

func (w *world) supplicant(port nic.Link, c supplicant.Credentials, report func(supplicant.Event)) (process, error) {
	s := &fakeSupplicant{w: w, port: port, report: report, serial: string(c.Chain), orders: make(chan func(), 1000), stop: make(chan struct{}), done: make(chan struct{})}
	w.do(func() {
		if w.processes[port.Index] != nil || slices.ContainsFunc(w.links, func(l nic.Link) bool { return l.Parent == port.Index }) {
			w.t.Error("a supplicant starts beside an old one, or its MACsec interface")
		}
		w.processes[port.Index] = s
		w.started++
	})
	s.say(supplicant.Event{Kind: supplicant.Ready})
	go func() {
		defer close(s.done)
		for {
			select {
			case <-s.stop:
				return
			case order := <-s.orders:
				order()
			}
		}
	}()
	return s, nil
}

func (s *fakeSupplicant) say(e supplicant.Event) { s.orders <- func() { s.report(e) } }

func (s *fakeSupplicant) sleep(d time.Duration) bool {
	select {
	case <-s.stop:
		return false
	case <-time.After(d):
		return true
	}
}

func (s *fakeSupplicant) Stop() {
	close(s.stop)
	<-s.done
	s.w.do(func() { delete(s.w.processes, s.port.Index) })
}

func (s *fakeSupplicant) Use(c supplicant.Credentials) error {
	s.w.do(func() { s.serial = string(c.Chain) })
	s.say(supplicant.Event{Kind: supplicant.Ready})
	return nil
}

func (s *fakeSupplicant) Poll() {
	s.orders <- func() {
		e, hung := supplicant.Event{Kind: supplicant.Report}, false
		s.w.do(func() { e.Peer, e.Keys, hung = s.peer, s.keys, s.hung })
		if !hung {
			s.report(e)
		}
	}
}

func (s *fakeSupplicant) Authenticate() error {
	s.orders <- s.exchange
	return nil
}

func (s *fakeSupplicant) exchange() {
	w := s.w
	var silent, noVerdict, first bool
	var serial, reason string
	w.do(func() {
		silent, noVerdict, first, serial, reason = w.silent[s.port.Index], w.noVerdict, s.keys == 0, s.serial, w.refuse[s.serial]
	})
	if silent {
		return
	}
	if s.report(supplicant.Event{Kind: supplicant.Started}); !s.sleep(eapTime) || noVerdict {
		return
	}
	if reason != "" {
		s.report(supplicant.Event{Kind: supplicant.Refused, Reason: reason})
		return
	}
	w.do(func() { w.accepted = append(w.accepted, serial) })
	if s.report(supplicant.Event{Kind: supplicant.Accepted}); !first || w.args.NoMACsec || !s.sleep(mkaTime) {
		return
	}
	w.do(func() {
		s.peer, s.keys = true, 1
		w.links = append(w.links, nic.Link{Index: 100 + w.started, Name: secureName, Kind: "macsec", Parent: s.port.Index, Up: true, Carrier: true, Encrypts: !w.plaintext})
	})
}
