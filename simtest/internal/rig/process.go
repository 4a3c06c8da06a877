package rig

import (
	"fmt"
	"os/exec"
	"regexp"
	"sync"
	"syscall"
	"time"
)

// Patience bounds every wait. It is long, because nothing that works comes near it.
const Patience = 3 * time.Minute

// maxOutput bounds what is kept of a process that logs every request.
const maxOutput = 1 << 20

// A Process runs in the background. Its two output streams are kept as one.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error // once done

	mu      sync.Mutex
	output  []byte
	read    int           // how far Await has come
	written chan struct{} // signals new output
}

func start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, done: make(chan struct{}), written: make(chan struct{}, 1)}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = p, p, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		p.err = cmd.Wait()
		close(p.done)
	}()
	return p, nil
}

// Write takes the process's output.
func (p *Process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.output) < maxOutput {
		p.output = append(p.output, data...)
	}
	select {
	case p.written <- struct{}{}:
	default:
	}
	return len(data), nil
}

// Output returns what the process has written so far.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return string(p.output)
}

// Await waits for output that matches pattern and comes after the last match,
// and returns the pattern's last group.
func (p *Process) Await(pattern string) (string, error) {
	re, err := regexp.Compile("(?m)" + pattern)
	if err != nil {
		return "", err
	}
	for deadline, ended := time.After(Patience), false; ; {
		unread := p.Output()[p.read:]
		if at := re.FindStringIndex(unread); at != nil {
			p.read += at[1]
			return re.FindStringSubmatch(unread)[re.NumSubexp()], nil
		}
		if ended {
			return "", p.failure(fmt.Errorf("it never wrote %q", pattern))
		}
		select {
		case <-p.written:
		case <-p.done:
			ended = true
		case <-deadline:
			ended = true
		}
	}
}

// Words waits for a host to show its six words.
func (p *Process) Words() (string, error) { return p.Await(`fingerprint: ((?:\w+ ){5}\w+)\n`) }

// Wait waits for the process to end. Its error holds the output.
func (p *Process) Wait() error {
	select {
	case <-p.done:
		return p.failure(p.err)
	case <-time.After(Patience):
		return p.failure(fmt.Errorf("it still runs after %s", Patience))
	}
}

func (p *Process) failure(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w\n%s", p.cmd.Args, err, p.Output())
}

// Stop ends the process, gently at first.
func (p *Process) Stop() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // fails only if it has ended
	select {
	case <-p.done:
	case <-time.After(20 * time.Second):
		_ = p.cmd.Process.Kill()
		<-p.done
	}
}

// awaitReady polls a server that does not say when it listens.
func (p *Process) awaitReady(ready func() error) error {
	for deadline := time.Now().Add(Patience); ; {
		err := ready()
		if err == nil || time.Now().After(deadline) {
			return p.failure(err)
		}
		select {
		case <-p.done:
			return p.failure(err)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// PID returns the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Kill is kill -9.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only if it has ended
	<-p.done
}
