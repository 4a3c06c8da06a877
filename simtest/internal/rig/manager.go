package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"fleetidentity/broker/brokertest"
)

// Files of a site's manager.
const (
	ManagerDir   = "manager"
	ManagerCreds = "manager-creds"
	ImageMap     = "images.map"
)

// buildManaged is apart from [Build], since these are slow to link and few tests need them.
var buildManaged = sync.OnceValue(func() error {
	root, err := Root()
	if err != nil || os.Getenv("FLEET_BIN") != "" {
		return err
	}
	// go test reuses a pass until a file that the test looked at changes.
	_ = filepath.WalkDir(filepath.Join(root, "manager"), func(string, os.DirEntry, error) error { return nil })
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", "build/simtest/", "./manager/fleet-manager", "./host/fleet-agent", "./host/fleet-hostapi")
	build.Dir = root
	if text, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building the manager: %w\n%s", err, text)
	}
	return nil
})

// Manager starts a manager for agents at address, with more flags, and waits until
// it listens. The broker must be running.
func (s *Site) Manager(address string, flags ...string) (*Process, error) {
	if err := buildManaged(); err != nil {
		return nil, err
	}
	if !s.has(ManagerCreds) {
		s.Env = append(s.Env, "FLEET_MANAGER_DIR="+ManagerDir)
		if _, err := s.Run("fleetctl", "admin", "add", "manager", "--role", "manager", "--server-name", "127.0.0.1", "--out", ManagerCreds); err != nil {
			return nil, err
		}
	}
	return s.startUntil("msg=listening", append([]string{
		"fleet-manager", "serve", "--broker", "https://" + s.Admin, "--creds", ManagerCreds, "--name", "127.0.0.1",
		"--listen", address, "--console-listen", "127.0.0.1:0", "--nginx-map", ImageMap, "--map-reload", "true",
	}, flags...)...)
}

// SoftwareHosts returns a client for hosts whose keys are in memory. The broker must be running.
func (s *Site) SoftwareHosts() (*brokertest.Client, error) {
	client := &brokertest.Client{URL: "https://" + s.Public, AdminURL: "https://" + s.Admin}
	return client, client.Trust(s.File(BrokerDir))
}

// PID returns the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Kill is kill -9.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only if it has ended
	<-p.done
}
