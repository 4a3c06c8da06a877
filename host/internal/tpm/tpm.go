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
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/google/go-tpm/tpm2"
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

	mu       sync.Mutex
	nvBuffer int // TPM_PT_NV_BUFFER_MAX, once asked
}

// Session is exclusive use of the TPM, for the length of one [TPM.Do].
type Session struct {
	tpm   *TPM
	wire  retrying
	swept bool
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

func (t *TPM) handle() uint32 {
	if t.Handle == 0 {
		return DefaultHandle
	}
	return t.Handle
}

func (t *TPM) patience() time.Duration {
	if t.Patience == 0 {
		return defaultPatience
	}
	return t.Patience
}

// retrying repeats a command that the TPM did not run and asks to be sent again.
type retrying struct {
	next     Transport
	patience time.Duration
}

func (r retrying) Send(command []byte) (response []byte, err error) {
	const tpm12Response = 0x00C4 // TPM_TAG_RSP_COMMAND
	done := persist(r.patience, func() bool {
		if response, err = r.next.Send(command); err != nil {
			return true
		}
		if len(response) < headerSize {
			err = errors.New("its answer is cut short")
			return true
		}
		switch responseCode(response) {
		case tpm2.TPMRCRetry, tpm2.TPMRCYielded, tpm2.TPMRCTesting, tpm2.TPMRCNVRate, tpm2.TPMRCNVUnavailable, tpm2.TPMRCCanceled:
			return false
		case tpm2.TPMRCInitialize:
			// Firmware starts a chip; nothing starts an emulator behind a socket.
			_, err = tpm2.Startup{StartupType: tpm2.TPMSUClear}.Execute(r.next)
			return err != nil
		}
		return true
	})
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w (%s)", ErrUnreadable, err.Error())
	case !done:
		return nil, fmt.Errorf("%w (%s)", ErrBusy, responseCode(response).Error())
	case binary.BigEndian.Uint16(response) == tpm12Response:
		return nil, ErrTPM12
	}
	return response, nil
}

func responseCode(response []byte) tpm2.TPMRC {
	return tpm2.TPMRC(binary.BigEndian.Uint32(response[6:]))
}

// persist calls try, with growing pauses, until it succeeds or limit has passed.
func persist(limit time.Duration, try func() bool) bool {
	start := time.Now()
	for pause := time.Millisecond; !try(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Since(start) >= limit {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// sweep flushes what a killed run left loaded. Without a resource manager the
// TPM has as few as three slots, and nothing else frees them.
func (s *Session) sweep() error {
	if s.swept {
		return nil
	}
	const firstTransient, firstSession = 0x80000000, 0x02000000
	for _, first := range []tpm2.TPMHandle{firstTransient, firstSession} {
		handles, err := s.handles(first)
		if err != nil {
			return err
		}
		for _, handle := range handles {
			if err := s.flush(handle); err != nil {
				return err
			}
		}
	}
	s.swept = true
	return nil
}

func (s *Session) flush(handle tpm2.TPMHandle) error {
	_, err := tpm2.FlushContext{FlushHandle: handle}.Execute(s.wire)
	return explain("unloading an object", err)
}

// release flushes handle on the way out of a function, whose own error comes first.
func (s *Session) release(handle tpm2.TPMHandle, err *error) {
	if flushErr := s.flush(handle); *err == nil {
		*err = flushErr
	}
}

// capability returns the list that TPM2_GetCapability gives, of up to count items of width words each.
func (s *Session) capability(doing string, kind tpm2.TPMCap, first, count uint32, width int) ([]uint32, error) {
	const listStart = 1 + 4 + 4 // after moreData, the capability and the count
	answer, err := s.raw(tpm2.TPMSTNoSessions, tpm2.TPMCCGetCapability, appendWords(nil, uint32(kind), first, count))
	if err == nil && (len(answer) < listStart || len(answer)-listStart != 4*width*int(binary.BigEndian.Uint32(answer[listStart-4:]))) {
		err = errIncomplete
	}
	if err != nil {
		return nil, explain(doing, err)
	}
	words := make([]uint32, (len(answer)-listStart)/4)
	_, err = binary.Decode(answer[listStart:], binary.BigEndian, words)
	return words, err
}

// handles lists the handles of first's type, from first up.
func (s *Session) handles(first tpm2.TPMHandle) (handles []tpm2.TPMHandle, err error) {
	words, err := s.capability("listing handles", tpm2.TPMCapHandles, uint32(first), 64, 1)
	for _, word := range words {
		handles = append(handles, tpm2.TPMHandle(word))
	}
	return handles, err
}

// properties returns the properties from first to last, which are of one group.
func (s *Session) properties(first, last tpm2.TPMPT) (map[tpm2.TPMPT]uint32, error) {
	words, err := s.capability("reading properties", tpm2.TPMCapTPMProperties, uint32(first), uint32(last-first)+1, 2)
	values := map[tpm2.TPMPT]uint32{}
	for pair := range slices.Chunk(words, 2) {
		values[tpm2.TPMPT(pair[0])] = pair[1]
	}
	return values, err
}

// open returns handle with its empty password. go-tpm insists on a name, though
// only an HMAC or policy session would use it, and asking for it costs a command.
func open(handle tpm2.TPMHandle) tpm2.AuthHandle {
	return tpm2.AuthHandle{Handle: handle, Name: tpm2.HandleName(handle), Auth: tpm2.PasswordAuth(nil)}
}
