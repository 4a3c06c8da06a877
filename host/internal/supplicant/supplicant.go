// Package supplicant runs wpa_supplicant for EAP-TLS with a key in the TPM.
//
// [Start] launches one for a port and reports what it does as a stream of
// [Event] values. No method of [Process] waits for the supplicant, so one that
// hangs cannot hang its supervisor: answers arrive as events, in order.
package supplicant

import (
	"bufio"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/mdlayher/packet"
	"golang.org/x/sys/unix"

	"fleetidentity/host/internal/nic"
	"fleetidentity/internal/atomicfile"
)

// Config is what all supplicants of a machine share.
type Config struct {
	Program    string // wpa_supplicant's path
	Dir        string // for files and sockets; each port gets a folder in it
	TPM        string // the TPM's device
	CAFile     string
	RADIUSName string // the DNS name that the server's certificate must have
	MACsec     bool
	Log        *slog.Logger
}

// Credentials are what the supplicant presents.
type Credentials struct {
	Identity string // sent in the clear; the same for all of a host's certificates
	Chain    []byte // PEM, leaf first
	Key      []byte // TSS2 DER: wrapped by the TPM, and useless on any other
}

// Process is a running supplicant.
type Process struct {
	dir  string
	port nic.Link
	cmd  *exec.Cmd
	work sync.WaitGroup

	eapol *packet.Conn

	mu      sync.Mutex
	control *net.UnixConn // nil until attached
	exited  bool
}

// The provider must follow the default one, or it takes over all hashing.
const opensslConfig = `openssl_conf = init
[init]
providers = providers
[providers]
default = active
tpm2 = active
[active]
activate = 1
`

// file returns the supplicant's configuration. With fast_reauth, it would resume
// the old TLS session for ever and never present a renewed certificate.
func (c Config) file(dir, identity string) string {
	macsec := "macsec_policy=0"
	if c.MACsec {
		macsec = "macsec_policy=1\nmacsec_integ_only=0\nmacsec_replay_protect=1\nmacsec_replay_window=1024"
	}
	return fmt.Sprintf(`ctrl_interface=%[1]s
ap_scan=0
eapol_version=3
fast_reauth=0
network={
key_mgmt=IEEE8021X
eap=TLS
eapol_flags=0
phase1="tls_disable_tlsv1_0=1 tls_disable_tlsv1_1=1"
identity=%[2]x
ca_cert=%[3]x
domain_match=%[4]x
client_cert=%[5]x
private_key=%[6]x
%[7]s
}
`, filepath.Join(dir, "control"), identity, c.CAFile, c.RADIUSName, filepath.Join(dir, "chain.pem"), filepath.Join(dir, "key.der"), macsec)
}

// Start launches a supplicant on port. It calls report from other goroutines,
// until the event Exited. The caller must call Stop.
func Start(c Config, port nic.Link, credentials Credentials, report func(Event)) (*Process, error) {
	if c.RADIUSName == "" {
		return nil, errors.New("no RADIUS server name to check")
	}
	p := &Process{dir: filepath.Join(c.Dir, port.Name), port: port}
	settings, openssl := filepath.Join(p.dir, "wpa_supplicant.conf"), filepath.Join(p.dir, "openssl.cnf")
	if err := errors.Join(
		os.RemoveAll(p.dir), os.MkdirAll(p.dir, 0o700), p.write(credentials),
		os.WriteFile(settings, []byte(c.file(p.dir, credentials.Identity)), 0o600), os.WriteFile(openssl, []byte(opensslConfig), 0o600),
	); err != nil {
		return nil, err
	}
	driver := "wired"
	if c.MACsec {
		driver = "macsec_linux"
	}
	// -W holds it back until we listen, so that no event is missed.
	p.cmd = exec.Command(c.Program, "-W", "-D", driver, "-i", port.Name, "-c", settings)
	p.cmd.Env = []string{"OPENSSL_CONF=" + openssl, "TPM2OPENSSL_TCTI=device:" + c.TPM}
	output, err := p.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	p.cmd.Stderr = p.cmd.Stdout
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	p.work.Go(func() { p.listen(report) })
	p.work.Go(func() {
		last := ""
		for lines := bufio.NewScanner(output); lines.Scan(); {
			if lines.Text() != last {
				c.Log.Info("wpa_supplicant: " + lines.Text())
			}
			last = lines.Text()
		}
		err := p.cmd.Wait()
		p.mu.Lock()
		p.exited = true
		if p.control != nil {
			p.control.Close()
		}
		p.mu.Unlock()
		report(Event{Kind: Exited, Reason: fmt.Sprintf("%v, after %q", err, last)})
	})
	return p, nil
}

