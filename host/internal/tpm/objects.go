package tpm

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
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
