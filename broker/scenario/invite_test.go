package scenario

import (
	"crypto"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdh"
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-tpm/tpm2"

	"fleetidentity/broker/brokertest"
	"fleetidentity/broker/internal/issuer"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

// chip is an EK in software, which is all that the broker can know of an EK of unknown origin.
type chip struct {
	ek   *ecdsa.PrivateKey
	cert []byte
}

func newChip() *chip { return &chip{ek: issuer.NewKey()} }

func (c *chip) hash() string {
	sum := sha256.Sum256(must(x509.MarshalPKIXPublicKey(&c.ek.PublicKey)))
	return hex.EncodeToString(sum[:])
}

func publicArea(template tpm2.TPMTPublic, key *ecdsa.PrivateKey) *tpm2.TPMTPublic {
	point := must(key.PublicKey.Bytes())
	template.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgECC, &tpm2.TPMSECCPoint{X: tpm2.TPM2BECCParameter{Buffer: point[1:33]}, Y: tpm2.TPM2BECCParameter{Buffer: point[33:]}})
	return &template
}

// newHost returns a host with a new key in the chip.
func (c *chip) newHost(b *broker) *host {
	h := b.NewHost()
	key := publicArea(tpm2.TPMTPublic{
		Type: tpm2.TPMAlgECC, NameAlg: tpm2.TPMAlgSHA256,
		ObjectAttributes: tpm2.TPMAObject{FixedTPM: true, FixedParent: true, SensitiveDataOrigin: true, SignEncrypt: true},
		Parameters:       tpm2.NewTPMUPublicParms(tpm2.TPMAlgECC, &tpm2.TPMSECCParms{CurveID: tpm2.TPMECCNistP256}),
	}, h.Key)
	h.Attest = func(credential *protocol.Credential) *protocol.Evidence {
		e := &protocol.Evidence{KeyPublic: tpm2.Marshal(key), EKPublic: tpm2.Marshal(publicArea(tpm2.ECCEKTemplate, c.ek)), EKCert: c.cert}
		if credential != nil {
			x, y := credential.EncryptedSecret[2:34], credential.EncryptedSecret[36:]
			z := must(must(c.ek.ECDH()).ECDH(must(ecdh.P256().NewPublicKey(slices.Concat([]byte{4}, x, y)))))
			seed := tpm2.KDFe(crypto.SHA256, z, "IDENTITY", x, must(c.ek.PublicKey.Bytes())[1:33], 256)
			block := must(aes.NewCipher(tpm2.KDFa(crypto.SHA256, seed, "STORAGE", must(tpm2.ObjectName(key)).Buffer, nil, 128)))
			sealed := credential.IDObject[34:]
			cipher.NewCFBDecrypter(block, make([]byte, 16)).XORKeyStream(sealed, sealed) //nolint:staticcheck // the TPM prescribes CFB
			e.Secret = sealed[2:]
		}
		return e
	}
	return h
}

func invitation(ek, name string) protocol.Invitation {
	return protocol.Invitation{EKHash: ek, Binding: protocol.Binding{Name: name, AssetTag: "tag of " + name, Labels: map[string]string{"room": "1"}}}
}

func invite(b *broker, list ...protocol.Invitation) (results []string, err error) {
	err = b.Admin(protocol.AdminInvite, protocol.Invite{Invitations: list}, &results)
	return results, err
}

var invited = protocol.Approval{Invited: true}

func TestAnInvitationIsUsedOnceByTheFirstKey(t *testing.T) {
	t.Parallel()
	b, c := brokertest.Start(t, options{Queue: 1}), newChip()
	b.Enrol("taken")
	liar := b.NewHost()
	liar.Context.EKHash = c.hash()
	must(invite(b, invitation(c.hash(), "ws-1")))
	refused(t, liar.Enrol(invited), protocol.CodeUnproved) // and it fills the queue

	first, second := c.newHost(b), c.newHost(b)
	id := must(first.Request()).EnrolID
	refused(t, errOf(second.Request()), protocol.CodeQueueFull)
	ok(t, b.Admin(protocol.AdminDeny, nil, nil, liar.KeyID()))
	equal(t, "hosts before a human approves", len(get[[]protocol.Host](b, protocol.AdminHosts)), 1)
	refused(t, first.Enrol(protocol.Approval{Invited: true, Binding: protocol.Binding{Name: "taken"}}), protocol.CodeConflict)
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
	must(act(b, first.ID, protocol.ActRevoke))
	refused(t, b.Admin(protocol.AdminApprove, invited, nil, id), protocol.CodeRevoked)
}

