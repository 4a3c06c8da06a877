package tpmtest

import (
	"errors"
	"slices"

	"github.com/google/go-tpm/tpm2"
)

func auth(handle tpm2.TPMHandle, password []byte) tpm2.AuthHandle {
	return tpm2.AuthHandle{Handle: handle, Name: tpm2.HandleName(handle), Auth: tpm2.PasswordAuth(password)}
}

func named(handle uint32) tpm2.AuthHandle { return auth(tpm2.TPMHandle(handle), nil) }

func (c *Chip) owner() tpm2.AuthHandle { return auth(tpm2.TPMRHOwner, c.password) }

// SetOwnerPassword sets, changes or, with "", removes the owner's password.
func (c *Chip) SetOwnerPassword(password string) {
	c.t.Helper()
	c.must(tpm2.HierarchyChangeAuth{AuthHandle: c.owner(), NewAuth: tpm2.TPM2BAuth{Buffer: []byte(password)}}.Execute(c.raw))
	c.password = []byte(password)
}

// SetEndorsementPassword can be called once.
func (c *Chip) SetEndorsementPassword() {
	c.t.Helper()
	c.must(tpm2.HierarchyChangeAuth{AuthHandle: auth(tpm2.TPMRHEndorsement, nil), NewAuth: tpm2.TPM2BAuth{Buffer: []byte("private")}}.Execute(c.raw))
}

// Clear wipes the TPM as the firmware setup does. The EK stays the same.
func (c *Chip) Clear() {
	c.t.Helper()
	c.must(tpm2.Clear{AuthHandle: auth(tpm2.TPMRHPlatform, nil)}.Execute(c.raw))
	c.password = nil
}

// DisableStorage switches the storage hierarchy off, until the next reboot.
func (c *Chip) DisableStorage() {
	c.t.Helper()
	// go-tpm lacks TPM2_HierarchyControl: platform, empty password, owner, NO.
	response, err := c.raw.Send([]byte{
		0x80, 2, 0, 0, 0, 32, 0, 0, 1, 0x21, 0x40, 0, 0, 0x0C, 0, 0, 0, 9, 0x40, 0, 0, 9, 0, 0, 0, 0, 0, 0x40, 0, 0, 1, 0,
	})
	if c.must(nil, err); !slices.Equal(response[6:10], make([]byte, 4)) {
		c.t.Fatalf("TPM2_HierarchyControl: %x", response)
	}
}

// Undefine deletes an NV index, if it is there.
func (c *Chip) Undefine(index uint32) {
	c.t.Helper()
	if _, err := (tpm2.NVUndefineSpace{AuthHandle: c.owner(), NVIndex: named(index)}).Execute(c.raw); !errors.Is(err, tpm2.TPMRCHandle) {
		c.must(nil, err)
	}
}

// Overwrite writes into an NV index.
func (c *Chip) Overwrite(index uint32, offset int, data []byte) {
	c.t.Helper()
	for part := range slices.Chunk(data, 512) {
		c.must(tpm2.NVWrite{AuthHandle: c.owner(), NVIndex: named(index), Data: tpm2.TPM2BMaxNVBuffer{Buffer: part}, Offset: uint16(offset)}.Execute(c.raw))
		offset += len(part)
	}
}

func (c *Chip) define(index uint32, size int, password string) error {
	_, err := tpm2.NVDefineSpace{AuthHandle: c.owner(), Auth: tpm2.TPM2BAuth{Buffer: []byte(password)}, PublicInfo: tpm2.New2B(tpm2.TPMSNVPublic{
		NVIndex: tpm2.TPMHandle(index), NameAlg: tpm2.TPMAlgSHA256, DataSize: uint16(size),
		Attributes: tpm2.TPMANV{OwnerWrite: true, AuthRead: true, NoDA: password == ""},
	})}.Execute(c.raw)
	return err
}

// Define makes an index that is not in our layout. Wrong tries of a password count towards the lockout.
func (c *Chip) Define(index uint32, data []byte, password string) {
	c.t.Helper()
	c.must(nil, c.define(index, len(data), password))
	c.Overwrite(index, 0, data)
}

// DefineUnwritten makes an index that is not in our layout, and leaves it unwritten.
func (c *Chip) DefineUnwritten(index uint32) { c.t.Helper(); c.must(nil, c.define(index, 1024, "")) }

