//go:build !noenrol

package identity_test

import (
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/host/internal/client"
	"fleetidentity/host/internal/identity"
	"fleetidentity/host/internal/tpm"
	"fleetidentity/host/internal/tpm/tpmtest"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

func TestBrokersClockDecidesWhatIsDue(t *testing.T) {
	r := enrolled(t)
	r.clock = func() time.Time { return time.Now().Add(25 * day) }
	r.chip.Log = nil
	r.sync(timer)
	equal(t, "writes when nothing is due", r.chip.Changes(), 0)
	r.clock = time.Now
	r.broker.Advance(19 * day)
	result := r.sync(timer)
	equal(t, "renewed", r.healthy().Certificate.Equal(result.Before.Certificate), false)
	equal(t, "key", r.healthy().Key.ID(), result.Before.Key.ID())

	for range 9 {
		equal(t, "forced", r.sync(identity.Goal{Force: true}).Changed, true)
	}
	r.fails(identity.Goal{Force: true}, protocol.CodeTooManyCerts)
	r.healthy()
}

func TestWildClocks(t *testing.T) {
	for _, year := range []int{1970, 2099} {
		t.Run(time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC).Format("2006"), func(t *testing.T) {
			r := newRig(t)
			r.clock = func() time.Time { return time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC) }
			r.enrol()
			r.broker.Advance(100 * day)
			r.sync(identity.Goal{IfNeeded: true})
			r.healthy()
			if off := r.broker.Now().Sub(r.signed).Abs(); off > time.Minute {
				t.Errorf("the time to set is off by %v", off)
			}
		})
	}
}

func TestPastTheGracePeriod(t *testing.T) {
	r := enrolled(t)
	r.broker.Advance(220 * day)
	r.fails(firstBoot, protocol.CodeGraceOver)
	r.act(protocol.ActAllow)
	r.sync(firstBoot)
	r.healthy()
	equal(t, "approvals", r.approvals, 1)
}

func TestRepair(t *testing.T) {
	r := enrolled(t)
	pair := r.healthy()
	flipSignature := func(index uint32) {
		der := pair.Certificate.Raw
		r.chip.Overwrite(index, len(der)-1, []byte{^der[len(der)-1]})
	}
	for _, damage := range []func(uint32){r.chip.Undefine, flipSignature, func(index uint32) { r.chip.Overwrite(index, 0, []byte{0xFF}) }} {
		for _, index := range []uint32{tpmtest.Main, tpmtest.Backup} {
			damage(index)
			r.works()
			r.requests = 0
			r.sync(offline)
			equal(t, "requests", r.requests, 0)
			r.healthy()
		}
		damage(tpmtest.Main)
		damage(tpmtest.Backup)
		r.fails(offline, identity.ErrNoCertificate)
		r.sync(timer)
		equal(t, "the certificate already issued", r.healthy().Certificate.Equal(pair.Certificate), true)
	}

	r.chip.Evict(tpmtest.Parent)
	r.sync(offline)
	_, err := r.healthy().Key.TSS2()
	r.ok(err)

	r.chip.Evict(tpmtest.Home)
	r.chip.Log = nil
	r.fails(firstBoot, identity.ErrKeyLost)
	equal(t, "changes", r.chip.Changes(), 0)
}

func TestOwnerPasswordSetAfterEnrolment(t *testing.T) {
	r := enrolled(t)
	r.chip.SetOwnerPassword("secret")
	r.broker.Advance(19 * day)
	equal(t, "renewed", r.sync(timer).Changed, true)
	r.healthy()

	// With one index gone, the host lives on the other for as long as it must.
	r.chip.Undefine(tpmtest.Backup)
	for range 35 {
		r.broker.Advance(2 * day)
		r.sync(timer)
		r.works()
		equal(t, "alert", r.alert(), identity.AlertOwnerAuth)
	}

	file := filepath.Join(t.TempDir(), "password")
	r.ok(os.WriteFile(file, []byte("secret\r\n"), 0o600))
	withFile := func() *tpm.TPM { return &tpm.TPM{Transport: r.chip, OwnerAuthFile: file} }
	r.tpm = withFile
	r.sync(timer)
	r.healthy()
	equal(t, "alert", r.alert(), "")

	// A rotation needs the password, and its alert stands from one run to the next.
	r.tpm = r.chip.TPM
	r.act(protocol.ActRotate)
	earlier := r.sync(timer).Alert
	since := r.record().Alert.Since
	r.broker.Advance(time.Hour)
	r.sync(identity.Goal{Earlier: earlier})
	equal(t, "alert since", r.record().Alert.Since, since)

	// A move that is blocked after the receipt leaves the new key working where it is.
	r.tpm = withFile
	next := r.sync(identity.Goal{LinkInUse: true, Earlier: earlier}).Identity.Candidate.Key.ID()
	equal(t, "alert", r.alert(), "")
	r.tpm = r.chip.TPM
	r.sync(identity.Goal{LinkInUse: true, Accepted: next})
	r.broker.Advance(19 * day)
	r.sync(timer)
	_, pair := r.works()
	equal(t, "key", pair.Key.ID(), next)
	r.tpm = withFile
	r.sync(offline)
	r.healthy()
}

