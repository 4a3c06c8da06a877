package scenario

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"fleetidentity/broker/brokertest"
	"fleetidentity/broker/internal/journal"
	"fleetidentity/internal/protocol"
	"fleetidentity/simtest/must"
)

// volatile is a disk whose power fails at a chosen sync. Only synced writes, and
// half of those in flight, reach the file.
type volatile struct {
	*os.File
	cache     []byte
	syncsLeft *atomic.Int64
	err       error
}

func (v *volatile) Write(p []byte) (int, error) {
	v.cache = append(v.cache, p...)
	return len(p), nil
}

func (v *volatile) Sync() error {
	data, err := v.cache, error(nil)
	if v.cache = nil; v.syncsLeft.Add(-1) < 0 {
		data, err = data[:len(data)/2], v.err
	}
	must.Get(v.File.Write(data))
	return err
}

func failingDisk(err error) (journal.Options, *atomic.Int64) {
	left := new(atomic.Int64)
	left.Store(1 << 30)
	return journal.Options{SegmentSize: 8 << 10, Wrap: func(f *os.File) journal.File { return &volatile{File: f, syncsLeft: left, err: err} }}, left
}

// ledger is what the broker has acknowledged.
type ledger struct {
	sync.Mutex
	serials map[string]string // to host ID
	revoked map[string]bool
}

func newLedger() *ledger { return &ledger{serials: map[string]string{}, revoked: map[string]bool{}} }

// load enrols, renews and revokes from several goroutines until each meets a failure.
func (l *ledger) load(c *brokertest.Client, progress func()) {
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for {
				h := c.NewHost()
				for step, do := range []func() error{
					func() error { return h.Enrol(protocol.Approval{}) },
					func() error { return errOf(h.CheckIn(forced)) },
					func() error { return c.Admin(protocol.AdminAct, nil, nil, h.ID, protocol.ActRevoke) },
				} {
					if do() != nil {
						return
					}
					l.Lock()
					l.serials[serial(h)], l.revoked[h.ID] = h.ID, step == 2
					l.Unlock()
					progress()
				}
			}
		})
	}
	wg.Wait()
}

func (l *ledger) check(t *testing.T, c *brokertest.Client) {
	t.Helper()
	var hosts []protocol.Host
	ok(t, c.Admin(protocol.AdminHosts, nil, &hosts))
	owners, states := map[string]string{}, map[string]string{}
	for _, h := range hosts {
		states[h.ID] = h.State
		for _, cert := range append(h.Earlier, h.Cert) {
			owners[cert.Serial] = h.ID
		}
	}
	for serial, id := range l.serials {
		if owners[serial] != id || (l.revoked[id] && states[id] != protocol.StateRevoked) {
			t.Fatalf("serial %s of host %s (%s) was acknowledged and is lost", serial, id, states[id])
		}
	}
	_, events := feed(c, 0)
	approved := map[string]bool{}
	for i, e := range events {
		equal(t, "record", e.Seq, uint64(i+1))
		if e.Type == protocol.EventApproved {
			equal(t, "approved before", approved[e.Host.Key], false)
			approved[e.Host.Key] = true
		}
	}
	if len(l.serials) == 0 {
		t.Fatal("nothing was acknowledged")
	}
	t.Logf("%d acknowledged certificates, %d records", len(l.serials), len(events))
}

func TestPowerCutsLoseNothingAcknowledged(t *testing.T) {
	t.Parallel()
	disk, syncsLeft := failingDisk(syscall.EIO)
	b, l := brokertest.Start(t, options{Journal: disk, SnapshotEvery: 20}), newLedger()
	for cut := range 30 {
		syncsLeft.Store(int64(cut))
		l.load(b.Client, func() {})
		b.Stop()
		syncsLeft.Store(1 << 30)
		b.Restart()
		b.Jump(0) // writes a snapshot when one is due
	}
	l.check(t, b.Client)
}

func TestAFullDisk(t *testing.T) {
	t.Parallel()
	disk, syncsLeft := failingDisk(syscall.ENOSPC)
	b := brokertest.Start(t, options{Journal: disk})
	b.Enrol("before")
	h := b.NewHost()
	syncsLeft.Store(0)
	err := h.Enrol(named("after"))
	refused(t, err, protocol.CodeStorage)
	equal(t, "names the cause", strings.Contains(err.Error(), "no space left on device"), true)
	syncsLeft.Store(1 << 30)
	refused(t, errOf(h.Status(0)), protocol.CodeStorage) // the certificate in memory never leaves
	equal(t, "health names the cause", strings.Contains(fmt.Sprint(b.Admin(protocol.AdminHealth, nil, nil)), "no space left"), true)
	b.Restart()
	ok(t, h.Enrol(named("after")))
}

func TestASnapshotEqualsAReplay(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{SnapshotEvery: 1, Journal: journal.Options{SegmentSize: 2 << 10}})
	old, next, _ := issued(b)
	must.Get(next.CheckIn(plain))
	gone, denied := b.Enrol("gone"), b.NewHost()
	must.Get(act(b, "gone", protocol.ActRevoke))
	ok(t, b.Admin(protocol.AdminDeny, nil, nil, must.Get(denied.Request()).EnrolID))
	must.Get(invite(b, invitation(strings.Repeat("ab", 32), "kept")))
	b.Jump(0)
	view := func() []any {
		return []any{
			get[[]protocol.Host](b, protocol.AdminHosts), get[[]protocol.Invitation](b, protocol.AdminInvitations), get[[]protocol.Admin](b, protocol.AdminAdmins),
			onCRL(b, gone.Cert), onCRL(b, old.Cert), errOf(old.Status(0)).Error(), must.Get(next.Status(0)), must.Get(denied.Status(0)), b.NewHost().Enrol(named("kept")).Error(),
		}
	}
	want, path := view(), filepath.Join(b.Dir, "journal", "snapshot")
	snapshot := must.Get(os.ReadFile(path))
	for name, content := range map[string][]byte{"whole": snapshot, "empty": nil, "damaged": bytes.ReplaceAll(snapshot, []byte("gone"), []byte("g0ne"))} {
		b.Stop()
		ok(t, os.WriteFile(path, content, 0o600))
		b.Restart()
		if diff := cmp.Diff(want, view()); diff != "" {
			t.Errorf("with a snapshot that is %s:\n%s", name, diff)
		}
	}
}
