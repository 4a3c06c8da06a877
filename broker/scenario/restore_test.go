package scenario

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/broker/internal/statedir"
	"fleetidentity/internal/protocol"
	"fleetidentity/simtest/must"
)

// history is a fleet that went on after its backup was taken.
type history struct {
	*broker
	stolen, renewed, rotated, late *host
	feed                           []byte // what the backup lacks
}

func restoreOldBackup(t *testing.T, marker bool) history {
	b := brokertest.Start(t, options{})
	f := history{broker: b, stolen: b.Enrol("stolen"), renewed: b.Enrol("renewed"), rotated: b.NewHost()}
	old := b.Enrol("rotated")
	seq, backup := get[protocol.Health](b, protocol.AdminHealth).Seq, t.TempDir()
	ok(t, os.CopyFS(backup, os.DirFS(b.Dir)))
	b.Advance(time.Hour)
	must.Get(act(b, "stolen", protocol.ActRevoke))
	must.Get(f.renewed.CheckIn(forced))
	must.Get(old.Offer(must.Get(act(b, "rotated", protocol.ActRotate)).Rotation.ID, f.rotated))
	must.Get(f.rotated.CheckIn(plain))
	f.late = b.Enrol("late")
	f.feed, _ = feed(b.Client, seq)
	b.Dir = backup
	if marker {
		ok(t, os.WriteFile(filepath.Join(backup, statedir.HoldFile), nil, 0o600))
	}
	b.Restart()
	return f
}

func TestReplayAfterARestore(t *testing.T) {
	t.Parallel()
	f := restoreOldBackup(t, true)
	refused(t, errOf(f.stolen.CheckIn(forced)), protocol.CodeHeld)
	refused(t, f.NewHost().Enrol(named("")), protocol.CodeHeld)
	refused(t, errOf(crls(f.broker)), protocol.CodeHeld)
	refused(t, f.Admin(protocol.AdminResume, nil, nil), protocol.CodeHeld)
	refused(t, f.Admin(protocol.AdminReplay, bytes.Replace(f.feed, []byte("revoked"), []byte("allowed"), 1), nil), protocol.CodeConflict)

	ok(t, f.Admin(protocol.AdminReplay, f.feed, nil))
	f.Restart()
	ok(t, f.Admin(protocol.AdminResume, nil, nil))
	refused(t, errOf(f.stolen.CheckIn(plain)), protocol.CodeRevoked)
	equal(t, "on the CRL", onCRL(f.broker, f.stolen.Cert), true)
	for _, h := range []*host{f.renewed, f.rotated, f.late} {
		must.Get(h.CheckIn(forced))
	}
	refused(t, f.Admin(protocol.AdminReplay, f.feed, nil), protocol.CodeConflict)
}

func TestAcceptingTheGap(t *testing.T) {
	t.Parallel()
	f := restoreOldBackup(t, true)
	ok(t, f.Admin(protocol.AdminResume, protocol.Act{AcceptGap: true, Reason: "no copy"}, nil))
	equal(t, "audited", eventsOf(f.broker, protocol.EventResumed)[0].Actor, "admin")
	for _, h := range []*host{f.late, f.rotated} {
		id := h.ID
		refused(t, errOf(h.CheckIn(plain)), protocol.CodeUnknownHost)
		equal(t, "listed", get[[]protocol.Host](f.broker, protocol.AdminHosts+"?state=unknown")[0].ID, id)
		must.Get(act(f.broker, id, protocol.ActAdopt))
		equal(t, "host ID", must.Get(h.CheckIn(forced)).HostID, id)
	}
	// A certificate from the gap is learnt, so a revocation covers it.
	must.Get(f.renewed.CheckIn(plain))
	equal(t, "serial", record(f.broker, "renewed").Serial, serial(f.renewed))
	must.Get(act(f.broker, "renewed", protocol.ActRevoke))
	equal(t, "on the CRL", onCRL(f.broker, f.renewed.Cert), true)
}

