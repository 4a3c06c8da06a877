package brokertest

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"fleetidentity/broker/internal/statedir"
	"fleetidentity/simtest/must"
)

// Process is the fleet-broker binary, for tests that kill it or weigh it.
type Process struct {
	*Client
	Dir, Binary string
	Cmd         *exec.Cmd

	t testing.TB
}

// NewProcess builds the broker. An empty dir stands for a new folder.
func NewProcess(t testing.TB, dir string) *Process {
	t.Helper()
	p := &Process{Client: &Client{}, Dir: dir, Binary: filepath.Join(t.TempDir(), "fleet-broker"), t: t}
	if out, err := exec.Command("go", "build", "-o", p.Binary, "fleetidentity/broker/fleet-broker").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	if dir == "" {
		p.Dir = t.TempDir()
		must.Get(statedir.Init(p.Dir, []string{"127.0.0.1"}, time.Now()))
	}
	t.Cleanup(p.Kill)
	return p
}

var listening = regexp.MustCompile(`msg=listening public=(\S+) admin=(\S+)`)

// Start returns once the broker listens, on new ports. A wrapper, such as prlimit, may run it.
func (p *Process) Start(wrapper ...string) {
	p.t.Helper()
	args := append(wrapper, p.Binary, "serve", "--dir", p.Dir, "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0")
	p.Cmd = exec.Command(args[0], args[1:]...)
	stderr := must.Get(p.Cmd.StderrPipe())
	if err := p.Cmd.Start(); err != nil {
		p.t.Fatal(err)
	}
	for lines := bufio.NewScanner(stderr); lines.Scan(); p.t.Log(lines.Text()) {
		if m := listening.FindStringSubmatch(lines.Text()); m != nil {
			go io.Copy(io.Discard, stderr) //nolint:errcheck // ends with the process
			p.URL, p.AdminURL = "https://"+m[1], "https://"+m[2]
			must.Get(0, p.Trust(p.Dir))
			return
		}
	}
	p.t.Fatal("the broker did not start")
}

// Kill is kill -9.
func (p *Process) Kill() {
	if p.Cmd != nil && p.Cmd.Process.Kill() == nil {
		_ = p.Cmd.Wait() // reports the signal
	}
}

// MemoryMB returns a figure of /proc/PID/status, such as VmRSS or VmHWM, in millions of bytes.
func (p *Process) MemoryMB(field string) int {
	status := must.Get(os.ReadFile("/proc/" + strconv.Itoa(p.Cmd.Process.Pid) + "/status"))
	return must.Get(strconv.Atoi(string(regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(status)[1]))) * 1024 / 1e6
}
