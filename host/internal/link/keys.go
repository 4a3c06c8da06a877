package link

import (
	"context"
	"slices"
	"time"

	"fleetidentity/host/internal/dhcp"
	"fleetidentity/host/internal/identity"
	"fleetidentity/host/internal/nic"
	"fleetidentity/host/internal/splash"
	"fleetidentity/host/internal/supplicant"
	"fleetidentity/internal/protocol"
)

// pair is a key and its certificate.
type pair struct {
	supplicant.Credentials
	name, hostID, keyID, serial string
	notBefore, notAfter         time.Time
}

func (p *pair) is(other *pair) bool {
	return p == other || p != nil && other != nil && p.keyID == other.keyID && p.serial == other.serial
}

func (p *pair) valid() bool {
	return p != nil && !time.Now().Before(p.notBefore) && time.Now().Before(p.notAfter)
}

// keys is what the TPM holds. There is a candidate while the key is being changed.
type keys struct{ current, candidate *pair }

func (k keys) any() *pair {
	if k.current != nil {
		return k.current
	}
	return k.candidate
}

// errand is one visit to the TPM and, given a way there, to the broker.
type errand struct {
	preauth network     // the way to the broker before 802.1X,
	lease   *dhcp.Lease // or after it,
	link    nic.Link    // over this interface
	alert   *protocol.Alert
	receipt string // the ID of a candidate key that 802.1X has accepted
	// screen lets an admin's re-enrol order be carried out, which takes as long as
	// the approval does. Nothing else here ever leads to an enrolment.
	screen func(splash.Screen)
}

type outcome struct {
	keys    *keys // nil if the TPM gave no pair; the keeper then goes on with what it has
	reenrol bool  // an admin's order waits
	err     error // a sentence for the screen
}

const (
	readEvery    = 10 * time.Minute // in case a wake-up was lost
	errandLimit  = 90 * time.Second // more than a port that spanning tree blocks
	recoveryLead = 10 * time.Second // that a check-in gets before a stale certificate is tried anyway
)

// custody is the keeper's knowledge of the identity, and its errands. The keys
// are kept in memory, so that getting the link back never waits for the TPM's
// lock: its holder may itself be waiting for the root disk.
type custody struct {
	keys   keys
	keyErr error
	read   bool // the TPM has been tried at least once
	readAt time.Time

	errand     *task
	network    network // the pre-auth network, while an errand uses it
	checkInAt  time.Time
	checkIns   int // that failed, or did not help, in a row
	checkInErr error
	leadUntil  time.Time
	reenrol    bool
	notice     *splash.Screen // of a re-enrolment under way

	complaint *protocol.Alert // why 802.1X has just failed
	told      *protocol.Alert // what the broker last heard from us

	shelved      *protocol.Alert // why the candidate is set aside
	candidateAt  time.Time
	candidateTry int
}

// choice returns the pair to present, or nil while there is none worth trying.
func (k *keeper) choice() *pair {
	pair := k.keys.any()
	if c := k.keys.candidate; c != nil && due(k.candidateAt) && (c.valid() || !pair.valid()) {
		pair = k.keys.candidate
	}
	// A refusal can make a switch ignore the port for a minute, so a certificate
	// that looks stale waits a little for the check-in that should mend it.
	if !pair.valid() && k.admitted() == nil && (k.leadUntil.IsZero() || !due(k.leadUntil)) {
		return nil
	}
	return pair
}

func (k *keeper) isCandidate(p *pair) bool { return p != nil && p.is(k.keys.candidate) }

// shelveCandidate goes back to the old key. Each new try may pause the link, so they are rare.
func (k *keeper) shelveCandidate(why string) {
	k.candidateTry++
	k.candidateAt = after(backoff(k.candidateTry, time.Hour, 8*time.Hour))
	k.shelved = &newFault(identity.AlertRefused, "The host stays on its old key, because the new one "+why, "").Alert
	k.log.Warn(k.shelved.Message)
}

