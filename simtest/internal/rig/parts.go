package rig

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport/linuxudstpm"
)

// Socket returns where a machine's TPM listens.
func Socket(machine string) string { return machine + ".tpm" }

// Simulator gives a machine an empty simulated TPM.
func (s *Site) Simulator(machine string) (*Process, error) {
	return s.startUntil("^ready", "simtpmd", Socket(machine))
}

// Swtpm gives a machine a swtpm, whose state outlasts it in the folder MACHINE.state.
func (s *Site) Swtpm(machine string) (*Process, error) {
	state := s.File(machine + ".state")
	if err := os.MkdirAll(state, 0o700); err != nil {
		return nil, err
	}
	// The control socket is the one that tpm2-tools expects beside the other.
	p, err := s.Start("swtpm", "socket", "--tpm2", "--tpmstate", "dir="+state, "--flags", "not-need-init,startup-clear",
		"--server", "type=unixio,path="+Socket(machine), "--ctrl", "type=unixio,path="+Socket(machine)+".ctrl")
	if err != nil {
		return nil, err
	}
	return p, p.awaitReady(dial("unix", s.File(Socket(machine))))
}

func dial(network, address string) func() error {
	return func() error {
		conn, err := net.Dial(network, address)
		if err == nil {
			conn.Close()
		}
		return err
	}
}

// Wipe clears a machine's TPM, as its firmware's menu would. The EK stays.
func (s *Site) Wipe(machine string) error {
	tpm, err := linuxudstpm.Open(s.File(Socket(machine)))
	if err != nil {
		return err
	}
	defer tpm.Close()
	_, err = tpm2.Clear{AuthHandle: tpm2.AuthHandle{Handle: tpm2.TPMRHLockout, Auth: tpm2.PasswordAuth(nil)}}.Execute(tpm)
	return err
}

// Files of a site's step-ca.
const (
	StepConfig   = "step/config/ca.json"
	StepRoot     = "step/certs/root_ca.crt"
	StepPassword = "step-password"
)

// InitStepCA makes a stock step-ca that will listen on address. Its provisioner is named "admin".
func (s *Site) InitStepCA(address string) error {
	if err := os.WriteFile(s.File(StepPassword), []byte("for tests only"), 0o600); err != nil {
		return err
	}
	_, err := s.Run("step", "ca", "init", "--deployment-type", "standalone", "--name", "Test", "--dns", "127.0.0.1", "--address", address,
		"--provisioner", "admin", "--password-file", StepPassword)
	return err
}

// StepCA starts the step-ca that [Site.InitStepCA] made.
func (s *Site) StepCA(address string) (*Process, error) {
	p, err := s.Start("step-ca", StepConfig, "--password-file", StepPassword)
	if err != nil {
		return nil, err
	}
	return p, p.awaitReady(dial("tcp", address))
}

// Nginx starts nginx on address in front of the broker, with the configuration
// that we ship and the certificate in nginx/server.pem.
func (s *Site) Nginx(address string) (*Process, error) {
	root, err := Root()
	shipped, unread := os.ReadFile(filepath.Join(root, "deploy/nginx/fleet.conf"))
	if err := errors.Join(err, unread); err != nil {
		return nil, err
	}
	site := string(shipped)
	for from, to := range map[string]string{
		"server 127.0.0.1:8443": "server " + s.Public, "listen 443": "listen " + address, "broker.fleet.internal": "localhost",
		"/var/lib/fleet/cert/nginx": s.File("nginx"), "/etc/fleet/ca.pem": s.File(BrokerDir + "/ca.pem"),
	} {
		if !strings.Contains(site, from) {
			return nil, fmt.Errorf("deploy/nginx/fleet.conf no longer has %q", from)
		}
		site = strings.ReplaceAll(site, from, to)
	}
	config := "daemon off; pid nginx.pid; events {}\nhttp {\naccess_log off;\n"
	for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		config += kind + "_temp_path nginx/temp;\n"
	}
	if err := os.WriteFile(s.File("nginx.conf"), []byte(config+site+"}\n"), 0o600); err != nil {
		return nil, err
	}
	p, err := s.Start("nginx", "-p", s.Dir, "-c", "nginx.conf", "-e", "stderr")
	if err != nil {
		return nil, err
	}
	return p, p.awaitReady(dial("tcp", address))
}
