package identity

import (
	"errors"
	"testing"
	"time"

	"fleetidentity/internal/protocol"
)

func TestDecide(t *testing.T) {
	day := func(n int) time.Time { return time.Date(2030, 1, n, 0, 0, 0, 0, time.UTC) }
	cert := func(key string, from int) *certificate {
		return &certificate{key: key, notBefore: day(from), notAfter: day(from + 30)}
	}
	refusal := func(code protocol.Code) *reply { return &reply{refusal: protocol.Errorf(code, "no")} }
	type heard = map[string]*reply
	var (
		// a is the host's key, and b the next.
		a1, a2, b1 = cert("a", 1), cert("a", 16), cert("b", 10)
		torn       = &certificate{key: "a", notBefore: day(20), fault: errors.New("bad signature")}
		order      = &protocol.Order{ID: "order"}
		errForeign = errors.New("foreign")
		errOwner   = errors.New("owner password")
		revoked    = refusal(protocol.CodeRevoked)
		unknown    = refusal(protocol.CodeUnknownHost)
		retired    = refusal(protocol.CodeKeyRetired)
		rotating   = &reply{cert: a1, rotate: order, nextCert: b1}
	)
	blocked := func(a action) map[action]error { return map[action]error{a: errOwner} }
	write := func(a action, c *certificate) step { return step{action: a, cert: c} }
	send := func(a action, key string) step { return step{action: a, key: key} }
	do := func(a action) step { return step{action: a} }
	fail := func(err error) step { return step{action: stop, err: err} }

	for _, c := range []struct {
		name  string
		facts facts
		want  step
	}{
		{"empty", facts{noParent: true, mayEnrol: true}, do(makeParent)},
		{"only the parent", facts{mayEnrol: true}, do(makeHome)},
		{"empty, and only renewing", facts{noParent: true}, fail(ErrNotEnrolled)},
		{"empty, with an owner password", facts{noParent: true, mayEnrol: true, blocked: blocked(makeParent)}, fail(errOwner)},
		{"a foreign object is not empty", facts{foreign: errForeign, mayEnrol: true}, fail(errForeign)},
		{"a certificate with no key", facts{main: a1, mayEnrol: true}, fail(ErrKeyLost)},
		{"a key with no certificate asks first", facts{home: "a", mayEnrol: true}, send(checkIn, "a")},
		{"an unknown key enrols", facts{home: "a", mayEnrol: true, heard: heard{"a": unknown}}, send(enrol, "a")},
		{"a forgotten host does not", facts{home: "a", main: a1, backup: a1, mayEnrol: true, heard: heard{"a": unknown}}, fail(unknown.refusal)},
		{"nor one of another fleet", facts{home: "a", main: torn, mayEnrol: true, heard: heard{"a": unknown}}, fail(unknown.refusal)},
		{"nor one with another key's certificate", facts{home: "a", main: b1, mayEnrol: true, heard: heard{"a": unknown}}, fail(ErrKeyLost)},
		{"nor a revoked one", facts{home: "a", mayEnrol: true, heard: heard{"a": revoked}}, fail(revoked.refusal)},

		{"healthy at boot", facts{home: "a", main: a1, backup: a1, ifNeeded: true, now: day(29)}, do(done)},
		{"expired at boot", facts{home: "a", main: a1, backup: a1, ifNeeded: true, now: day(40)}, send(checkIn, "a")},
		{"1970 at boot", facts{home: "a", main: a1, backup: a1, ifNeeded: true, now: time.Unix(0, 0)}, send(checkIn, "a")},
		{"the timer always asks", facts{home: "a", main: a1, backup: a1}, send(checkIn, "a")},
		{"nothing is due", facts{home: "a", main: a1, backup: a1, heard: heard{"a": {cert: a1}}}, do(done)},
		{"a new alert is sent", facts{home: "a", main: a1, backup: a1, alert: "x", heard: heard{"a": {cert: a1}}}, send(checkIn, "a")},

		{"renewed: backup first", facts{home: "a", main: a1, backup: a1, heard: heard{"a": {cert: a2}}}, write(writeBackup, a2)},
		{"renewed: then main", facts{home: "a", main: a1, backup: a2}, write(writeMain, a2)},
		{"a stale backup", facts{home: "a", main: a2, backup: a1}, write(writeBackup, a2)},
		{"a torn backup", facts{home: "a", main: a1, backup: torn}, write(writeBackup, a1)},
		{"a lost main copy", facts{home: "a", backup: a1, offline: true}, write(writeMain, a1)},
		{"a lost parent", facts{home: "a", main: a1, backup: a1, noParent: true}, do(makeParent)},
		{"the only copy is kept", facts{home: "a", main: a1, now: day(17), blocked: blocked(writeBackup), heard: heard{"a": {cert: a2}}}, do(done)},
		{"until it runs out", facts{home: "a", main: a1, now: day(29), blocked: blocked(writeBackup), heard: heard{"a": {cert: a2}}}, write(writeMain, a2)},
		{"the only backup is kept", facts{home: "a", backup: a1, now: day(17), blocked: blocked(writeMain), heard: heard{"a": {cert: a2}}}, do(done)},
		{"until it runs out too", facts{home: "a", backup: a1, now: day(29), blocked: blocked(writeMain), heard: heard{"a": {cert: a2}}}, write(writeBackup, a2)},

		{"rotate: make the key", facts{home: "a", main: a1, backup: a1, heard: heard{"a": {cert: a1, rotate: order}}}, do(makeNext)},
		{"rotate: offer it", facts{home: "a", next: "b", main: a1, backup: a1, heard: heard{"a": {cert: a1, rotate: order}}}, send(offer, "a")},
		{"rotate: store its certificate", facts{home: "a", next: "b", main: a1, backup: a1, heard: heard{"a": rotating}}, write(writeBackup, b1)},
		{"rotate: the receipt goes first", facts{home: "a", next: "b", main: a1, backup: b1}, send(checkIn, "b")},
		{"rotate: but waits for the link", facts{home: "a", next: "b", main: a1, backup: b1, linkInUse: true, heard: heard{"a": rotating}}, do(done)},
		{"rotate: the link accepted it", facts{home: "a", next: "b", main: a1, backup: b1, linkInUse: true, accepted: "b"}, send(checkIn, "b")},
		{"rotate: the link accepted another", facts{home: "a", next: "b", main: a1, backup: b1, linkInUse: true, accepted: "a"}, send(checkIn, "a")},
		{"rotate: the receipt's answer was lost", facts{home: "a", next: "b", main: a1, backup: b1, linkInUse: true, heard: heard{"a": retired}}, send(checkIn, "b")},
		{"rotate: no move without the broker", facts{home: "a", next: "b", main: a1, backup: b1, offline: true}, do(done)},
		{"rotate: not even with the old copy lost", facts{home: "a", next: "b", backup: b1, offline: true}, do(done)},
		{"move: old key out", facts{home: "a", next: "b", main: a1, backup: b1, heard: heard{"b": {cert: b1}}}, do(removeHome)},
		{"move: new key home", facts{next: "b", main: a1, backup: b1, mayEnrol: true, offline: true}, do(copyNext)},
		{"move: main copy", facts{home: "b", next: "b", main: a1, backup: b1}, write(writeMain, b1)},
		{"move: next slot emptied", facts{home: "b", next: "b", main: b1, backup: b1}, do(removeNext)},
		{"move: blocked, so the main copy records it", facts{home: "a", next: "b", main: a1, backup: b1, blocked: blocked(removeHome), heard: heard{"b": {cert: b1}}}, write(writeMain, b1)},
		{"move: and the new key is the host's", facts{home: "a", next: "b", main: b1, backup: b1, blocked: blocked(removeHome)}, send(checkIn, "b")},
		{"the order is gone", facts{home: "a", next: "b", main: a1, backup: b1, linkInUse: true, heard: heard{"a": {cert: a1}}}, do(removeNext)},
		{"a spent key is replaced", facts{home: "a", next: "b", main: a1, backup: a1, spent: "b", heard: heard{"a": {cert: a1, rotate: order}}}, do(removeNext)},
		{"but not while the old key is refused", facts{home: "a", next: "b", main: a1, backup: a1, spent: "b", heard: heard{"a": revoked}}, fail(revoked.refusal)},

		{"re-enrol: make the key", facts{home: "a", main: a1, backup: a1, mayReenrol: true, heard: heard{"a": {reenrol: order}}}, do(makeNext)},
		{"re-enrol: not without a screen", facts{home: "a", main: a1, backup: a1, heard: heard{"a": {reenrol: order}}}, do(done)},
		{"re-enrol: show the words", facts{home: "a", next: "b", main: a1, backup: a1, mayReenrol: true, heard: heard{"a": {reenrol: order}}}, send(reenrol, "b")},
		{"re-enrol: drop a rotation's key", facts{home: "a", next: "b", main: a1, backup: b1, linkInUse: true, mayReenrol: true, heard: heard{"a": {reenrol: order}}}, do(removeNext)},
		{"re-enrol: approved", facts{home: "a", next: "b", main: a1, backup: a1, heard: heard{"a": retired}}, send(checkIn, "b")},
		{"re-enrol: certificate before the move", facts{home: "a", next: "b", main: a1, backup: a1, heard: heard{"a": retired, "b": {cert: b1}}}, write(writeBackup, b1)},
		{"re-enrol: approved, then revoked", facts{home: "a", next: "b", main: a1, backup: a1, heard: heard{"a": retired, "b": revoked}}, fail(revoked.refusal)},
		{"replaced by another machine", facts{home: "a", main: a1, backup: a1, mayEnrol: true, heard: heard{"a": retired}}, fail(retired.refusal)},
	} {
		if got := decide(c.facts); got != c.want {
			t.Errorf("%s: got %+v, want %+v", c.name, got, c.want)
		}
	}
}