// tendKeys starts the most pressing errand, if none is under way.
func (k *keeper) tendKeys() {
	if k.errand != nil {
		return
	}
	if due(k.readAt) {
		k.readAt = after(readEvery)
		k.send(errand{})
		return
	}
	if k.lease != nil {
		k.checkInSecurely()
	} else if k.admitted() == nil && k.client == nil && k.probe == nil {
		k.checkInPreauth()
	}
}

// checkInSecurely sends a receipt, or brings the broker's idea of our alert up to
// date. With neither to do, which is every healthy boot, the broker is left alone.
func (k *keeper) checkInSecurely() {
	k.complaint, k.checkInErr, k.reenrol, k.leadUntil = nil, nil, false, time.Time{}
	e := errand{lease: k.lease, link: k.on, alert: k.shelved}
	if p := k.admitted(); p != nil && k.isCandidate(p.session.accepted) {
		e.receipt, e.alert = p.session.accepted.keyID, nil
	}
	if (e.receipt != "" || e.alert != k.told) && due(k.checkInAt) {
		k.send(e)
	}
}

// checkInPreauth asks the broker for help, and tells it why we need it.
func (k *keeper) checkInPreauth() {
	pair := k.keys.any()
	stale := pair == nil || !pair.valid() && !k.args.NoDot1X
	cable := slices.ContainsFunc(k.ports, func(p *port) bool { return p.Carrier })
	if !cable || !stale && k.complaint == nil && !k.reenrol {
		return
	}
	if stale && k.leadUntil.IsZero() {
		k.leadUntil, k.checkInAt = after(recoveryLead), time.Time{}
	}
	if due(k.checkInAt) {
		k.network = k.sys.preauth(k.only())
		e := errand{preauth: k.network, alert: k.complaint}
		if k.complaint = nil; e.alert == nil {
			e.alert = k.told
		}
		k.send(e)
	}
}

func (k *keeper) send(e errand) {
	reenrol := k.reenrol && e.preauth != nil
	k.errand = k.spawn(func(ctx context.Context, post func(func())) {
		if reenrol {
			e.screen = func(s splash.Screen) { post(func() { k.notice = &s }) }
		} else {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, errandLimit)
			defer cancel()
		}
		o := k.sys.run(ctx, e)
		// Even a cancelled errand may have changed the TPM.
		go k.post(func() { k.settle(e, o) })
	})
}

// leavePreauth takes the plaintext address away, and cancels the errand that used
// it without waiting for that to end.
func (k *keeper) leavePreauth() {
	if k.network != nil {
		k.errand.cancel()
		k.closeNetwork(k.network)
		k.network, k.notice = nil, nil
	}
}

// settle takes in the outcome of an errand.
func (k *keeper) settle(e errand, o outcome) {
	cancelled := e.preauth != nil && k.network == nil
	k.leavePreauth()
	k.errand.cancel()
	k.errand, k.read = nil, true
	if o.err != nil && !cancelled {
		k.log.Warn("identity errand failed", "error", o.err)
	}
	before := k.keys
	if o.keys != nil {
		k.keys = *o.keys
	}
	if !k.keys.candidate.is(before.candidate) {
		k.shelved, k.candidateAt, k.candidateTry, k.checkInAt = nil, time.Time{}, 0, time.Time{}
	}
	if o.keys == nil {
		k.readAt = after(5 * time.Second)
	}
	if e.preauth == nil && e.lease == nil {
		k.keyErr = o.err
		return
	}
	if cancelled && o.err != nil {
		return
	}
	k.checkInErr, k.reenrol = o.err, o.reenrol && e.preauth != nil && e.screen == nil
	if o.err == nil || protocol.CodeOf(o.err) == protocol.CodeRevoked {
		k.told = e.alert
	}
	mended := !k.keys.current.is(before.current) || !k.keys.candidate.is(before.candidate)
	if mended || k.reenrol || o.err == nil && e.lease != nil && e.receipt == "" {
		k.checkIns, k.checkInAt = 0, time.Time{}
	} else {
		k.checkIns++
		k.checkInAt = after(backoff(k.checkIns, 2*time.Second, longestHold))
	}
	if mended && e.preauth != nil {
		for _, p := range k.ports {
			p.hold, p.failures, p.fault = time.Time{}, 0, nil
		}
	}
}
