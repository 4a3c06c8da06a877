package tpm

import (
	"cmp"
	"errors"

	"github.com/google/go-tpm/tpm2"
)

// evictControl makes a loaded object persistent, or removes a persistent one.
func (s *Session) evictControl(doing string, object, persistent tpm2.TPMHandle) error {
	owner, err := s.owner()
	if err != nil {
		return err
	}
	_, err = tpm2.EvictControl{Auth: owner, ObjectHandle: open(object), PersistentHandle: persistent}.Execute(s.wire)
	if errors.Is(err, tpm2.TPMRCNVDefined) {
		return foreignObject(persistent)
	}
	return explainOwner(doing, err)
}

// creation returns the parameters of TPM2_Create and TPM2_CreatePrimary, for a key
// with no password, no outside data and no PCRs.
func creation(template []byte) []byte {
	return appendWords(appendSized(appendSized(appendSized(nil, make([]byte, 4)), template), nil), 0)
}

// createPrimary leaves the key loaded. A refusal is go-tpm's response code.
func (s *Session) createPrimary(hierarchy tpm2.TPMHandle, password, template []byte) (tpm2.TPMHandle, *object, error) {
	answer, err := s.authorised(tpm2.TPMCCCreatePrimary, password, creation(template), hierarchy)
	area, rest := cutSized(skip(answer, 8))
	_, rest = cutSized(rest)          // the creation data,
	_, rest = cutSized(rest)          // its hash,
	_, rest = cutSized(skip(rest, 6)) // and its ticket
	name, _ := cutSized(rest)
	if len(name) == 0 {
		return 0, nil, cmp.Or(err, errIncomplete)
	}
	return handleIn(answer), &object{area: area, name: name}, nil
}

func (s *Session) loadParent() (tpm2.TPMHandle, *object, error) {
	password, err := s.tpm.ownerPassword()
	if err := cmp.Or(err, s.sweep()); err != nil {
		return 0, nil, err
	}
	handle, o, err := s.createPrimary(tpm2.TPMRHOwner, password, parentTemplate())
	return handle, o, explainOwner("making the parent key", err)
}

// MakeParent puts the parent at its empty handle. It is a primary, so it comes
// back the same, and adopts the keys that it had; any other key is foreign.
func (s *Session) MakeParent() (err error) {
	handle, parent, err := s.loadParent()
	if err != nil {
		return err
	}
	defer s.release(handle, &err)
	for _, slot := range []Slot{Home, Next} {
		if _, err := s.key(slot, qualify(ownerName(), parent.name)); err != nil {
			return err
		}
	}
	return s.evictControl("storing the parent key", handle, s.parentHandle())
}

// MakeKey makes a new key in an empty slot.
func (s *Session) MakeKey(slot Slot) (*Key, error) {
	if err := s.sweep(); err != nil {
		return nil, err
	}
	answer, err := s.authorised(tpm2.TPMCCCreate, nil, creation(keyMould.template(nil, nil)), s.parentHandle())
	private, rest := cutSized(skip(answer, 4))
	area, _ := cutSized(rest)
	if len(area) == 0 {
		return nil, explain("making a key", cmp.Or(err, errIncomplete))
	}
	return s.install(area, private, slot)
}

// CopyKey puts k, which is of this session, into the other slot too, and returns the copy.
func (s *Session) CopyKey(k *Key) (*Key, error) {
	if err := s.sweep(); err != nil {
		return nil, err
	}
	private, err := s.wrap(k.slot)
	if err != nil {
		return nil, err
	}
	return s.install(k.area, private, 1-k.slot)
}

func (s *Session) install(area, private []byte, slot Slot) (_ *Key, err error) {
	answer, err := s.authorised(tpm2.TPMCCLoad, nil, appendSized(appendSized(nil, private), area), s.parentHandle())
	name, _ := cutSized(skip(answer, 8))
	if len(name) == 0 {
		return nil, explain("loading the key", cmp.Or(err, errIncomplete))
	}
	defer s.release(handleIn(answer), &err)
	if err := s.evictControl("storing the key", handleIn(answer), s.handle(slot)); err != nil {
		return nil, err
	}
	return s.tpm.newKey(slot, &object{area: area, name: name})
}

// RemoveKey empties the slot of k, which is of this session. It is the only
// eviction in this package, and it first makes sure that the object is ours.
func (s *Session) RemoveKey(k *Key) error {
	if err := s.sweep(); err != nil {
		return err
	}
	parent, err := s.parent()
	if err != nil {
		return err
	}
	if parent == nil {
		return foreignObject(s.handle(k.slot))
	}
	there, err := s.key(k.slot, parent)
	if err != nil {
		return err
	}
	if there.ID() != k.ID() {
		return ErrKeyGone
	}
	return s.evictControl("removing a key", s.handle(k.slot), s.handle(k.slot))
}