func TestARollBackWithoutAMarkerIsNoticed(t *testing.T) {
	t.Parallel()
	f := restoreOldBackup(t, false)
	refused(t, errOf(f.renewed.CheckIn(plain)), protocol.CodeHeld)
	f.Restart()
	refused(t, errOf(f.stolen.CheckIn(forced)), protocol.CodeHeld)
}

func TestAForeignCertificateHoldsNothing(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	ours, foreign, stranger := b.Enrol(""), brokertest.Start(t, options{}).Enrol(""), b.NewHost()
	stranger.Cert = ours.Cert
	refused(t, errOf(stranger.CheckIn(plain)), protocol.CodeUnknownHost)
	stranger.Key, stranger.CSR, stranger.Cert = foreign.Key, foreign.CSR, foreign.Cert
	refused(t, errOf(stranger.CheckIn(plain)), protocol.CodeUnknownHost)
	equal(t, "hosts", len(get[[]protocol.Host](b, protocol.AdminHosts)), 1)
	must.Get(ours.CheckIn(forced))
}

func TestLossOfEverythingButTheCA(t *testing.T) {
	t.Parallel()
	for _, haveFeed := range []bool{true, false} {
		b := brokertest.Start(t, options{})
		h := b.Enrol("ws-1")
		id := h.ID
		must.Get(h.CheckIn(forced))
		lines, _ := feed(b.Client, 0)
		dir := t.TempDir()
		ok(t, os.CopyFS(filepath.Join(dir, "ca"), os.DirFS(filepath.Join(b.Dir, "ca"))))
		equal(t, "held", must.Get(statedir.Init(dir, []string{"127.0.0.1"}, b.Now())), true)
		b.Dir = dir
		b.Restart()
		refused(t, errOf(h.CheckIn(plain)), protocol.CodeUnknownHost)
		if haveFeed {
			ok(t, b.Admin(protocol.AdminReplay, lines, nil))
		}
		ok(t, b.Admin(protocol.AdminResume, protocol.Act{AcceptGap: !haveFeed}, nil))
		if !haveFeed {
			must.Get(act(b, "ws-1", protocol.ActAdopt))
		}
		equal(t, "listed as unknown", len(get[[]protocol.Host](b, protocol.AdminHosts+"?state=unknown")), 0)
		equal(t, "counted as known", bytes.Contains(get[[]byte](b, protocol.AdminMetrics), []byte(`{state="unknown"} 0`)), true)
		answer := must.Get(h.CheckIn(forced))
		equal(t, "host", answer.HostID+" "+answer.Name, id+" ws-1")
	}
}

func TestAStaleCopyOfTheFeedIsNoticed(t *testing.T) {
	t.Parallel()
	f := restoreOldBackup(t, true)
	ok(t, f.Admin(protocol.AdminReplay, f.feed[:bytes.IndexByte(f.feed, '\n')+1], nil))
	f.Advance(time.Hour)
	ok(t, f.Admin(protocol.AdminResume, nil, nil))
	refused(t, errOf(f.renewed.CheckIn(plain)), protocol.CodeHeld)
}

func TestCertificatesFromAGapAreRevokedWithTheirHosts(t *testing.T) {
	t.Parallel()
	for _, seenFirst := range []bool{true, false} {
		f := restoreOldBackup(t, true)
		ok(t, f.Admin(protocol.AdminResume, protocol.Act{AcceptGap: true}, nil))
		refused(t, errOf(f.late.CheckIn(plain)), protocol.CodeUnknownHost)
		if seenFirst {
			refused(t, errOf(f.rotated.CheckIn(plain)), protocol.CodeUnknownHost)
		}
		must.Get(act(f.broker, "late", protocol.ActRevoke))
		must.Get(act(f.broker, "rotated", protocol.ActRevoke))
		ok(t, f.NewHost().Enrol(protocol.Approval{Replace: "renewed"}))
		for _, h := range []*host{f.late, f.rotated, f.renewed} {
			equal(t, "refused and on the CRL", errOf(h.CheckIn(plain)) != nil && onCRL(f.broker, h.Cert), true)
		}
	}
}
