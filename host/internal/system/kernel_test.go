package system

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func write(t *testing.T, root string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestKernel(t *testing.T) {
	k := &Kernel{Root: t.TempDir()}
	devices := func(received, sent string) string {
		return "\n\n eth0: 99" + received + " 0 0 0 0 0 0 0 9 0 0 0 0 0 0 0\nmacsec0: " + received + " 0 0 0 0 0 0 0 " + sent + " 0 0 0 0 0 0 0\n"
	}
	if k.SecureBoot() || k.Sample("") != nil {
		t.Error("something came of nothing")
	}
	write(t, k.Root, map[string]string{
		secureBootVariable: "\x06\x00\x00\x00\x01", "proc/uptime": "90.5 12\n", "proc/meminfo": "MemTotal: 1000 kB\nMemAvailable: 250 kB\n",
		"proc/stat": "cpu 100 0 100 100 0 0 0 0 0 0\n", "proc/net/dev": devices("1000", "500"),
	})
	if !k.SecureBoot() || k.Uptime() != 90500*time.Millisecond || k.Sample("macsec0") != nil {
		t.Errorf("%+v", k)
	}
	write(t, k.Root, map[string]string{secureBootVariable: "\x06\x00\x00\x00\x00", "proc/stat": "cpu 150 0 150 300 100 0 0 0 0 0\n", "proc/net/dev": devices("101000", "3")})
	k.last.at = time.Now().Add(-1000 * time.Second)
	if s := k.Sample("macsec0"); k.SecureBoot() || s.Cpu != 0.25 || s.Memory != 0.75 || s.Rx < 90 || s.Rx > 100 || s.Tx != 0 {
		t.Errorf("%v", s)
	}
}
