// Package tpmtest gives tests a TPM that can misbehave, and the means to do to it
// what other software, or bad luck, might.
package tpmtest

import (
	"encoding/binary"
	"slices"
	"sync"
	"testing"

	"github.com/google/go-tpm/tpm2"

	"fleetidentity/host/internal/tpm"
	"fleetidentity/simtest/simtpm"
)

// The handles of the default layout.
const (
	Home, Parent, Next = 0x81000100, 0x81000101, 0x81000102
	Main, Backup       = 0x01800100, 0x01800101
)

// Command is a raw TPM command.
type Command []byte

func (c Command) code() tpm2.TPMCC { return tpm2.TPMCC(binary.BigEndian.Uint32(c[6:])) }

// Writes returns the NV index that c writes to, or 0.
func (c Command) Writes() uint32 {
	if c.code() != tpm2.TPMCCNVWrite {
		return 0
	}
	return binary.BigEndian.Uint32(c[14:])
}

// Lasts reports whether c changes what outlives a reboot.
func (c Command) Lasts() bool {
	return slices.Contains([]tpm2.TPMCC{
		tpm2.TPMCCNVWrite, tpm2.TPMCCNVDefineSpace, tpm2.TPMCCNVUndefineSpace, tpm2.TPMCCEvictControl, tpm2.TPMCCClear, tpm2.TPMCCHierarchyChanegAuth,
	}, c.code())
}

// Answer returns a response that is only a response code.
func Answer(code uint32) []byte {
	return binary.BigEndian.AppendUint32([]byte{0x80, 0x01, 0, 0, 0, 10}, code)
}

// Chip is a tpm.Transport. Its other methods go around Hook and are not logged.
type Chip struct {
	// NVBuffer, if set, is the size that the chip reports and enforces.
	NVBuffer int
	// Hook, if set, handles each command, and calls run to have it carried out.
	Hook func(c Command, run func() ([]byte, error)) ([]byte, error)
	Log  []Command

	t        testing.TB
	mu       sync.Mutex
	raw      tpm.Transport
	sim      *simtpm.TPM
	password []byte
}

// New returns an empty simulated TPM. A process can have one at a time.
func New(t testing.TB) *Chip {
	t.Helper()
	sim, err := simtpm.New()
	return simulated(t, sim, err)
}

// Listen is New, and the TPM also answers, with no faults, on a socket at path.
func Listen(t testing.TB, path string) *Chip {
	t.Helper()
	sim, err := simtpm.Listen(path)
	return simulated(t, sim, err)
}

func simulated(t testing.TB, sim *simtpm.TPM, err error) *Chip {
	t.Helper()
	c := &Chip{t: t, raw: sim, sim: sim}
	c.must(nil, err)
	t.Cleanup(func() { sim.Close() })
	return c
}

// TPM returns a new view of the chip, as a new process would have.
func (c *Chip) TPM() *tpm.TPM { return &tpm.TPM{Transport: c} }

// Send implements tpm.Transport.
func (c *Chip) Send(command []byte) ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.Log = append(c.Log, command)
	run := func() ([]byte, error) { return c.limited(command) }
	if c.Hook != nil {
		return c.Hook(command, run)
	}
	return run()
}

func (c *Chip) limited(command Command) ([]byte, error) {
	if c.NVBuffer == 0 {
		return c.raw.Send(command)
	}
	if code := command.code(); code == tpm2.TPMCCNVRead || code == tpm2.TPMCCNVWrite {
		// After the header, two handles and the authorisations, both begin with a size.
		parameters := command[22+binary.BigEndian.Uint32(command[18:]):]
		if int(binary.BigEndian.Uint16(parameters)) > c.NVBuffer {
			c.t.Errorf("an NV command carries more than the buffer's %d bytes", c.NVBuffer)
			return Answer(uint32(tpm2.TPMRCValue)), nil
		}
	}
	response, err := c.raw.Send(command)
	if command.code() == tpm2.TPMCCGetCapability && tpm2.TPMPT(binary.BigEndian.Uint32(command[14:])) == tpm2.TPMPTNVBufferMax && len(response) >= 27 {
		binary.BigEndian.PutUint32(response[23:], uint32(c.NVBuffer))
	}
	return response, err
}

// Changes counts the logged commands that change what outlives a reboot.
func (c *Chip) Changes() int {
	return len(slices.DeleteFunc(slices.Clone(c.Log), func(c Command) bool { return !c.Lasts() }))
}

// Reboot drops whatever is loaded.
func (c *Chip) Reboot() { c.t.Helper(); c.must(nil, c.sim.Reboot()) }

func (c *Chip) must(_ any, err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}
