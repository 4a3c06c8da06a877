// Package simtpm serves the reference TPM 2.0 simulator on a Unix socket, which
// the host commands take as --tpm. It needs cgo, and no shipped binary imports it.
//
// A process can hold one simulator: a second [New] blocks until the first is
// closed. For several machines at once, run the simtpmd command once for each.
package simtpm

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"

	"github.com/google/go-tpm-tools/simulator"
)

const (
	headerSize = 10
	maxCommand = 4096
)

// TPM is a newly manufactured, started TPM. Its state lives in memory.
type TPM struct {
	mu       sync.Mutex
	sim      *simulator.Simulator
	listener net.Listener
}

// New returns an empty TPM that is reached through [TPM.Send].
func New() (*TPM, error) {
	sim, err := simulator.Get()
	return &TPM{sim: sim}, err
}

// Listen returns an empty TPM that also answers on a Unix socket at path.
func Listen(path string) (*TPM, error) {
	t, err := New()
	if err != nil {
		return nil, err
	}
	if t.listener, err = net.Listen("unix", path); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	go func() {
		for {
			conn, err := t.listener.Accept()
			if err != nil {
				return
			}
			go t.serve(conn)
		}
	}()
	return t, nil
}

func (t *TPM) serve(conn net.Conn) {
	defer conn.Close()
	buf := make([]byte, maxCommand)
	for {
		if _, err := io.ReadFull(conn, buf[:headerSize]); err != nil {
			return
		}
		size := binary.BigEndian.Uint32(buf[2:])
		if size < headerSize || size > maxCommand {
			return
		}
		if _, err := io.ReadFull(conn, buf[headerSize:size]); err != nil {
			return
		}
		response, err := t.Send(buf[:size])
		if err != nil {
			return
		}
		if _, err := conn.Write(response); err != nil {
			return
		}
	}
}

// Send runs one raw command.
func (t *TPM) Send(command []byte) ([]byte, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, err := t.sim.Write(command); err != nil {
		return nil, err
	}
	return io.ReadAll(t.sim)
}

// Reboot drops everything that is not persistent.
func (t *TPM) Reboot() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sim.Reset()
}

// Close removes the socket and discards the TPM.
func (t *TPM) Close() error {
	if t.listener != nil {
		t.listener.Close()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sim.Close()
}
