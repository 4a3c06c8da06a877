package identity

import (
	"cmp"
	"crypto/x509"
	"time"

	"fleetidentity/internal/protocol"
)

// facts is all that a host knows at one moment. Keys go by their IDs, and "" is no key.
type facts struct {
	// What the TPM holds.
	home, next   string
	main, backup *certificate
	noParent     bool
	foreign      error

	// What the caller wants: see Goal.
	offline, ifNeeded, mayEnrol, mayReenrol, linkInUse bool
	accepted                                           string
	now                                                time.Time

	// What this run has learnt. None of it is stored, so a power cut loses only time.
	heard   map[string]*reply // the broker's latest signed answer to each key
	spent   string            // a next key that the broker will never sign
	blocked map[action]error  // steps that failed until a person acts
	alert   string            // the code of the alert that holds
}

// certificate is one that parses. Equal certificates are the same pointer.
type certificate struct {
	key, hostID         string
	notBefore, notAfter time.Time
	chain               []*x509.Certificate
	fault               error // why it cannot be used, whatever the date
}

// reply is a refusal, or else what the broker has for a key.
type reply struct {
	refusal         error
	cert, nextCert  *certificate
	rotate, reenrol *protocol.Order
	alert           string // the code that the broker was told
}

type action string

const (
	done action = "done"
	stop action = "stop"

	makeParent  action = "make the parent"
	makeHome    action = "make the key"
	makeNext    action = "make the next key"
	removeHome  action = "remove the old key"
	copyNext    action = "copy the next key home"
	removeNext  action = "remove the next key"
	writeMain   action = "write the main copy"
	writeBackup action = "write the backup copy"

	checkIn action = "check in"
	offer   action = "offer the next key"
	enrol   action = "enrol"
	reenrol action = "re-enrol"
)

// step is the one thing to do next.
type step struct {
	action action
	key    string       // signs a message to the broker
	cert   *certificate // to write
	err    error        // why to stop
}

// decide is the lifecycle. Every step that it returns changes the facts, and
// every state between two TPM commands is one that it can start from.
//
// A key is made only in an empty TPM or on an admin's order. A key is removed
// only when the broker has signed that it is dead, or another key has taken over.
func decide(f facts) step {
	key, next := f.keys()
	switch {
	case key == "" && f.foreign != nil:
		return step{action: stop, err: f.foreign}
	case key == "" && f.orphaned():
		return step{action: stop, err: ErrKeyLost}
	case key == "" && !f.mayEnrol:
		return step{action: stop, err: ErrNotEnrolled}
	case f.noParent && f.can(makeParent):
		return step{action: makeParent}
	case key == "" && (f.noParent || !f.can(makeHome)):
		return step{action: stop, err: cmp.Or(f.blocked[makeParent], f.blocked[makeHome])}
	case key == "":
		return step{action: makeHome}
	}
	if s := f.settle(key, next); s.action != done {
		return s
	}
	have := f.stored(key)
	if f.offline || f.ifNeeded && f.next == "" && have != nil && have.validAt(f.now) {
		return f.finish(key, next)
	}

	// A check-in by the next key is its receipt, and kills the old key. It waits
	// until the certificate is stored and, where there is a link, proved on it.
	// It goes first, because the old key's check-in would end an expired rotation.
	r := f.heard[key]
	proved := f.stored(next) != nil && (!f.linkInUse || f.accepted == next)
	if next != "" && f.heard[next] == nil && (proved || r != nil && protocol.CodeOf(r.refusal) == protocol.CodeKeyRetired) {
		return step{action: checkIn, key: next}
	}
	switch {
	case r == nil:
		return step{action: checkIn, key: key}
	case protocol.CodeOf(r.refusal) == protocol.CodeUnknownHost && f.main == nil && f.backup == nil && f.next == "":
		if !f.mayEnrol {
			return step{action: stop, err: ErrNotEnrolled}
		}
		return step{action: enrol, key: key}
	case protocol.CodeOf(r.refusal) == protocol.CodeUnknownHost && f.orphaned():
		return step{action: stop, err: ErrKeyLost}
	case protocol.CodeOf(r.refusal) == protocol.CodeKeyRetired && next != "" && protocol.CodeOf(f.heard[next].refusal) != protocol.CodeUnknownHost:
		return step{action: stop, err: f.heard[next].refusal} // only the key that took over is told why
	case r.refusal != nil:
		return step{action: stop, err: r.refusal}
	}
	if s := f.obey(r, key, next); s.action != done {
		return s
	}
	if r.alert != f.alert {
		return step{action: checkIn, key: key}
	}
	return f.finish(key, next)
}

