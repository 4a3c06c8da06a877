package tpm_test

import (
	"crypto"
	"crypto/ecdsa"
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	"fleetidentity/host/internal/tpm"
	"fleetidentity/host/internal/tpm/tpmtest"
)

// FuzzRead has the TPM answer one command with anything.
func FuzzRead(f *testing.F) {
	chip := tpmtest.New(f)
	provision(f, chip.TPM())
	fuzzAnswers(f, chip, func(device *tpm.TPM) error { return second(device.Read()) }, func(t *testing.T, device *tpm.TPM) {
		contents, _ := device.Read()
		for _, der := range contents.Certificates {
			if der != nil && (len(der) > tpm.MaxCertificate || len(der) != 4+int(der[2])<<8+int(der[3])) {
				t.Errorf("read %x", der)
			}
		}
	})
}

// FuzzMake does the same to the commands that make and use keys.
func FuzzMake(f *testing.F) {
	use := func(device *tpm.TPM) error {
		var key *tpm.Key
		if err := device.Do(func(s *tpm.Session) (err error) {
			if err = s.MakeParent(); err == nil {
				key, err = s.MakeKey(tpm.Home)
			}
			return err
		}); err != nil {
			return err
		}
		digest := make([]byte, 32)
		if signature, err := key.Sign(nil, digest, crypto.SHA256); err == nil && !ecdsa.VerifyASN1(key.Public().(*ecdsa.PublicKey), digest, signature) {
			return errBadSignature
		}
		return second(device.EK())
	}
	fuzzAnswers(f, tpmtest.New(f), use, func(t *testing.T, device *tpm.TPM) {
		if errors.Is(use(device), errBadSignature) {
			t.Error(errBadSignature)
		}
	})
}

var errBadSignature = errors.New("a signature that does not verify was passed on")

// fuzzAnswers records the chip's answers to use, and runs check with one of them replaced.
func fuzzAnswers(f *testing.F, chip *tpmtest.Chip, use func(*tpm.TPM) error, check func(*testing.T, *tpm.TPM)) {
	var responses [][]byte
	chip.Hook = func(_ tpmtest.Command, run func() ([]byte, error)) ([]byte, error) {
		response, err := run()
		f.Add(uint8(len(responses)), response)
		f.Add(uint8(len(responses)), response[:min(len(response), 12)])
		responses = append(responses, response)
		return response, err
	}
	ok(f, use(chip.TPM()))
	f.Fuzz(func(t *testing.T, at uint8, response []byte) {
		script := slices.Clone(responses)
		script[int(at)%len(script)] = response
		check(t, &tpm.TPM{Transport: (*scripted)(&script), Patience: time.Nanosecond})
	})
}

type scripted [][]byte

func (s *scripted) Send([]byte) (response []byte, err error) {
	if len(*s) == 0 {
		return nil, io.EOF
	}
	response, *s = (*s)[0], (*s)[1:]
	return response, nil
}
