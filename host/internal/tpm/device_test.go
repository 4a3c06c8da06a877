package tpm

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestMissingResourceManager(t *testing.T) {
	defer func(usual string) { sysfs = usual }(sysfs)
	sysfs = t.TempDir()
	for chip, version := range map[string]string{"tpm0": "1\n", "tpm1": "2\n"} {
		folder := filepath.Join(sysfs, chip)
		if err := errors.Join(os.Mkdir(folder, 0o700), os.WriteFile(filepath.Join(folder, "tpm_version_major"), []byte(version), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	for name, want := range map[string]error{"tpmrm0": ErrTPM12, "tpmrm1": ErrNoTPM, "tpmrm2": ErrNoTPM, "0": ErrNoTPM} {
		if _, err := (&TPM{Path: filepath.Join(t.TempDir(), name)}).Read(); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", name, err, want)
		}
	}
}
