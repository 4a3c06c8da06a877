package tpmtest

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-tpm/tpm2/transport/linuxudstpm"
)

// Swtpm is a real swtpm process whose state is in Dir.
type Swtpm struct {
	*Chip
	Dir, Socket string

	cmd *exec.Cmd
}

// NewSwtpm returns a TPM that is switched off.
func NewSwtpm(t testing.TB) *Swtpm {
	t.Helper()
	dir, err := os.MkdirTemp("", "swtpm") // short enough for a socket's name
	s := &Swtpm{Chip: &Chip{t: t}, Dir: dir, Socket: filepath.Join(dir, "sock")}
	s.must(nil, err)
	t.Cleanup(func() {
		s.Kill()
		os.RemoveAll(dir)
	})
	return s
}

// Start switches it on.
func (s *Swtpm) Start() {
	s.t.Helper()
	s.cmd = exec.Command("swtpm", "socket", "--tpm2", "--tpmstate", "dir="+s.Dir,
		"--server", "type=unixio,path="+s.Socket, "--flags", "not-need-init,startup-clear")
	s.must(nil, s.cmd.Start())
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(2 * time.Millisecond) {
		conn, err := net.Dial("unix", s.Socket)
		if err == nil {
			conn.Close()
			break
		} else if time.Now().After(deadline) {
			s.t.Fatal(err)
		}
	}
	raw, err := linuxudstpm.Open(s.Socket)
	s.must(nil, err)
	s.raw = raw
}

// Kill cuts its power: there is no TPM2_Shutdown.
func (s *Swtpm) Kill() {
	if s.cmd != nil && s.cmd.Process != nil && s.cmd.Process.Kill() == nil {
		_ = s.cmd.Wait() // reports the signal
	}
}
