package registry

import (
	"context"
	"crypto/ecdsa"
	"slices"

	"fleetidentity/broker/internal/issuer"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

func underWay(h *protocol.Host) bool {
	return h.Rotation != nil && (h.Rotation.State == protocol.RotationRequested || h.Rotation.State == protocol.RotationIssued)
}

// rotate signs the next key that the current key offers. The same offer again gets the same certificate.
func (r *Registry) rotate(ctx context.Context, e *entry, ca *issuer.CA, c Caller, offer *protocol.NextKey) error {
	ordered := func() bool { return underWay(e.Host) && e.Rotation.ID == offer.ID }
	if !ordered() {
		return nil // the answer shows that the order is gone
	}
	csr, err := issuer.VerifyCSR(offer.CSR)
	if err != nil {
		return err
	}
	if !ecdsa.VerifyASN1(csr.PublicKey.(*ecdsa.PublicKey), protocol.NextKeyDigest(offer.ID, c.CSR.RawSubjectPublicKeyInfo), offer.Signature) {
		return protocol.Errorf(protocol.CodeBadSignature, "the next key did not sign for this rotation")
	}
	next := trust.KeyID(csr.RawSubjectPublicKeyInfo)
	taken := func() bool { return r.deadKeys[next] || r.byKey[next] != nil }
	if e.NextKey() == next {
		return nil
	} else if taken() {
		return errDeadKey
	} else if e.NextKey() != "" {
		return protocol.Errorf(protocol.CodeConflict, "this rotation already has another key; it can be requested again once it expires")
	}
	var proved protocol.Attestation
	own := e.Attestation.EKHash
	r.unlocked(func() { proved = r.verifyNext(offer.Evidence, csr.PublicKey, own) })
	if ek := e.Attestation.EKHash; ek != "" && proved.EKHash != ek {
		return protocol.Errorf(protocol.CodeUnproved, "the new key is not proved to be in this host's TPM: %s", proved.Note)
	}
	cert, err := r.issue(ctx, ca, csr, e.Name, e.ID)
	if err != nil {
		return err
	}
	if !ordered() || taken() {
		return r.discard(e.ID, cert, protocol.Errorf(protocol.CodeConflict, "the rotation was withdrawn"))
	}
	h, rotation := *e.Host, *e.Rotation
	rotation.State, rotation.Key, rotation.Cert, rotation.Attestation = protocol.RotationIssued, next, cert, stronger(proved, h.Attestation)
	h.Rotation = &rotation
	r.remove(next) // a host that lost its certificates may have queued this key
	return r.commit(Actor{}, protocol.Event{Type: protocol.EventRotationIssued, Host: &h})
}

// settleRotation ends a rotation: by the new key's receipt, or, once it has
// expired, by the old key's word that it is still the one in use. Time alone
// never kills the new key, which a host may have moved to before a long power cut.
func (r *Registry) settleRotation(e *entry, signer string) error {
	if !underWay(e.Host) {
		return nil
	}
	h := *e.Host
	event := protocol.Event{Host: &h}
	switch {
	case signer == h.NextKey():
		event.Type, event.DeadKeys, event.Revoked = protocol.EventRotationDone, []string{h.Key}, serials(h.Cert, h.Earlier...)
		h.Key, h.Cert, h.Earlier, h.Attestation, h.Receipt = signer, h.Rotation.Cert, nil, h.Rotation.Attestation, h.Rotation.ID
		h.Rotation = &protocol.Rotation{Order: h.Rotation.Order, By: h.Rotation.By, State: protocol.RotationDone}
	case !r.live(&h.Rotation.Order):
		event.Type, h.Rotation = protocol.EventRotationExpired, r.abandon(&event, &h)
	default:
		return nil
	}
	return r.commit(Actor{}, event)
}

// abandon adds the death of a rotation's next key to an event, and returns the rotation as it ends.
func (r *Registry) abandon(e *protocol.Event, h *protocol.Host) *protocol.Rotation {
	if !underWay(h) {
		return h.Rotation
	}
	if next := h.NextKey(); next != "" {
		e.DeadKeys, e.Revoked = append(e.DeadKeys, next), append(e.Revoked, serials(h.Rotation.Cert)...)
	}
	return &protocol.Rotation{Order: h.Rotation.Order, By: h.Rotation.By, State: protocol.RotationExpired}
}

// succeed completes an event that gives a host another key: all its old keys die, and its EKs are remembered.
func (r *Registry) succeed(e *protocol.Event, old *protocol.Host) {
	r.revokeAll(e, old)
	e.DeadKeys = append(e.DeadKeys, old.Key)
	e.Host.FormerEKs = slices.DeleteFunc(slices.Clone(eks(old)), func(ek string) bool { return ek == e.Host.Attestation.EKHash })
}

// revokeAll adds every serial of a host to an event, and abandons its rotation.
func (r *Registry) revokeAll(e *protocol.Event, h *protocol.Host) *protocol.Rotation {
	e.Revoked = append(e.Revoked, serials(h.Cert, h.Earlier...)...)
	for key, stray := range r.strays { // a key that it rotated to during a gap
		if stray.ID == h.ID && key != e.Host.Key {
			e.DeadKeys, e.Revoked = append(e.DeadKeys, key), append(e.Revoked, serials(stray.Cert)...)
		}
	}
	return r.abandon(e, h)
}

// serials returns a key's certificates as a revocation lists them. The expired
// are among them, in case the clock is wrong; the CRL leaves them out.
func serials(newest protocol.Cert, earlier ...protocol.Cert) []protocol.Cert {
	newest.DER = nil
	return append(slices.Clone(earlier), newest)
}
