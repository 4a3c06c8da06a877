package tpm

import (
	"slices"

	"github.com/google/go-tpm/tpm2"
)

// maxChain keeps the evidence well inside protocol.MaxBody.
const maxChain = 16 << 10

// vendorNV is the NV indices in which a vendor describes its EKs.
type vendorNV struct {
	*Session
	defined []tpm2.TPMHandle
}

func (nv vendorNV) chain() (chain [][]byte, err error) {
	total := 0
	for _, index := range nv.defined {
		if index < firstChainIndex || index > lastChainIndex {
			continue
		}
		data, err := nv.read(index)
		if total += len(data); err != nil || total > maxChain {
			return chain, err
		}
		if data != nil {
			chain = append(chain, data)
		}
	}
	return chain, nil
}

// index spares the TPM a question about what is not defined.
func (nv vendorNV) index(handle tpm2.TPMHandle) (*nvIndex, error) {
	if !slices.Contains(nv.defined, handle) {
		return nil, nil
	}
	return nv.Session.index(handle)
}

// read returns all of an index, or nil if the TPM will not give it.
func (nv vendorNV) read(handle tpm2.TPMHandle) ([]byte, error) {
	index, err := nv.index(handle)
	if index == nil {
		return nil, err
	}
	chunk, err := nv.chunk()
	if err != nil {
		return nil, err
	}
	// An index's own password is tried only if a wrong one cannot count towards a
	// lockout, or if there is no other way to one that the vendor made, and left empty.
	reader, password := handle, []byte(nil)
	if safe := index.has(nvNoDA) || index.has(nvPlatformCreate) && !index.has(nvOwnerRead); !safe || !index.has(nvAuthRead) {
		// Without the password's file the empty one is tried, and refused.
		reader = tpm2.TPMRHOwner
		password, _ = nv.tpm.ownerPassword()
	}
	data, err := nv.readIndex(reader, handle, password, nil, index.size, chunk)
	if refused(err) {
		return nil, nil
	}
	return data, explain("reading the EK certificate", err)
}
