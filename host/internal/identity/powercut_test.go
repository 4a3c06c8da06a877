//go:build !noenrol

package identity_test

import (
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	"fleetidentity/host/internal/identity"
	"fleetidentity/host/internal/tpm/tpmtest"
	"fleetidentity/internal/protocol"
)

// A fault strikes at one TPM command, or at one HTTP exchange.
type fault string

const (
	cutBefore   fault = "power cut before a TPM command"
	cutAfter    fault = "power cut after a TPM command"
	vanish      fault = "index lost under a write"
	dropRequest fault = "request dropped"
	dropAnswer  fault = "answer dropped"
	cutAnswer   fault = "power cut before an answer"
)

var (
	faults = []fault{cutBefore, cutAfter, vanish, dropRequest, dropAnswer, cutAnswer}
	errCut = errors.New("cut")
)

// strike runs f with a fault at its nth chance, from 0, and reports whether there was one.
func (r *rig) strike(kind fault, n int, f func()) (struck bool) {
	var off atomic.Bool // a request can be under way beside a TPM command
	due := func() bool {
		n--
		struck = struck || n == -1
		return n == -1
	}
	cut := func() {
		off.Store(true)
		r.cancel()
	}
	r.chip.Hook = func(c tpmtest.Command, run func() ([]byte, error)) ([]byte, error) {
		switch {
		case off.Load():
		case kind == cutBefore && due():
			cut()
		case kind == cutAfter && due():
			_, err := run()
			r.ok(err)
			cut()
		case kind == vanish && c.Writes() != 0 && due():
			r.chip.Undefine(c.Writes())
			cut()
		default:
			return run()
		}
		return nil, errCut
	}
	r.network = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if off.Load() || kind == dropRequest && due() {
			return nil, errCut
		}
		resp, err := next.RoundTrip(req)
		if err != nil || kind != dropAnswer && kind != cutAnswer || !due() {
			return resp, err
		}
		if resp.Body.Close(); kind == cutAnswer {
			cut()
		}
		return nil, errCut
	}
	f()
	r.chip.Hook, r.network = nil, nil
	return struck
}

// bootable checks that, with no broker, the TPM offers a pair whose key the broker
// has not given up. An approval kills the old key before the host can know, so
// after one the new key alone will do.
func (r *rig) bootable() {
	r.Helper()
	id, host := r.read(), r.record()
	for _, pair := range []*identity.Pair{id.Current, id.Candidate} {
		if pair != nil && pair.HostID == r.hostID && (pair.Key.ID() == host.Key || r.approvals > 0 && id.Changing()) {
			return
		}
	}
	r.Fatalf("no pair for the broker's key %s: current %+v, candidate %+v", host.Key, id.Current, id.Candidate)
}

func TestEveryCutPoint(t *testing.T) {
	act := func(acts ...string) func(*rig) {
		return func(r *rig) {
			for _, act := range acts {
				r.act(act)
			}
		}
	}
	byTimer := func(r *rig) (identity.Result, error) { return r.try(timer) }
	total := 0
	for _, c := range []struct {
		name      string
		nvBuffer  int
		prepare   func(*rig)
		run       func(*rig) (identity.Result, error)
		approvals int
		newKey    bool
	}{
		{"enrol", 512, func(r *rig) { r.chip.Clear(); r.hostID, r.approval.NewHost = "", true },
			func(r *rig) (identity.Result, error) { return r.try(firstBoot) }, 1, true},
		// 256 bytes are less than any chip has, and make every cut between two chunks tear the certificate.
		{"renew", 256, func(r *rig) { r.broker.Advance(19 * day) }, byTimer, 0, false},
		{"rotate", 768, act(protocol.ActRotate), byTimer, 0, true},
		{"rotate behind 802.1X", 1024, act(protocol.ActRotate), (*rig).boot, 0, true},
		{"re-enrol a revoked host", 1024, act(protocol.ActRevoke, protocol.ActReenrol), byTimer, 1, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t)
			r.chip.NVBuffer = c.nvBuffer
			before, counts, where := r.enrol(), map[fault]int{}, ""
			defer func() {
				if t.Failed() {
					t.Log("at", where)
				}
			}()
			for _, kind := range faults {
				for n := 0; ; n++ {
					where, r.approvals, r.chip.Log = fmt.Sprintf("%s, number %d", kind, n), 0, nil
					c.prepare(r)
					struck := r.strike(kind, n, func() { _, _ = c.run(r) })
					// After a command is the same moment as before the next. One of the two
					// keeps what was loaded, as when the program is killed and the power stays.
					if kind != cutAfter {
						r.chip.Reboot()
					}
					if c.name != "enrol" {
						r.bootable()
					}
					_, err := c.run(r)
					r.ok(err)
					after := r.healthy()
					equal(t, "approvals", r.approvals, c.approvals)
					equal(t, "the key changed", after.Key.ID() != before.Key.ID(), c.newKey)
					equal(t, "the certificate changed", after.Certificate.Equal(before.Certificate), false)
					equal(t, "objects left loaded", len(r.chip.Loaded()), 0)
					if before = after; !struck {
						break
					}
					counts[kind]++
					total++
				}
				if counts[kind] == 0 {
					t.Errorf("no chance for: %s", kind)
				}
			}
			t.Log(counts)
		})
	}
	fmt.Printf("%d cut points, each followed by a working identity\n", total)
}