func TestAlertIsRepeatedUntilItIsOver(t *testing.T) {
	r := enrolled(t)
	refused := identity.Goal{Alert: &protocol.Alert{Code: "dot1x-refused", Message: "unknown CA"}}
	r.act(protocol.ActRotate)
	r.sync(refused)
	equal(t, "alert", r.alert(), "dot1x-refused")
	r.sync(timer)
	equal(t, "alert", r.alert(), "")
}

func TestBarredHostMakesNoNewKey(t *testing.T) {
	for act, code := range map[string]protocol.Code{protocol.ActRevoke: protocol.CodeRevoked, protocol.ActRetire: protocol.CodeRetired} {
		t.Run(act, func(t *testing.T) {
			r := enrolled(t)
			r.act(act)
			r.chip.Log = nil
			r.fails(timer, code)
			r.chip.Undefine(tpmtest.Main)
			r.chip.Undefine(tpmtest.Backup)
			r.fails(firstBoot, code)
			equal(t, "changes", r.chip.Changes(), 0)
			r.act(protocol.ActReenrol)
			r.sync(firstBoot)
			r.healthy()
		})
	}
}

func TestLinkRefusesTheNewKey(t *testing.T) {
	r := enrolled(t)
	old, link := r.healthy().Key.ID(), identity.Goal{LinkInUse: true}
	r.act(protocol.ActRotate)
	first := r.sync(link).Identity.Candidate
	// The old certificate is renewed beside the candidate.
	r.sync(identity.Goal{LinkInUse: true, Force: true})
	id, pair := r.works()
	equal(t, "key", pair.Key.ID(), old)
	equal(t, "candidate", id.Candidate.Certificate.Equal(first.Certificate), true)

	r.broker.Advance(2 * day)
	r.sync(link)
	equal(t, "key once the order has expired", r.healthy().Key.ID(), old)

	// A key that died with one order is not offered for the next.
	r.act(protocol.ActRotate)
	second := r.sync(link).Identity.Candidate
	r.act(protocol.ActReenrol)
	r.sync(link)
	if key := r.healthy().Key.ID(); key == old || key == second.Key.ID() {
		t.Error("the re-enrolment did not make a key of its own")
	}
}

func TestRotationOutlastsALongPowerCut(t *testing.T) {
	r := enrolled(t)
	r.act(protocol.ActRotate)
	next := r.sync(identity.Goal{LinkInUse: true}).Identity.Candidate
	r.broker.Advance(60 * day)
	r.sync(timer)
	equal(t, "key", r.healthy().Key.ID(), next.Key.ID())
	_, err := next.Key.TSS2()
	r.ok(err)
}

func TestRotationNeverLowersTheProof(t *testing.T) {
	r := enrolled(t)
	old := r.healthy().Key.ID()
	r.chip.SetEndorsementPassword()
	r.act(protocol.ActRotate)
	r.sync(timer)
	_, pair := r.works()
	equal(t, "key", pair.Key.ID(), old)
	equal(t, "alert", r.alert(), identity.AlertRefused)
}

func TestForeignObjectBesideAnIdentity(t *testing.T) {
	r := enrolled(t)
	r.chip.Plant(tpmtest.Next, true)
	r.act(protocol.ActRotate)
	r.sync(identity.Goal{Force: true})
	r.healthy()
	equal(t, "alert", r.alert(), identity.AlertForeign)
	equal(t, "it is still there", slices.Contains(r.chip.Persistent(), tpmtest.Next), true)
}

func TestCAChangeOver(t *testing.T) {
	r := enrolled(t)
	other := brokertest.Start(t, brokertest.Options{})
	r.ok(os.CopyFS(filepath.Join(r.broker.Dir, "ca", "2"), os.DirFS(filepath.Join(other.Dir, "ca", "1"))))
	r.broker.Restart()
	r.sync(identity.Goal{Force: true})
	r.healthy() // an old image stays on the old CA

	var both []byte
	for _, ca := range slices.Concat(r.bundle.Certificates, other.Bundle.Certificates) {
		both = append(both, trust.EncodePEM(ca.Raw)...)
	}
	var err error
	r.bundle, err = trust.Parse(both)
	r.ok(err)
	r.sync(timer)
	chain := r.healthy().Chain
	equal(t, "on the new CA", slices.ContainsFunc(other.Bundle.Certificates, chain[1].Equal), true)
}

func TestSeveralProcessesAtOnce(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	r := rigOn(t, tpmtest.Listen(t, socket), brokertest.Options{})
	r.tpm = func() *tpm.TPM { return &tpm.TPM{Path: socket} }
	r.enrol()
	for range 5 {
		r.act(protocol.ActRotate)
		var all sync.WaitGroup
		for range 3 {
			host := &identity.Host{TPM: r.tpm(), Bundle: r.bundle, Broker: client.New(client.Config{URL: r.broker.URL, Bundle: r.bundle})}
			all.Go(func() {
				if _, err := host.Sync(t.Context(), timer); err != nil && !client.Temporary(err) {
					t.Error(err)
				}
			})
		}
		all.Wait()
		r.sync(timer)
		r.healthy()
		equal(t, "rotation", r.record().Rotation.State, protocol.RotationDone)
	}
}
