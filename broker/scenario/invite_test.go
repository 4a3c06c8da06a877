package scenario

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/broker/internal/issuer"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
	"fleetidentity/simtest/must"
)

func invitation(ek, name string) protocol.Invitation {
	return protocol.Invitation{EKHash: ek, Name: name, AssetTag: "tag of " + name, Labels: map[string]string{"room": "1"}}
}

func invite(b *broker, list ...protocol.Invitation) (results []string, err error) {
	err = b.Admin(protocol.AdminInvite, protocol.Invite{Invitations: list}, &results)
	return results, err
}

var invited = protocol.Approval{Invited: true}

func TestAnInvitationIsUsedOnceByTheFirstKey(t *testing.T) {
	t.Parallel()
	b, c := brokertest.Start(t, options{Queue: 1}), brokertest.NewChip()
	b.Enrol("taken")
	liar := b.NewHost()
	liar.Context.EKHash = c.Hash()
	must.Get(invite(b, invitation(c.Hash(), "ws-1")))
	refused(t, liar.Enrol(invited), protocol.CodeUnproved) // and it fills the queue

	first, second := c.NewHost(b.Client), c.NewHost(b.Client)
	id := must.Get(first.Request()).EnrolID
	refused(t, errOf(second.Request()), protocol.CodeQueueFull)
	ok(t, b.Admin(protocol.AdminDeny, nil, nil, liar.KeyID()))
	equal(t, "hosts before a human approves", len(get[[]protocol.Host](b, protocol.AdminHosts)), 1)
	refused(t, first.Enrol(protocol.Approval{Invited: true, Name: "taken"}), protocol.CodeConflict)
	equal(t, "after a failure", get[[]protocol.Invitation](b, protocol.AdminInvitations)[0].State, protocol.InvitationOpen)

	ok(t, first.Enrol(invited))
	e := eventsOf(b, protocol.EventApproved)[1]
	equal(t, "in the same record", e.Invitations[0].State+" "+e.Invitations[0].HostID, "used "+first.ID)
	equal(t, "binding", e.Host.Name+", "+e.Host.AssetTag+", "+e.Host.Labels["room"], "ws-1, tag of ws-1, 1")
	equal(t, "proof", e.Host.Attestation.Proof, protocol.ProofInvited)
	refused(t, second.Enrol(invited), protocol.CodeUnproved)

	var again protocol.Host
	ok(t, b.Admin(protocol.AdminApprove, invited, &again, id))
	equal(t, "an identical retry", again.Serial, first.ID)
	b.Advance(day)
	refused(t, b.Admin(protocol.AdminApprove, invited, nil, id), protocol.CodeUnproved)
	must.Get(act(b, first.ID, protocol.ActRevoke))
	refused(t, b.Admin(protocol.AdminApprove, invited, nil, id), protocol.CodeRevoked)
}

func TestInvitationsExpireAndCanBeRevoked(t *testing.T) {
	t.Parallel()
	b, revoked, expired := brokertest.Start(t, options{}), brokertest.NewChip(), brokertest.NewChip()
	list := []protocol.Invitation{invitation(revoked.Hash(), "a"), invitation(expired.Hash(), "b")}
	must.Get(invite(b, list...))
	refused(t, b.NewHost().Enrol(named("b")), protocol.CodeConflict)
	h := revoked.NewHost(b.Client)
	must.Get(h.Request())
	ok(t, b.Admin(protocol.AdminUninvite, nil, nil, revoked.Hash()))
	refused(t, h.Enrol(invited), protocol.CodeUnproved)
	equal(t, "repeated", strings.Join(must.Get(invite(b, list...)), " "), "revoked unchanged")
	b.Advance(2 * time.Hour)
	equal(t, "repeated later", strings.Join(must.Get(invite(b, list...)), " "), "revoked updated")
	end := get[[]protocol.Invitation](b, protocol.AdminInvitations)[1].ExpiresAt
	ok(t, b.Admin(protocol.AdminInvite, protocol.Invite{Invitations: []protocol.Invitation{{EKHash: expired.Hash(), Binding: named("b").Binding}}, TTLSeconds: 1}, nil))
	equal(t, "end after a shorter list", get[[]protocol.Invitation](b, protocol.AdminInvitations)[1].ExpiresAt, end)
	b.Advance(day)
	h = expired.NewHost(b.Client)
	refused(t, h.Enrol(invited), protocol.CodeUnproved)
	equal(t, "renewed", strings.Join(must.Get(invite(b, list...)), " "), "revoked created")
	ok(t, h.Enrol(invited))
	equal(t, "afterwards", strings.Join(must.Get(invite(b, list...)), " "), "revoked enrolled")
}

