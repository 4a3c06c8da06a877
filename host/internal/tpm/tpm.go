// Package tpm keeps a host's key and certificate in its TPM. docs/tpm.md gives
// the layout. The package knows how to change it; package identity decides when.
//
// A [TPM] holds nothing open. Each [TPM.Do] opens the device, takes the lock that
// every host command shares, and hands out a [Session]. A [Key] from
// [Session.Read] outlives its session and is a crypto.Signer.
//
// go-tpm's types do not leave this package.
package tpm

import (
	"cmp"
	"fmt"
	"sync"
	"time"
)

// LayoutVersion names the handles, templates, attributes and sizes of this
// package. Whatever differs from them is foreign, and is left alone.
const LayoutVersion = 1

const (
	// DefaultPath is the kernel's resource manager.
	DefaultPath = "/dev/tpmrm0"
	// DefaultHandle holds the signing key. Its parent and the next key follow it.
	DefaultHandle = 0x81000100

	defaultPatience = 15 * time.Second
	headerSize      = 10
)

// Transport carries one raw command to a TPM. It is the seam for every fault.
type Transport interface {
	Send(command []byte) ([]byte, error)
}

// TPM says how to reach a TPM. The zero value is the machine's own. It is safe
// for concurrent use once its fields are set.
type TPM struct {
	Path          string        // a device or a Unix socket; DefaultPath if empty
	Handle        uint32        // DefaultHandle if 0
	OwnerAuthFile string        // holds the owner password, if one is set
	Wait          time.Duration // how long to wait for Path to appear
	Patience      time.Duration // how long a command may be answered "busy"; 15 s if 0
	Transport     Transport     // replaces Path

	mu               sync.Mutex
	nvBuffer         int  // TPM_PT_NV_BUFFER_MAX, once asked
	ownerHasPassword bool // the empty one was refused
}

// Do runs f under the lock. f must not wait for the network, nor use a [Key]'s
// methods, which take the lock themselves.
func (t *TPM) Do(f func(*Session) error) error {
	if err := CheckHandle(t.handle()); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	s := &Session{tpm: t, wire: retrying{t.Transport, t.patience()}}
	if t.Transport == nil {
		d, err := t.open()
		if err != nil {
			return err
		}
		defer d.close()
		s.wire.next, s.swept = d, d.managed
	}
	return f(s)
}

// Read is [Session.Read] in a session of its own.
func (t *TPM) Read() (c Contents, err error) {
	err = t.Do(func(s *Session) error {
		c, err = s.Read()
		return err
	})
	return c, err
}

// CheckHandle reports whether handle and the two after it are the owner's to
// use, and clear of those that TCG reserves for storage and endorsement primaries.
func CheckHandle(handle uint32) error {
	for _, free := range [][2]uint32{{0x81000100, 0x8100FFFF}, {0x81010100, 0x817FFFFF}} {
		if handle >= free[0] && handle <= free[1]-2 {
			return nil
		}
	}
	return fmt.Errorf("handle %#x cannot hold the key: choose one in 0x81000100-0x8100fffd or 0x81010100-0x817ffffd", handle)
}

func (t *TPM) handle() uint32          { return cmp.Or(t.Handle, DefaultHandle) }
func (t *TPM) patience() time.Duration { return cmp.Or(t.Patience, defaultPatience) }
