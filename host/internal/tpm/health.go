package tpm

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/google/go-tpm/tpm2"

	"fleetidentity/internal/protocol"
)

// Health is what a TPM says about itself.
type Health struct {
	Manufacturer, Firmware string
	NVBuffer               int
	FreeHandles            int // an estimate, by the TPM, of how many more keys it can keep
	// LockedOut does not stop our keys, which are exempt from the lockout.
	LockedOut bool
	// Owner is why the owner's commands would fail, or nil.
	Owner error
	// Indices is why the certificate's indices cannot be defined, or nil. It is known only if Owner is nil.
	Indices error
}

// Health changes nothing that lasts.
func (s *Session) Health() (Health, error) {
	fixed, err := s.properties(tpm2.TPMPTManufacturer, tpm2.TPMPTFirmwareVersion1)
	if err != nil {
		return Health{}, err
	}
	state, err := s.properties(tpm2.TPMPTPermanent, tpm2.TPMPTHRPersistentAvail)
	if err != nil {
		return Health{}, err
	}
	const inLockout = 1 << 9 // TPMA_PERMANENT
	vendor := binary.BigEndian.AppendUint32(nil, fixed[tpm2.TPMPTManufacturer])
	h := Health{
		Manufacturer: protocol.Clean(strings.TrimRight(string(vendor), "\x00")),
		Firmware:     fmt.Sprintf("%d.%d", fixed[tpm2.TPMPTFirmwareVersion1]>>16, fixed[tpm2.TPMPTFirmwareVersion1]&0xFFFF),
		FreeHandles:  int(state[tpm2.TPMPTHRPersistentAvail]),
		LockedOut:    state[tpm2.TPMPTPermanent]&inLockout != 0,
		Owner:        s.tryOwner(),
	}
	if h.Owner == nil {
		h.Indices = s.tryIndices(Backup, Main)
	}
	h.NVBuffer, err = s.chunk()
	return h, err
}

// tryIndices defines those that are missing, all at once, and deletes them again.
// No property tells how much NV memory is free.
func (s *Session) tryIndices(copies ...Copy) error {
	if len(copies) == 0 {
		return nil
	}
	public, err := s.ownIndex(copies[0])
	if public != nil || err != nil {
		return cmp.Or(err, s.tryIndices(copies[1:]...))
	}
	owner, err := s.owner()
	if err := cmp.Or(err, s.Reserve(copies[0])); err != nil {
		return err
	}
	rest := s.tryIndices(copies[1:]...)
	_, err = tpm2.NVUndefineSpace{AuthHandle: owner, NVIndex: open(copies[0].index())}.Execute(s.wire)
	return cmp.Or(rest, explainOwner("deleting a trial index", err))
}

func (s *Session) tryOwner() error {
	handle, _, err := s.loadParent()
	if err != nil {
		return err
	}
	return s.flush(handle)
}
