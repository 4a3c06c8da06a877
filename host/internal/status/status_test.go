package status

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestReadWhatWasWritten(t *testing.T) {
	path := filepath.Join(t.TempDir(), "status.json")
	if _, err := Read(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("without a file: %v", err)
	}
	if err := Write(path, Status{State: Up, MACsec: true}); err != nil {
		t.Fatal(err)
	}
	if s, err := Read(path); err != nil || s.State != Up || !s.MACsec {
		t.Errorf("got %+v, %v", s, err)
	}
	for _, bad := range []string{`{"version":2,"state":"up"}`, `{"version":1,`} {
		if err := os.WriteFile(path, []byte(bad), 0o644); err != nil {
			t.Fatal(err)
		}
		if s, err := Read(path); err == nil {
			t.Errorf("%s gives %+v", bad, s)
		}
	}
}
