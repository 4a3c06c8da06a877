//go:build !noenrol

package identity_test

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"fleetidentity/host/internal/identity"
	"fleetidentity/host/internal/tpm"
	"fleetidentity/host/internal/tpm/tpmtest"
	"fleetidentity/internal/protocol"
)

func TestEnrolledHostIsLeftAlone(t *testing.T) {
	r := enrolled(t)
	r.broker.Stop()
	r.chip.Log, r.requests = nil, 0
	equal(t, "changed", r.sync(firstBoot).Changed, false)
	equal(t, "TPM commands", len(r.chip.Log), 6)
	equal(t, "requests", r.requests, 0)
}

func TestEntryIsProvedBeforeTheWordsAreShown(t *testing.T) {
	r := newRig(t)
	ek, err := r.tpm().EK()
	r.ok(err)
	r.admin = func(words string) {
		p := r.pending()[0]
		equal(t, "proof", p.Attestation.Proof, protocol.ProofUnknown)
		equal(t, "proved EK", p.Attestation.EKHash, ek.Hash)
		equal(t, "reported EK", p.Context.EKHash, ek.Hash)
		r.approve(words)
	}
	r.enrol()
}

func TestNoEKNeverBlocks(t *testing.T) {
	garbage := bytes.Repeat([]byte{0x11}, 900)
	for name, c := range map[string]struct {
		prepare func(*tpmtest.Chip)
		proof   protocol.Proof
	}{
		"endorsement password":       {(*tpmtest.Chip).SetEndorsementPassword, protocol.ProofNone},
		"malformed RSA certificate":  {func(c *tpmtest.Chip) { c.Define(0x01C00002, garbage, "") }, protocol.ProofUnknown},
		"unreadable ECC certificate": {func(c *tpmtest.Chip) { c.Define(0x01C0000A, garbage, "secret") }, protocol.ProofUnknown},
		"lockout":                    {(*tpmtest.Chip).LockOut, protocol.ProofUnknown},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			c.prepare(r.chip)
			r.enrol()
			r.act(protocol.ActRotate)
			r.sync(timer)
			r.healthy()
			equal(t, "proof", r.record().Attestation.Proof, c.proof)
		})
	}
}

func TestNobodyIsAskedToApproveInVain(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(*tpmtest.Chip)
		want    error
	}{
		"owner password":       {func(c *tpmtest.Chip) { c.SetOwnerPassword("secret") }, tpm.ErrOwnerAuth},
		"no room at all":       {func(c *tpmtest.Chip) { c.Fill() }, tpm.ErrFull},
		"room for only keys":   {func(c *tpmtest.Chip) { c.Undefine(c.Fill()[0]) }, tpm.ErrFull},
		"foreign key":          {func(c *tpmtest.Chip) { c.Plant(tpmtest.Home, false) }, tpm.ErrForeign},
		"foreign look-alike":   {func(c *tpmtest.Chip) { c.Plant(tpmtest.Home, true) }, tpm.ErrForeign},
		"foreign parent":       {func(c *tpmtest.Chip) { c.Plant(tpmtest.Parent, false) }, tpm.ErrForeign},
		"foreign next key":     {func(c *tpmtest.Chip) { c.Plant(tpmtest.Next, true) }, tpm.ErrForeign},
		"foreign index":        {func(c *tpmtest.Chip) { c.Define(tpmtest.Backup, []byte("theirs"), "secret") }, tpm.ErrForeign},
		"storage switched off": {(*tpmtest.Chip).DisableStorage, tpm.ErrDisabled},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			c.prepare(r.chip)
			before := r.chip.Persistent()
			r.fails(firstBoot, c.want)
			equal(t, "entries in the queue", len(r.pending()), 0)
			equal(t, "wrong passwords", r.chip.Failures(), 0)
			if after := r.chip.Persistent(); !errors.Is(c.want, tpm.ErrFull) && !slices.Equal(before, after) {
				t.Errorf("persistent objects: %x, were %x", after, before)
			}
		})
	}
}

func TestWordsStayThroughAnOutageAndAnExpiry(t *testing.T) {
	r := newRig(t)
	polls := 0
	r.admin = func(string) {}
	r.network = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if req.Method == http.MethodGet {
			switch polls++; polls {
			case 1:
				r.broker.Stop()
				r.chip.Reboot()
			case 2:
				r.broker.Advance(time.Hour)
			case 3:
				equal(t, "proof after a restart", r.pending()[0].Attestation.Proof, protocol.ProofUnknown)
				r.approve(r.notices[0].Words)
			}
		}
		return next.RoundTrip(req)
	}
	var pauses []time.Duration
	r.onSleep = func(d time.Duration) {
		if pauses = append(pauses, d); len(pauses) == 12 {
			r.broker.Restart()
		}
	}
	r.enrol()
	for _, n := range r.notices {
		equal(t, "words", n.Words, r.notices[0].Words)
	}
	equal(t, "the outage was shown", r.notices[1].Problem, true)
	if pauses[0] > time.Second || pauses[11] < 5*time.Second || slices.Max(pauses) > 15*time.Second {
		t.Errorf("pauses: %v", pauses)
	}
}

func TestDeniedHostSaysSoAndBacksOff(t *testing.T) {
	r := newRig(t)
	r.admin = func(string) {
		r.ok(r.broker.Admin(protocol.AdminDeny, protocol.Act{}, nil, r.pending()[0].ID))
		r.admin = r.approve
	}
	var waited time.Duration
	r.onSleep = func(d time.Duration) { waited += d; r.broker.Advance(d) }
	r.enrol()
	if n := r.notices[1]; !strings.Contains(n.Text, "denied") || n.Words != "" || waited < 9*time.Minute || r.requests > 12 {
		t.Errorf("showed %+v, waited %v, made %d requests", n, waited, r.requests)
	}
}

func TestSwitchPortFollowsTheWords(t *testing.T) {
	r := newRig(t)
	var changes chan protocol.Context
	known := protocol.Context{MAC: "52:54:00:00:00:01"}
	goal := firstBoot
	goal.Describe = func(context.Context) <-chan protocol.Context {
		if changes = make(chan protocol.Context, 1); known.Port != "" {
			r.network = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
				if req.Method == http.MethodGet {
					r.approve(r.notices[0].Words)
				}
				return next.RoundTrip(req)
			}
		}
		changes <- known
		return changes
	}
	r.admin = func(string) {
		equal(t, "port at first", r.pending()[0].Context.Port, "")
		known.Port = "Gi0/13"
		changes <- known
	}
	r.sync(goal)
	equal(t, "port", r.record().Context.Port, "Gi0/13")
}

func TestWipedTPMWasAHost(t *testing.T) { wipeAndReplace(enrolled(t)) }

func wipeAndReplace(r *rig) {
	old := r.healthy()
	r.chip.Clear()
	r.fails(timer, identity.ErrNotEnrolled)
	r.admin = func(words string) {
		if was := r.pending()[0].Was; was == nil || was.ID != old.HostID {
			r.Fatalf("was %+v", was)
		}
		r.approval.Replace = old.HostID
		r.approve(words)
	}
	r.sync(firstBoot)
	equal(r, "same key", r.healthy().Key.ID() == old.Key.ID(), false)
}
