package tpm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/google/go-tpm/tpm2"
)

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
