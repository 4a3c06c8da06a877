package tpm

import (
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
	h.NVBuffer, err = s.chunk()
	return h, err
}

func (s *Session) tryOwner() error {
	owner, err := s.owner()
	if err != nil {
		return err
	}
	rsp, err := tpm2.CreatePrimary{PrimaryHandle: owner, InPublic: tpm2.New2B(parentTemplate())}.Execute(s.wire)
	if err != nil {
		return explainOwner("making a trial key", err)
	}
	return s.flush(rsp.ObjectHandle)
}
