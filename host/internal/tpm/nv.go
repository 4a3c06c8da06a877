package tpm

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/google/go-tpm/tpm2"
)

const (
	// MaxCertificate is the size of each certificate index.
	MaxCertificate = 1024

	firstIndex = 0x01800100
)

func (c Copy) index() tpm2.TPMHandle { return tpm2.TPMHandle(firstIndex + c) }

// TPMA_NV (Part 2, 13.4).
const (
	nvOwnerWrite, nvAuthWrite = 1 << 1, 1 << 2
	nvOwnerRead, nvAuthRead   = 1 << 17, 1 << 18
	nvNoDA                    = 1 << 25
	nvWritten                 = 1 << 29
	nvPlatformCreate          = 1 << 30
)

// nvPublic returns a TPMS_NV_PUBLIC (Part 2, 13.5).
func nvPublic(index tpm2.TPMHandle, hash tpm2.TPMAlgID, attributes uint32, policy []byte, size int) []byte {
	public := appendWords(appendHalves(appendWords(nil, uint32(index)), uint16(hash)), attributes)
	return appendHalves(appendSized(public, policy), uint16(size))
}

// definition lets the index authorise its own reads and writes, so renewal goes on
// after someone sets an owner password. state is nvWritten or 0.
func (c Copy) definition(state uint32) []byte {
	return nvPublic(c.index(), tpm2.TPMAlgSHA256, nvAuthRead|nvAuthWrite|nvOwnerRead|nvOwnerWrite|nvNoDA|state, nil, MaxCertificate)
}

// nvIndex is the public side of an NV index.
type nvIndex struct {
	public     []byte // TPMS_NV_PUBLIC
	attributes uint32
	size       int
}

// has is false for nil.
func (i *nvIndex) has(attribute uint32) bool { return i != nil && i.attributes&attribute != 0 }

// index returns nil if, and only if, the TPM says that the index is not defined.
func (s *Session) index(index tpm2.TPMHandle) (*nvIndex, error) {
	const shortest = 4 + 2 + 4 + 2 + 2
	answer, err := s.raw(tpm2.TPMSTNoSessions, tpm2.TPMCCNVReadPublic, appendWords(nil, uint32(index)))
	public, _ := cutSized(answer)
	switch {
	case errors.Is(err, tpm2.TPMRCHandle):
		return nil, nil
	case err != nil || len(public) < shortest:
		return nil, explain("reading an NV index", cmp.Or(err, errIncomplete))
	}
	return &nvIndex{public, binary.BigEndian.Uint32(public[6:]), int(binary.BigEndian.Uint16(public[len(public)-2:]))}, nil
}

// ownIndex is index for one of our two, and fails if it is not as we define it.
func (s *Session) ownIndex(c Copy) (*nvIndex, error) {
	index, err := s.index(c.index())
	if index != nil && !bytes.Equal(index.public, c.definition(index.attributes&nvWritten)) {
		return nil, foreignIndex(c.index())
	}
	return index, err
}

// chunk returns how many bytes one NV command can carry.
func (s *Session) chunk() (int, error) {
	if s.tpm.nvBuffer == 0 {
		p, err := s.properties(tpm2.TPMPTNVBufferMax, tpm2.TPMPTNVBufferMax)
		if err != nil {
			return 0, err
		}
		// The earliest TPM 2.0 chips lack the property; every chip takes 512 bytes.
		if s.tpm.nvBuffer = min(int(p[tpm2.TPMPTNVBufferMax]), MaxCertificate); s.tpm.nvBuffer == 0 {
			s.tpm.nvBuffer = 512
		}
	}
	return s.tpm.nvBuffer, nil
}