func TestInvitationsExpireAndCanBeRevoked(t *testing.T) {
	t.Parallel()
	b, revoked, expired := brokertest.Start(t, options{}), newChip(), newChip()
	list := []protocol.Invitation{invitation(revoked.hash(), "a"), invitation(expired.hash(), "b")}
	must(invite(b, list...))
	refused(t, b.NewHost().Enrol(named("b")), protocol.CodeConflict)
	h := revoked.newHost(b)
	must(h.Request())
	ok(t, b.Admin(protocol.AdminUninvite, nil, nil, revoked.hash()))
	refused(t, h.Enrol(invited), protocol.CodeUnproved)
	equal(t, "repeated", strings.Join(must(invite(b, list...)), " "), "revoked unchanged")
	b.Advance(2 * time.Hour)
	equal(t, "repeated later", strings.Join(must(invite(b, list...)), " "), "revoked updated")
	b.Advance(day)
	h = expired.newHost(b)
	refused(t, h.Enrol(invited), protocol.CodeUnproved)
	equal(t, "renewed", strings.Join(must(invite(b, list...)), " "), "revoked created")
	ok(t, h.Enrol(invited))
	equal(t, "afterwards", strings.Join(must(invite(b, list...)), " "), "revoked enrolled")
}

func TestAListIsAllOrNothing(t *testing.T) {
	t.Parallel()
	b, good := brokertest.Start(t, options{}), newChip().hash()
	b.Enrol("taken")
	_, err := invite(b, invitation(good, "a"), invitation("abc", "b"), invitation(strings.ToUpper(good), "c"), invitation(newChip().hash(), "A"), invitation(newChip().hash(), "Taken"))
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
	b, c := brokertest.Start(t, options{}), newChip()
	old, wiped := c.newHost(b), c.newHost(b)
	ok(t, old.Enrol(protocol.Approval{Binding: protocol.Binding{Name: "ws-1", AssetTag: "A-1"}}))
	refused(t, wiped.Enrol(named("")), protocol.CodeWasHost)
	must(act(b, "ws-1", protocol.ActRevoke))
	equal(t, "shown", strings.Contains(wiped.Enrol(named("")).Error(), "was revoked host ws-1"), true)

	ok(t, wiped.Enrol(protocol.Approval{Replace: "ws-1"}))
	board := newChip().newHost(b)
	ok(t, board.Enrol(protocol.Approval{Replace: "ws-1"}))
	stored := record(b, "ws-1")
	equal(t, "kept", board.ID+stored.AssetTag+stored.State, old.ID+"A-1active")
	for _, h := range []*host{old, wiped} {
		equal(t, "revoked", onCRL(b, h.Cert), true)
		refused(t, errOf(h.CheckIn(plain)), protocol.CodeKeyRetired)
	}

	// The old board stays known, and an old list does not invite it again.
	b.Restart()
	equal(t, "its row", must(invite(b, invitation(c.hash(), "ws-1")))[0], protocol.InviteEnrolled)
	reused := c.newHost(b)
	refused(t, reused.Enrol(named("")), protocol.CodeWasHost)
	ok(t, reused.Enrol(protocol.Approval{NewHost: true}))
	refused(t, reused.Enrol(protocol.Approval{Replace: "ws-1"}), protocol.CodeConflict)
}

func TestAVendorBundle(t *testing.T) {
	t.Parallel()
	folder := filepath.Join(t.TempDir(), "vendor")
	ok(t, issuer.Create(folder, "Vendor", time.Now(), time.Now().Add(day)))
	vendor, genuine := must(issuer.LoadOne(folder)), newChip()
	genuine.cert = must(vendor.Issue(t.Context(), issuer.Request{CSR: issuer.NewCSR(genuine.ek), Now: time.Now(), Lifetime: day})).Raw
	roots := filepath.Join(t.TempDir(), "roots.pem")
	ok(t, os.WriteFile(roots, trust.EncodePEM(vendor.Certificates[0].Raw), 0o600))
	b := brokertest.Start(t, options{EKRoots: []string{roots}})

	borrower := &chip{ek: issuer.NewKey(), cert: genuine.cert}
	for _, h := range []*host{b.NewHost(), newChip().newHost(b), borrower.newHost(b)} {
		refused(t, h.Enrol(named("")), protocol.CodeUnproved)
		ok(t, h.Enrol(protocol.Approval{Override: "no EK certificate"}))
	}
	equal(t, "audited", eventsOf(b, protocol.EventApproved)[0].Reason, "override: no EK certificate")

	h := genuine.newHost(b)
	ok(t, h.Enrol(named("ws-1")))
	b.Advance(2 * day) // the EK certificate has expired, and the level must hold
	order := must(act(b, "ws-1", protocol.ActRotate)).Rotation.ID
	refused(t, errOf(h.Offer(order, b.NewHost())), protocol.CodeUnproved)
	refused(t, errOf(h.Offer(order, newChip().newHost(b))), protocol.CodeUnproved)
	next := genuine.newHost(b)
	must(h.Offer(order, next))
	must(next.CheckIn(plain))
	equal(t, "proof", record(b, "ws-1").Attestation.Proof, protocol.ProofVendor)
}
