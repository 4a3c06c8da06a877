package tpm

import (
	"bytes"
	"fmt"
	"os"

	"github.com/google/go-tpm/tpm2"
)

func (s *Session) owner() (tpm2.AuthHandle, error) {
	password, err := s.tpm.ownerPassword()
	return tpm2.AuthHandle{Handle: tpm2.TPMRHOwner, Auth: tpm2.PasswordAuth(password)}, err
}

func (t *TPM) ownerPassword() ([]byte, error) {
	if t.OwnerAuthFile == "" {
		return nil, nil
	}
	password, err := os.ReadFile(t.OwnerAuthFile)
	if err != nil {
		return nil, fmt.Errorf("%w (%w)", ErrOwnerAuth, err)
	}
	// An editor adds a line end, and on Windows perhaps a byte order mark.
	password = bytes.TrimSuffix(bytes.TrimSuffix(bytes.TrimPrefix(password, []byte("\ufeff")), []byte("\n")), []byte("\r"))
	if len(password) > 64 {
		return nil, fmt.Errorf("%w (%s is longer than a TPM's password can be)", ErrOwnerAuth, t.OwnerAuthFile)
	}
	return password, nil
}