// keys returns the host's key, and the one that waits to replace it, if any. No
// flag records a take-over: the main copy and the home handle change only after
// the receipt, so either of them shows that it happened.
func (f facts) keys() (key, next string) {
	answered := f.heard[f.next] != nil && f.heard[f.next].refusal == nil
	if f.next != "" && (f.home == "" || f.home == f.next || f.main.goodFor(f.next) || answered) {
		return f.next, ""
	}
	return f.home, f.next
}

// settle brings the TPM in line with what is known. A new key moves in this order:
// backup copy, old key out, new key home, main copy, next slot emptied.
func (f facts) settle(key, next string) step {
	want, second := f.stored(key), f.stored(next)
	if r := f.heard[key]; r != nil {
		want = cmp.Or(r.cert, want)
		if r.nextCert.goodFor(next) {
			second = r.nextCert
		}
	}
	second = cmp.Or(second, want)
	mainGood, backupGood := f.main.goodFor(key), f.backup.goodFor(key) || f.backup.goodFor(next)

	// A write can destroy its index, so it needs the other copy to be good. The only
	// good copy is put at risk just before it runs out, and no sooner.
	switch {
	case want != nil && f.main != want && f.backup != want && (mainGood || !backupGood) && f.can(writeBackup):
		return step{action: writeBackup, cert: want}
	case key != f.home && f.home != "" && f.can(removeHome) && !f.noParent:
		return step{action: removeHome}
	case f.home == "" && f.can(copyNext) && !f.noParent:
		return step{action: copyNext}
	case want != nil && f.main != want && (f.backup == want || !mainGood || f.main.endingAt(f.now)) && f.can(writeMain):
		return step{action: writeMain, cert: want}
	case f.home == f.next && f.can(removeNext) && !f.noParent:
		return step{action: removeNext}
	case want != nil && f.main == want && f.backup != second && f.can(writeBackup):
		return step{action: writeBackup, cert: second}
	case f.backup.goodFor(key) && f.backup != want && f.backup.endingAt(f.now) && f.can(writeBackup):
		return step{action: writeBackup, cert: want}
	}
	return step{action: done}
}

// obey carries out the admin's order in r, which answered the host's living key.
func (f facts) obey(r *reply, key, next string) step {
	ordered := r.rotate != nil || r.reenrol != nil
	// A re-enrol order replaces a rotation, and kills the key that it had signed.
	dead := !ordered || f.spent == next || r.reenrol != nil && f.stored(next) != nil
	switch {
	case f.noParent:
	case next != "" && dead:
		if f.can(removeNext) {
			return step{action: removeNext}
		}
	case !ordered, r.reenrol != nil && !f.mayReenrol:
	case f.next == "":
		if f.can(makeNext) {
			return step{action: makeNext}
		}
	case next == "": // an earlier move could not be finished, and its slot is taken
	case r.reenrol != nil:
		if f.can(reenrol) {
			return step{action: reenrol, key: next}
		}
	case !r.nextCert.goodFor(next) && f.can(offer):
		return step{action: offer, key: key}
	}
	return step{action: done}
}

func (f facts) finish(key, next string) step {
	if f.stored(key) != nil || f.stored(next) != nil {
		return step{action: done}
	}
	if r := f.heard[key]; r != nil && r.reenrol != nil {
		return step{action: done} // a revoked host is given no certificate, only the order
	}
	return step{action: stop, err: cmp.Or(f.blocked[writeBackup], ErrNoCertificate)}
}

// stored returns the newest good copy for key. The backup is written first, so it wins a tie.
func (f facts) stored(key string) *certificate {
	switch {
	case f.backup.goodFor(key) && (!f.main.goodFor(key) || !f.main.notBefore.After(f.backup.notBefore)):
		return f.backup
	case f.main.goodFor(key):
		return f.main
	}
	return nil
}

// orphaned reports whether there are certificates, and a key for none of them.
func (f facts) orphaned() bool {
	keyed := func(c *certificate) bool { return c != nil && (c.key == f.home || c.key == f.next) }
	return (f.main != nil || f.backup != nil) && !keyed(f.main) && !keyed(f.backup)
}

func (f facts) can(a action) bool { return f.blocked[a] == nil }

func (c *certificate) goodFor(key string) bool { return c != nil && c.fault == nil && c.key == key }

func (c *certificate) validAt(now time.Time) bool {
	return !now.Before(c.notBefore) && !now.After(c.notAfter)
}

// endingAt reports whether now is in the last tenth of the certificate's life, or after it.
func (c *certificate) endingAt(now time.Time) bool {
	return c.notAfter.Sub(now) < c.notAfter.Sub(c.notBefore)/10
}