// Fill uses up the NV memory, and returns the indices that did it.
func (c *Chip) Fill() (indices []uint32) {
	index := uint32(0x01500000)
	for _, size := range []int{2048, 128, 1} {
		for ; c.define(index, size, "") == nil; index++ {
			indices = append(indices, index)
		}
	}
	return indices
}

// LockOut tries wrong passwords until the TPM locks itself.
func (c *Chip) LockOut() {
	c.t.Helper()
	const index = 0x01400000
	c.Define(index, []byte{1}, "secret")
	for range 1000 {
		if _, err := (tpm2.NVRead{AuthHandle: named(index), NVIndex: named(index), Size: 1}).Execute(c.raw); errors.Is(err, tpm2.TPMRCLockout) {
			return
		}
	}
	c.t.Fatal("the TPM does not lock out")
}

// Failures returns the TPM's count of wrong passwords.
func (c *Chip) Failures() uint32 {
	c.t.Helper()
	rsp, err := tpm2.GetCapability{Capability: tpm2.TPMCapTPMProperties, Property: uint32(tpm2.TPMPTLockoutCounter), PropertyCount: 1}.Execute(c.raw)
	c.must(nil, err)
	list, err := rsp.CapabilityData.Data.TPMProperties()
	c.must(nil, err)
	return list.TPMProperty[0].Value
}

// Litter loads a primary key and leaves it, as a killed program does. It returns the handle.
func (c *Chip) Litter() uint32 { c.t.Helper(); return c.primary(tpm2.ECCSRKTemplate) }

func (c *Chip) primary(template tpm2.TPMTPublic) uint32 {
	c.t.Helper()
	rsp, err := tpm2.CreatePrimary{PrimaryHandle: c.owner(), InPublic: tpm2.New2B(template)}.Execute(c.raw)
	c.must(nil, err)
	return uint32(rsp.ObjectHandle)
}

// Plant stores another program's key at handle. It is a primary; with lookAlike,
// one with the very template of our signing key.
func (c *Chip) Plant(handle uint32, lookAlike bool) {
	c.t.Helper()
	template := tpm2.ECCEKTemplate
	if lookAlike {
		template = tpm2.TPMTPublic{
			Type: tpm2.TPMAlgECC, NameAlg: tpm2.TPMAlgSHA256,
			ObjectAttributes: tpm2.TPMAObject{FixedTPM: true, FixedParent: true, SensitiveDataOrigin: true, UserWithAuth: true, NoDA: true, SignEncrypt: true},
			Parameters:       tpm2.NewTPMUPublicParms(tpm2.TPMAlgECC, &tpm2.TPMSECCParms{CurveID: tpm2.TPMECCNistP256}),
		}
	}
	c.Persist(c.primary(template), handle)
}

// Persist moves a loaded object to handle.
func (c *Chip) Persist(loaded, handle uint32) {
	c.t.Helper()
	c.must(tpm2.EvictControl{Auth: c.owner(), ObjectHandle: named(loaded), PersistentHandle: tpm2.TPMHandle(handle)}.Execute(c.raw))
	c.must(tpm2.FlushContext{FlushHandle: tpm2.TPMHandle(loaded)}.Execute(c.raw))
}

// Evict removes a persistent object.
func (c *Chip) Evict(handle uint32) {
	c.t.Helper()
	c.must(tpm2.EvictControl{Auth: c.owner(), ObjectHandle: named(handle), PersistentHandle: tpm2.TPMHandle(handle)}.Execute(c.raw))
}

// Persistent lists the persistent handles.
func (c *Chip) Persistent() []uint32 { c.t.Helper(); return c.handles(0x81000000) }

// Indices lists the NV indices.
func (c *Chip) Indices() []uint32 { c.t.Helper(); return c.handles(0x01000000) }

// Loaded lists the transient objects and the sessions.
func (c *Chip) Loaded() []uint32 {
	c.t.Helper()
	return append(c.handles(0x80000000), c.handles(0x02000000)...)
}

func (c *Chip) handles(first uint32) (handles []uint32) {
	c.t.Helper()
	rsp, err := tpm2.GetCapability{Capability: tpm2.TPMCapHandles, Property: first, PropertyCount: 64}.Execute(c.raw)
	c.must(nil, err)
	list, err := rsp.CapabilityData.Data.Handles()
	c.must(nil, err)
	for _, handle := range list.Handle {
		handles = append(handles, uint32(handle))
	}
	return handles
}
