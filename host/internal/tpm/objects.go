package tpm

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/google/go-tpm/tpm2"
)

func (s *Session) handle(slot Slot) tpm2.TPMHandle {
	return tpm2.TPMHandle(s.tpm.handle() + 2*uint32(slot))
}

func (s *Session) parentHandle() tpm2.TPMHandle { return tpm2.TPMHandle(s.tpm.handle() + 1) }

// object is the public side of something in the TPM.
type object struct {
	area            []byte // TPMT_PUBLIC
	name, qualified []byte
}

// object returns nil if, and only if, the TPM says that the handle is empty.
func (s *Session) object(handle tpm2.TPMHandle) (*object, error) {
	var o object
	answer, err := s.raw(tpm2.TPMSTNoSessions, tpm2.TPMCCReadPublic, appendWords(nil, uint32(handle)))
	o.area, answer = cutSized(answer)
	o.name, answer = cutSized(answer)
	if o.qualified, _ = cutSized(answer); err == nil && len(o.qualified) == 0 {
		err = errIncomplete
	}
	switch {
	case errors.Is(err, tpm2.TPMRCHandle):
		return nil, nil
	case errors.Is(err, tpm2.TPMRCObjectMemory) && !s.swept:
		if err := s.sweep(); err != nil {
			return nil, err
		}
		return s.object(handle)
	case err != nil:
		return nil, explain(fmt.Sprintf("reading %#x", uint32(handle)), err)
	}
	return &o, nil
}

// qualify returns the qualified name of a child (TPM 2.0 part 1, "Qualified Name").
func qualify(parent, name []byte) []byte {
	sum := sha256.Sum256(slices.Concat(parent, name))
	return append([]byte{0, byte(tpm2.TPMAlgSHA256)}, sum[:]...)
}

func ownerName() []byte { return tpm2.HandleName(tpm2.TPMRHOwner).Buffer }

// parent returns the qualified name of our parent, or nil if there is none.
func (s *Session) parent() ([]byte, error) {
	o, err := s.object(s.parentHandle())
	if o == nil {
		return nil, err
	}
	if !parentMould.made(o) || !bytes.Equal(o.qualified, qualify(ownerName(), o.name)) {
		return nil, foreignObject(s.parentHandle())
	}
	return o.qualified, nil
}

// key returns our key in slot, or nil. It is ours if it has our template and is a
// child of parent; with no parent, the template alone counts.
func (s *Session) key(slot Slot, parent []byte) (*Key, error) {
	o, err := s.object(s.handle(slot))
	if o == nil {
		return nil, err
	}
	if !keyMould.made(o) || parent != nil && !bytes.Equal(o.qualified, qualify(parent, o.name)) {
		return nil, foreignObject(s.handle(slot))
	}
	return s.tpm.newKey(slot, o)
}

func (s *Session) owner() (tpm2.AuthHandle, error) {
	password, err := s.tpm.ownerPassword()
	return tpm2.AuthHandle{Handle: tpm2.TPMRHOwner, Auth: tpm2.PasswordAuth(password)}, err
}

func (t *TPM) ownerPassword() ([]byte, error) {
	if t.OwnerAuthFile == "" {
		return nil, nil
	}
	password, err := os.ReadFile(t.OwnerAuthFile)
	if err != nil {
		return nil, fmt.Errorf("%w (%w)", ErrOwnerAuth, err)
	}
	// An editor adds a line end, and on Windows perhaps a byte order mark.
	password = bytes.TrimSuffix(bytes.TrimSuffix(bytes.TrimPrefix(password, []byte("\ufeff")), []byte("\n")), []byte("\r"))
	if len(password) > 64 {
		return nil, fmt.Errorf("%w (%s is longer than a TPM's password can be)", ErrOwnerAuth, t.OwnerAuthFile)
	}
	return password, nil
}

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

// MakeParent puts the parent at its empty handle. It is a primary, so it comes
// back the same, and adopts the keys that it had; any other key is foreign.
func (s *Session) MakeParent() (err error) {
	owner, err := s.owner()
	if err != nil {
		return err
	}
	if err := s.sweep(); err != nil {
		return err
	}
	rsp, err := tpm2.CreatePrimary{PrimaryHandle: owner, InPublic: parentTemplate()}.Execute(s.wire)
	if err != nil {
		return explainOwner("making the parent key", err)
	}
	defer s.release(rsp.ObjectHandle, &err)
	for _, slot := range []Slot{Home, Next} {
		if _, err := s.key(slot, qualify(ownerName(), rsp.Name.Buffer)); err != nil {
			return err
		}
	}
	return s.evictControl("storing the parent key", rsp.ObjectHandle, s.parentHandle())
}

// MakeKey makes a new key in an empty slot.
func (s *Session) MakeKey(slot Slot) (*Key, error) {
	if err := s.sweep(); err != nil {
		return nil, err
	}
	rsp, err := tpm2.Create{ParentHandle: open(s.parentHandle()), InPublic: keyMould.template(nil, nil)}.Execute(s.wire)
	if err != nil {
		return nil, explain("making a key", err)
	}
	return s.install(rsp.OutPublic, rsp.OutPrivate, slot)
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
	return s.install(tpm2.BytesAs2B[tpm2.TPMTPublic](k.area), private, 1-k.slot)
}

func (s *Session) install(area tpm2.TPM2BPublic, private tpm2.TPM2BPrivate, slot Slot) (_ *Key, err error) {
	rsp, err := tpm2.Load{ParentHandle: open(s.parentHandle()), InPublic: area, InPrivate: private}.Execute(s.wire)
	if err != nil {
		return nil, explain("loading the key", err)
	}
	defer s.release(rsp.ObjectHandle, &err)
	if err := s.evictControl("storing the key", rsp.ObjectHandle, s.handle(slot)); err != nil {
		return nil, err
	}
	return s.tpm.newKey(slot, &object{area: area.Bytes(), name: rsp.Name.Buffer})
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
