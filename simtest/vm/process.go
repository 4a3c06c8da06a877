//go:build vm

package vm

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Patience bounds each wait. It suits emulation on a busy machine.
const Patience = 6 * time.Minute

// A namespace runs programs in a network of its own.
type namespace struct {
	t     *testing.T
	calls chan func()
	Dir   string // scratch space, with a path short enough for sockets
	Logs  string // build/vm/SCENARIO, which is kept
}

// newNamespace dedicates a thread to the new network. What that thread starts
// inherits the network and is killed with the thread, so even a test that times
// out leaves nothing behind.
func newNamespace(t *testing.T) *namespace {
	dir, err := os.MkdirTemp("", "fleet-vm-")
	check(t, err)
	check(t, os.Chmod(dir, 0o711)) // lldpd gives up root
	n := &namespace{t: t, calls: make(chan func()), Dir: dir, Logs: checkout("build/vm", strings.TrimPrefix(t.Name(), "Test"))}
	check(t, os.RemoveAll(n.Logs))
	check(t, os.MkdirAll(n.Logs, 0o755))
	unshared := make(chan error)
	go func() {
		runtime.LockOSThread()
		unshared <- syscall.Unshare(syscall.CLONE_NEWNET)
		for call := range n.calls {
			call()
		}
	}()
	check(t, <-unshared)
	t.Cleanup(func() {
		close(n.calls)
		check(t, os.RemoveAll(dir))
	})
	return n
}

func (n *namespace) inside(f func()) {
	done := make(chan struct{})
	n.calls <- func() { f(); close(done) }
	<-done
}

// Dial connects to an IP address and port of the site.
func (n *namespace) Dial(network, address string) (conn net.Conn, err error) {
	n.inside(func() { conn, err = net.DialTimeout(network, address, 10*time.Second) })
	return conn, err
}

func (n *namespace) start(cmd *exec.Cmd) (err error) {
	cmd.Dir = n.Dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	n.inside(func() { err = cmd.Start() })
	return err
}

// Try runs a program in the site and returns its standard output.
func (n *namespace) Try(args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(n.t.Context(), args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := n.start(cmd)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", strings.Join(args, " "), err, &stdout, &stderr)
	}
	return stdout.String(), err
}

// Run is Try for a program that must succeed.
func (n *namespace) Run(args ...string) string {
	n.t.Helper()
	out, err := n.Try(args...)
	check(n.t, err)
	return out
}

// A Process runs in the background until it is stopped or the test ends.
type Process struct {
	t     *testing.T
	cmd   *exec.Cmd
	ended chan struct{}
	log   string
	start int // where this run's output begins in the log
	read  int // how much of that output Expect has passed
}

// Start runs a program in the site, adding its output to the log NAME.log.
func (n *namespace) Start(name string, args ...string) *Process {
	n.t.Helper()
	p := &Process{t: n.t, cmd: exec.Command(args[0], args[1:]...), ended: make(chan struct{}), log: filepath.Join(n.Logs, name+".log")}
	log, err := os.OpenFile(p.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	check(n.t, err)
	defer log.Close()
	p.start = len(p.Output())
	p.cmd.Stdout, p.cmd.Stderr = log, log
	check(n.t, n.start(p.cmd))
	go func() {
		_ = p.cmd.Wait()
		close(p.ended)
	}()
	n.t.Cleanup(p.Kill)
	return p
}

// Kill ends the process and its children at once.
func (p *Process) Kill() {
	if p.Running() {
		_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL)
	}
	<-p.ended
}

// Running reports whether the process has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// Wait waits for the process to end by itself, and returns its exit code.
func (p *Process) Wait() int {
	p.t.Helper()
	Eventually(p.t, "the end of "+p.cmd.Args[0], func() bool { return !p.Running() })
	return p.cmd.ProcessState.ExitCode()
}

// Output is all that the process has printed; for a guest, its serial console.
func (p *Process) Output() string {
	p.t.Helper()
	return read(p.t, p.log)[p.start:]
}

// Skip makes the next Expect ignore all output so far.
func (p *Process) Skip() { p.read = len(p.Output()) }

// Expect waits for output that matches pattern, after the previous match. It
// returns the match and its groups.
func (p *Process) Expect(pattern string) []string {
	p.t.Helper()
	re := regexp.MustCompile(pattern)
	var match []string
	Eventually(p.t, fmt.Sprintf("%q in %s", pattern, p.log), func() bool {
		p.t.Helper()
		running := p.Running()
		text := p.Output()[p.read:]
		if match = re.FindStringSubmatch(text); match != nil {
			p.read += re.FindStringIndex(text)[1]
		} else if !running {
			p.t.Fatalf("%s ended without %q:\n%s", p.log, pattern, text[max(0, len(text)-2000):])
		}
		return match != nil
	})
	return match
}

// Eventually waits until done reports true, asking less often as time passes.
func Eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(min(10*time.Millisecond+time.Since(start)/10, 200*time.Millisecond)) {
		if time.Since(start) > Patience {
			t.Fatalf("waited %v for %s", Patience, what)
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return string(data)
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}