func TestAListIsAllOrNothing(t *testing.T) {
	t.Parallel()
	b, good := brokertest.Start(t, options{}), brokertest.NewChip().Hash()
	b.Enrol("taken")
	_, err := invite(b, invitation(good, "a"), invitation("abc", "b"), invitation(strings.ToUpper(good), "c"), invitation(brokertest.NewChip().Hash(), "A"), invitation(brokertest.NewChip().Hash(), "Taken"))
	refusal, _ := errors.AsType[*protocol.Error](err)
	equal(t, "faults", len(refusal.Rows), 4)
	for i, cause := range []string{"64 hex digits", "same EK hash", "has the name A", "is taken"} {
		if row := refusal.Rows[i]; row.Index != i+1 || !strings.Contains(row.Message, cause) {
			t.Errorf("row %d: %s; want %q", row.Index, row.Message, cause)
		}
	}
	ok(t, b.Admin(protocol.AdminInvite, protocol.Invite{Invitations: []protocol.Invitation{invitation(good, "a")}, DryRun: true}, nil))
	equal(t, "invitations", len(get[[]protocol.Invitation](b, protocol.AdminInvitations)), 0)
}

func TestAWipedTPMNeedsAChoice(t *testing.T) {
	t.Parallel()
	b, c := brokertest.Start(t, options{}), brokertest.NewChip()
	old, wiped := c.NewHost(b.Client), c.NewHost(b.Client)
	ok(t, old.Enrol(protocol.Approval{Name: "ws-1", AssetTag: "A-1"}))
	refused(t, wiped.Enrol(named("")), protocol.CodeWasHost)
	must.Get(act(b, "ws-1", protocol.ActRevoke))
	equal(t, "shown", strings.Contains(wiped.Enrol(named("")).Error(), "was revoked host ws-1"), true)

	ok(t, wiped.Enrol(protocol.Approval{Replace: "ws-1"}))
	board := brokertest.NewChip().NewHost(b.Client)
	ok(t, board.Enrol(protocol.Approval{Replace: "ws-1"}))
	stored := record(b, "ws-1")
	equal(t, "kept", board.ID+stored.AssetTag+stored.State, old.ID+"A-1active")
	for _, h := range []*host{old, wiped} {
		equal(t, "revoked", onCRL(b, h.Cert), true)
		refused(t, errOf(h.CheckIn(plain)), protocol.CodeKeyRetired)
	}

	// The old board stays known, and an old list does not invite it again.
	b.Restart()
	equal(t, "its row", must.Get(invite(b, invitation(c.Hash(), "ws-1")))[0], protocol.InviteEnrolled)
	reused := c.NewHost(b.Client)
	refused(t, reused.Enrol(named("")), protocol.CodeWasHost)
	ok(t, reused.Enrol(protocol.Approval{NewHost: true}))
	refused(t, reused.Enrol(protocol.Approval{Replace: "ws-1"}), protocol.CodeConflict)
}

func TestAVendorBundle(t *testing.T) {
	t.Parallel()
	folder := filepath.Join(t.TempDir(), "vendor")
	ok(t, issuer.Create(folder, "Vendor", time.Now(), time.Now().Add(day)))
	vendor, genuine := must.Get(issuer.LoadOne(folder)), brokertest.NewChip()
	genuine.Cert = must.Get(vendor.Issue(t.Context(), issuer.Request{CSR: issuer.NewCSR(genuine.EK), Now: time.Now(), Lifetime: day})).Raw
	roots := filepath.Join(t.TempDir(), "roots.pem")
	ok(t, os.WriteFile(roots, trust.EncodePEM(vendor.Certificates[0].Raw), 0o600))
	b := brokertest.Start(t, options{EKRoots: []string{roots}})

	borrower := &brokertest.Chip{EK: issuer.NewKey(), Cert: genuine.Cert}
	for _, h := range []*host{b.NewHost(), brokertest.NewChip().NewHost(b.Client), borrower.NewHost(b.Client)} {
		refused(t, h.Enrol(named("")), protocol.CodeUnproved)
		ok(t, h.Enrol(protocol.Approval{Override: "no EK certificate"}))
	}
	equal(t, "audited", eventsOf(b, protocol.EventApproved)[0].Reason, "override: no EK certificate")

	h := genuine.NewHost(b.Client)
	ok(t, h.Enrol(named("ws-1")))
	b.Advance(2 * day) // the EK certificate has expired, and the level must hold
	order := must.Get(act(b, "ws-1", protocol.ActRotate)).Rotation.ID
	refused(t, errOf(h.Offer(order, b.NewHost())), protocol.CodeUnproved)
	refused(t, errOf(h.Offer(order, brokertest.NewChip().NewHost(b.Client))), protocol.CodeUnproved)
	next := genuine.NewHost(b.Client)
	must.Get(h.Offer(order, next))
	must.Get(next.CheckIn(plain))
	equal(t, "proof", record(b, "ws-1").Attestation.Proof, protocol.ProofVendor)
}
