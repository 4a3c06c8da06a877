package rig

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"fleetidentity/broker/brokertest"
)

// BrokerDir is the broker's folder, within a site's.
const BrokerDir = "fleet"

// A Site is a folder in which commands run, and the processes started there.
// Paths are relative to it, which keeps those of sockets short.
type Site struct {
	Dir           string
	Public, Admin string // the broker's addresses, the same across restarts
	Path          string
	Env           []string

	mu        sync.Mutex
	processes []*Process
}

// NewSite returns a site in dir. Nothing runs yet.
func NewSite(dir string) (*Site, error) {
	path, err := Build()
	if err != nil {
		return nil, err
	}
	s := &Site{Dir: dir, Public: FreeAddress(), Admin: FreeAddress(), Path: path + ":" + os.Getenv("PATH") + ":/usr/sbin"}
	s.Env = []string{
		"PATH=" + s.Path, "HOME=" + dir, "TZ=UTC", "STEPPATH=" + filepath.Join(dir, "step"),
		"FLEETCTL_URL=https://" + s.Admin, "FLEETCTL_CREDS=" + filepath.Join(BrokerDir, "admin"),
	}
	return s, nil
}

var handedOut sync.Map

// FreeAddress returns a loopback address below the range that the kernel hands
// to clients, so that none takes it while its server restarts.
func FreeAddress() string {
	for {
		address := fmt.Sprintf("127.0.0.1:%d", 12000+rand.IntN(20000))
		if _, taken := handedOut.LoadOrStore(address, true); taken {
			continue
		}
		if listener, err := net.Listen("tcp", address); err == nil {
			listener.Close()
			return address
		}
	}
}

// Command returns a command that runs on the site.
func (s *Site) Command(args ...string) *exec.Cmd {
	cmd := &exec.Cmd{Args: args, Dir: s.Dir, Env: s.Env, Err: fmt.Errorf("%s is not installed", args[0])}
	for _, dir := range filepath.SplitList(s.Path) {
		if path, err := exec.LookPath(filepath.Join(dir, args[0])); err == nil {
			cmd.Path, cmd.Err = path, nil
			break
		}
	}
	return cmd
}

// Run runs a command to its end and returns its standard output.
func (s *Site) Run(args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := s.Command(args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%.4000s", strings.Join(args, " "), err, &stderr)
	}
	return string(out), err
}

// Start runs a command in the background, until the site closes at the latest.
func (s *Site) Start(args ...string) (*Process, error) {
	p, err := start(s.Command(args...))
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.processes = append(s.processes, p)
	}
	return p, err
}

// Close ends the site's processes.
func (s *Site) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	var stopping sync.WaitGroup
	for _, p := range s.processes {
		stopping.Go(p.Stop)
	}
	stopping.Wait()
}

// File returns the path of one of the site's files.
func (s *Site) File(name string) string { return filepath.Join(s.Dir, name) }

func (s *Site) has(name string) bool {
	_, err := os.Stat(s.File(name))
	return err == nil
}

// InitBroker makes the broker's folder, unless it exists.
func (s *Site) InitBroker() (err error) {
	if !s.has(BrokerDir) {
		_, err = s.Run("fleet-broker", "init", "--dir", BrokerDir, "--name", "127.0.0.1", "--name", "localhost")
	}
	return err
}

// Broker starts the broker, with more flags, and waits until it listens.
func (s *Site) Broker(flags ...string) (*Process, error) {
	if err := s.InitBroker(); err != nil {
		return nil, err
	}
	return s.startUntil("msg=listening", append([]string{"fleet-broker", "serve", "--dir", BrokerDir, "--listen", s.Public, "--admin-listen", s.Admin}, flags...)...)
}

func (s *Site) startUntil(pattern string, args ...string) (*Process, error) {
	p, err := s.Start(args...)
	if err == nil {
		_, err = p.Await(pattern)
	}
	return p, err
}

// Host returns the arguments that run a host command on a machine, with more flags.
func (s *Site) Host(command, machine string, flags ...string) []string {
	return append([]string{command, "--url", "https://" + s.Public, "--ca", filepath.Join(BrokerDir, "ca.pem"), "--tpm", Socket(machine)}, flags...)
}

// Enrol is the whole ceremony: the machine asks, and fleetctl approves its words.
func (s *Site) Enrol(machine string, hostFlags ...string) error {
	host, err := s.Start(s.Host("fleet-enrol", machine, hostFlags...)...)
	if err != nil {
		return err
	}
	words, err := host.Words()
	if err != nil {
		return err
	}
	if _, err := s.Run("fleetctl", "approve", words, "--name", machine); err != nil {
		return err
	}
	return host.Wait()
}

// SoftwareHosts returns a client for hosts whose keys are in memory. The broker must be running.
func (s *Site) SoftwareHosts() (*brokertest.Client, error) {
	client := &brokertest.Client{URL: "https://" + s.Public, AdminURL: "https://" + s.Admin}
	return client, client.Trust(s.File(BrokerDir))
}