// listen attaches to the control socket as soon as it exists, and reads it.
func (p *Process) listen(report func(Event)) {
	var control *net.UnixConn
	server, own := &net.UnixAddr{Name: filepath.Join(p.dir, "control", p.port.Name)}, &net.UnixAddr{Name: filepath.Join(p.dir, "monitor")}
	for ; ; time.Sleep(5 * time.Millisecond) {
		p.mu.Lock()
		exited := p.exited
		if _, err := os.Stat(server.Name); err == nil && !exited {
			// The socket's file appears before it takes calls, and a refused call leaves our own file behind.
			_ = os.Remove(own.Name)
			control, _ = net.DialUnix("unixgram", own, server)
			p.control = control
		}
		p.mu.Unlock()
		if exited {
			return
		} else if control != nil {
			break
		}
	}
	p.command("ATTACH")
	var reader eventReader
	buf := make([]byte, 8192)
	for {
		n, err := control.Read(buf)
		if err != nil {
			return
		}
		if event, ok := reader.read(string(buf[:n])); ok {
			report(event)
		}
	}
}

// command sends without waiting, and loses a command only if the supplicant has stopped
// reading. A deadline would not do: on a busy machine it can pass before the write begins.
func (p *Process) command(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.control == nil {
		return
	}
	if socket, err := p.control.SyscallConn(); err == nil {
		_ = socket.Control(func(fd uintptr) { _, _ = unix.Write(int(fd), []byte(text)) })
	}
}

func (p *Process) write(c Credentials) error {
	return errors.Join(
		atomicfile.Write(filepath.Join(p.dir, "chain.pem"), c.Chain, 0o600),
		atomicfile.Write(filepath.Join(p.dir, "key.der"), c.Key, 0o600),
	)
}

// Use replaces the certificate and the key, which the supplicant reads anew for
// each authentication. Every one that starts after the next Ready presents them.
func (p *Process) Use(c Credentials) error {
	err := p.write(c)
	p.command("PING")
	return err
}

// Poll asks for a Report.
func (p *Process) Poll() { p.command("STATUS") }

// Authenticate asks the switch to begin, with an EAPOL-Start in the supplicant's
// name. The supplicant itself would wait 2 s for the first, and 30 s for the next.
func (p *Process) Authenticate() (err error) {
	if p.eapol == nil {
		// Bound to the one type that nobody sends, the socket receives nothing.
		if p.eapol, err = packet.Listen(p.port.Interface(), packet.Raw, unix.ETH_P_LOOP, nil); err != nil {
			return err
		}
	}
	group := net.HardwareAddr{0x01, 0x80, 0xc2, 0, 0, 3}
	frame := make([]byte, 60) // the least that Ethernet carries
	copy(frame, group)
	copy(frame[6:], p.port.MAC)
	copy(frame[12:], []byte{0x88, 0x8e, 3, 1}) // EAPOL, version 3, Start
	_, err = p.eapol.WriteTo(frame, &packet.Addr{HardwareAddr: group})
	return err
}

// Stop kills the supplicant and waits for its last report. It leaves the MACsec
// interface behind, as a crash would: the caller has one way to clean up for both.
func (p *Process) Stop() {
	_ = p.cmd.Process.Kill() // it may be gone already
	p.work.Wait()
	if p.eapol != nil {
		go p.eapol.Close() // takes the kernel tens of milliseconds
	}
	_ = os.RemoveAll(p.dir)
}
