package scenario

import (
	"bytes"
	"testing"

	"fleetidentity/broker/brokertest"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
	"fleetidentity/simtest/must"
)

// issued returns a host and its next key, which has a certificate and has sent no receipt.
func issued(b *broker) (old, next *host, order string) {
	old, next = b.Enrol("ws-1"), b.NewHost()
	order = must.Get(act(b, "ws-1", protocol.ActRotate)).Rotation.ID
	must.Get(old.Offer(order, next))
	return old, next, order
}

func TestRotation(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	old, next, order := issued(b)
	first := next.Cert
	b.Restart()
	equal(t, "repeated request", must.Get(act(b, "ws-1", protocol.ActRotate)).Rotation.ID, order)
	must.Get(old.Offer(order, next))
	equal(t, "a retry's certificate is the same", bytes.Equal(next.Cert, first), true)
	refused(t, errOf(old.Offer(order, b.NewHost())), protocol.CodeConflict)
	equal(t, "state", record(b, "ws-1").Rotation.State, protocol.RotationIssued)
	equal(t, "revoked before the receipt", onCRL(b, old.Cert) || onCRL(b, next.Cert), false)

	for range 2 {
		equal(t, "receipt", must.Get(next.CheckIn(plain)).Receipt, order)
	}
	equal(t, "host ID", trust.HostID(next.Leaf()), old.ID)
	equal(t, "only the old key is revoked", onCRL(b, old.Cert) && !onCRL(b, next.Cert), true)
	refused(t, errOf(old.CheckIn(plain)), protocol.CodeKeyRetired)
	refused(t, errOf(old.Request()), protocol.CodeKeyRetired)

	again := must.Get(act(b, "ws-1", protocol.ActRotate))
	equal(t, "the receipt outlives a new request", again.Receipt, order)
	refused(t, errOf(next.Offer(again.Rotation.ID, old)), protocol.CodeKeyRetired)
	refused(t, errOf(next.Offer(again.Rotation.ID, b.Enrol("ws-2"))), protocol.CodeKeyRetired)
}

func TestALateReceiptCounts(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	_, next, order := issued(b)
	b.Advance(40 * day)
	equal(t, "receipt", must.Get(next.CheckIn(plain)).Receipt, order)
	equal(t, "renewed", next.Leaf().NotAfter.After(b.Now()), true)
}

func TestAnExpiredRotationLeavesTheOldKey(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	old, next, order := issued(b)
	b.Advance(day)
	equal(t, "order", must.Get(old.CheckIn(plain)).Rotate, nil)
	equal(t, "only the next key is revoked", onCRL(b, next.Cert) && !onCRL(b, old.Cert), true)
	refused(t, errOf(next.CheckIn(plain)), protocol.CodeKeyRetired)
	equal(t, "certificates for a stale order", len(must.Get(old.Offer(order, b.NewHost())).NextCertificate), 0)
	equal(t, "state", record(b, "ws-1").Rotation.State, protocol.RotationExpired)
}

func TestRevocationEndsARotation(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	old, next, order := issued(b)
	must.Get(act(b, "ws-1", protocol.ActRevoke))
	equal(t, "both are revoked", onCRL(b, old.Cert) && onCRL(b, next.Cert), true)
	refused(t, errOf(next.CheckIn(plain)), protocol.CodeKeyRetired)
	refused(t, errOf(old.Offer(order, next)), protocol.CodeRevoked)
	refused(t, errOf(act(b, "ws-1", protocol.ActRotate)), protocol.CodeRevoked)
}

func TestRotationNeedsTheCapability(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	h := b.NewHost()
	h.Capabilities = nil
	ok(t, h.Enrol(named("ws-1")))
	refused(t, errOf(act(b, "ws-1", protocol.ActRotate)), protocol.CodeUnsupported)
	h.Capabilities = []string{protocol.CapRotate}
	must.Get(h.CheckIn(plain))
	must.Get(act(b, "ws-1", protocol.ActRotate))
}

func TestReenrolIsTheWayBack(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{Queue: 1})
	old, other, next := b.Enrol("ws-1"), b.Enrol("ws-2"), b.NewHost()
	must.Get(b.NewHost().Request()) // fills the queue
	must.Get(act(b, "ws-1", protocol.ActRevoke))
	must.Get(act(b, "ws-1", protocol.ActReenrol))
	answer := must.Get(old.CheckIn(forced))
	equal(t, "certificate bytes for a revoked key", len(answer.Certificate), 0)

	other.HandOver(answer.Reenrol.ID, next)
	refused(t, errOf(next.Request()), protocol.CodeNoOrder)
	old.HandOver(answer.Reenrol.ID, next)
	copier := b.NewHost()
	copier.Order = next.Order
	refused(t, errOf(copier.Request()), protocol.CodeNoOrder)
	must.Get(next.Request())
	old.HandOver(answer.Reenrol.ID, copier)
	refused(t, errOf(copier.Request()), protocol.CodeQueueFull) // one place an order

	ok(t, next.Enrol(protocol.Approval{}))
	equal(t, "host ID", next.ID, old.ID)
	equal(t, "name", next.Leaf().Subject.CommonName, "ws-1")
	equal(t, "context", record(b, "ws-1").Context, old.Context)
	equal(t, "only the old key is revoked", onCRL(b, old.Cert) && !onCRL(b, next.Cert), true)
	refused(t, errOf(old.CheckIn(plain)), protocol.CodeKeyRetired)
	refused(t, errOf(copier.Request()), protocol.CodeNoOrder)
}

func TestRevocationWithdrawsAReenrolOrder(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	old, next := b.Enrol("ws-1"), b.NewHost()
	old.HandOver(must.Get(act(b, "ws-1", protocol.ActReenrol)).Reenrol.ID, next)
	answer := must.Get(next.Request())
	must.Get(act(b, "ws-1", protocol.ActRevoke))
	refused(t, b.Admin(protocol.AdminApprove, protocol.Approval{Words: answer.Fingerprint}, nil, answer.EnrolID), protocol.CodeNoOrder)
}

func TestAHostCannotOfferAnotherMachinesKey(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	h, waiting, copied := b.Enrol("ws-1"), b.NewHost(), b.NewHost()
	must.Get(waiting.Request())
	copied.CSR = waiting.CSR
	refused(t, errOf(h.Offer(must.Get(act(b, "ws-1", protocol.ActRotate)).Rotation.ID, copied)), protocol.CodeBadSignature)
	equal(t, "status", must.Get(waiting.Status(0)).Status, protocol.StatusPending)
}