// readIndex appends to data until it has size bytes. A refusal is go-tpm's response code.
func (s *Session) readIndex(auth, index tpm2.TPMHandle, password, data []byte, size, chunk int) ([]byte, error) {
	for len(data) < size {
		n := min(chunk, size-len(data))
		answer, err := s.authorised(tpm2.TPMCCNVRead, password, appendHalves(nil, uint16(n), uint16(len(data))), auth, index)
		if err != nil {
			return nil, err
		}
		part, _ := cutSized(skip(answer, 4))
		if len(part) != n {
			return nil, errIncomplete
		}
		data = append(data, part...)
	}
	return data, nil
}

// derLength returns the length of the certificate that data starts with, or 0.
// Every certificate that fits an index is a SEQUENCE with a two-byte length.
func derLength(data []byte) int {
	if len(data) < 4 || data[0] != 0x30 || data[1] != 0x82 {
		return 0
	}
	if n := 4 + int(binary.BigEndian.Uint16(data[2:])); n <= MaxCertificate {
		return n
	}
	return 0
}

// certificate returns nil for a copy that is missing, unwritten or not DER.
//
// The empty password of a stranger's index must never be tried: that can count
// towards a lockout. The owner's never does. So the owner reads, which beside a key
// of ours saves asking for the definition, or else the definition is checked first.
func (s *Session) certificate(c Copy, hasKey bool) ([]byte, error) {
	reader := tpm2.TPMRHOwner
	if !hasKey || s.tpm.ownerHasPassword {
		if index, err := s.ownIndex(c); !index.has(nvWritten) {
			return nil, err
		}
		reader = c.index()
	}
	chunk, err := s.chunk()
	if err != nil {
		return nil, err
	}
	data, err := s.readIndex(reader, c.index(), nil, nil, chunk, chunk)
	size := derLength(data)
	if size > 0 {
		if data, err = s.readIndex(reader, c.index(), nil, data, size, chunk); err == nil {
			return data[:size], nil
		}
	}
	switch {
	case reader == tpm2.TPMRHOwner && wrongPassword(err):
		s.tpm.ownerHasPassword = true
		return s.certificate(c, hasKey)
	case errors.Is(err, tpm2.TPMRCHandle), errors.Is(err, tpm2.TPMRCNVUninitialized):
		return nil, nil
	case err == nil || refused(err):
		if _, err := s.ownIndex(c); err != nil {
			return nil, err
		}
	}
	return nil, explain("reading the certificate", err)
}

// Reserve defines a copy's index unless it is there, which proves that there is room.
func (s *Session) Reserve(c Copy) error {
	if public, err := s.ownIndex(c); public != nil || err != nil {
		return err
	}
	owner, err := s.owner()
	if err != nil {
		return err
	}
	_, err = tpm2.NVDefineSpace{AuthHandle: owner, PublicInfo: tpm2.BytesAs2B[tpm2.TPMSNVPublic](c.definition(0))}.Execute(s.wire)
	return explainOwner(fmt.Sprintf("defining NV index 0x%08x", uint32(c.index())), err)
}

// Write replaces one copy and reads it back. A power cut can tear the copy or
// delete its index, so the other copy must be good.
func (s *Session) Write(c Copy, der []byte) error {
	if len(der) == 0 || derLength(der) != len(der) {
		return fmt.Errorf("a certificate of %d bytes does not fit the TPM's index, which takes 260 to %d: check the CA's template", len(der), MaxCertificate)
	}
	if err := s.Reserve(c); err != nil {
		return err
	}
	chunk, err := s.chunk()
	if err != nil {
		return err
	}
	padded := make([]byte, MaxCertificate)
	copy(padded, der)
	for at := 0; at < len(padded); at += chunk {
		data := appendSized(nil, padded[at:min(at+chunk, len(padded))])
		if _, err := s.authorised(tpm2.TPMCCNVWrite, nil, appendHalves(data, uint16(at)), c.index(), c.index()); err != nil {
			return explain("writing the certificate", err)
		}
	}
	back, err := s.readIndex(c.index(), c.index(), nil, nil, MaxCertificate, chunk)
	if err == nil && !bytes.Equal(back, padded) {
		err = errors.New("it differs from what was written")
	}
	return explain("reading the certificate back", err)
}
