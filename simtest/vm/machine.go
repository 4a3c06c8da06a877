//go:build vm

package vm

import (
	"bufio"
	"bytes"
	"crypto/x509"
	"encoding/asn1"
	"net"
	"os"
	"path/filepath"
	"time"

	"fleetidentity/internal/protocol"
)

// What the workstation says of itself.
const (
	MAC    = "52:54:00:3f:a7:1c"
	Serial = "5CG4217XKD-Ü████" // the blocks show whether the screen can draw more than ASCII
)

// A Machine is a diskless workstation: a TPM, firmware with Secure Boot on, and
// a cable. All of a site's machines have the same cable, so one is on at a time.
type Machine struct {
	*Guest // the latest boot

	site *Site
	dir  string
	tpm  *Process
}

// NewMachine makes a machine whose TPM is empty but for its vendor's EK certificates.
func (s *Site) NewMachine() *Machine {
	s.t.Helper()
	dir, err := os.MkdirTemp(s.Dir, "tpm")
	check(s.t, err)
	vendor := s.path("vendor")
	ca := write(s.t, vendor+"/localca.conf", "statedir = "+vendor+"\nsigningkey = "+vendor+"/signkey.pem\n"+
		"issuercert = "+vendor+"/issuercert.pem\ncertserial = "+vendor+"/serial\n")
	setup := write(s.t, vendor+"/setup.conf", "create_certs_tool = /usr/bin/swtpm_localca\ncreate_certs_tool_config = "+ca+"\n"+
		"create_certs_tool_options = /etc/swtpm-localca.options\n")
	s.Run("swtpm_setup", "--tpm2", "--tpmstate", dir, "--config", setup, "--create-ek-cert", "--pcr-banks", "sha256")
	s.Run("cp", firmwareVars, dir+"/vars.fd")
	return &Machine{site: s, dir: dir}
}

// Boot cuts the power if it is on, and powers on. The firmware fetches the image's
// UKI, unless the site's BootMap names another. QEMU ends when the guest reboots.
func (m *Machine) Boot(image Image) {
	s := m.site
	s.t.Helper()
	m.PowerOff()
	s.serveBoot(image.Version + "/" + image.UKI)
	if s.Switch != nil && m.Guest != nil {
		// A real switch forgets its client when the carrier drops.
		s.Switch.Run("systemctl restart hostapd.service")
	}
	m.startTPM("--terminate")
	m.Guest = s.startGuest("host", "-machine", "q35,smm=on,sata=off", "-m", "1024", "-vga", "std",
		"-smbios", "type=1,manufacturer=Bench,product=Workstation,serial="+Serial,
		"-global", "driver=cfi.pflash01,property=secure,value=on",
		"-drive", "if=pflash,format=raw,readonly=on,file="+firmwareCode, "-drive", "if=pflash,format=raw,file="+m.dir+"/vars.fd",
		"-chardev", "socket,id=tpm,path="+m.dir+"/socket.ctrl", "-tpmdev", "emulator,id=tpm,chardev=tpm", "-device", "tpm-crb,tpmdev=tpm",
		"-netdev", "tap,id=cable,ifname=desk7,script=no,downscript=no,vnet_hdr=off",
		"-device", "virtio-net-pci,id=nic,netdev=cable,bootindex=0,romfile=,mac="+MAC,
		"-gdb", "unix:"+m.dir+"/debugger,server=on,wait=off",
		"-object", "filter-dump,id=capture,netdev=cable,file="+m.Capture())
	guest := m.Guest
	go guest.dropTranslations(m.dir + "/debugger")
	s.t.Cleanup(func() {
		if s.t.Failed() && guest.Running() {
			s.t.Logf("see %s and %s", guest.log, m.Screenshot("failure"))
		}
	})
	s.Logf("power on: %s/%s", image.Version, image.UKI)
}

// dropTranslations halves the time that the root takes to start. At switch-root the
// guest reuses the memory of the initramfs, and QEMU 7 is very slow to write where it
// has translated code. It forgets all translations after a debugger's single step.
// Only speed depends on this, so errors are ignored.
func (g *Guest) dropTranslations(debugger string) {
	for ; g.Running(); time.Sleep(200 * time.Millisecond) {
		if log, _ := os.ReadFile(g.log); !bytes.Contains(log[min(g.start, len(log)):], []byte("Switching root")) {
			continue
		}
		conn, err := net.Dial("unix", debugger)
		if err != nil {
			return
		}
		defer conn.Close()
		answers := bufio.NewReader(conn)
		for _, packet := range []string{"", "+$s#73", "+$D#44"} { // attach, step, detach
			_, _ = conn.Write([]byte(packet))
			_, _ = answers.ReadString('#')
		}
		return
	}
}

func (m *Machine) startTPM(args ...string) {
	socket := m.dir + "/socket.ctrl"
	m.site.Run("rm", "-f", socket, m.dir+"/socket")
	m.tpm = m.site.Start("swtpm", append([]string{"swtpm", "socket", "--tpm2", "--tpmstate", "dir=" + m.dir, "--ctrl", "type=unixio,path=" + socket}, args...)...)
	Eventually(m.site.t, "swtpm", func() bool {
		_, err := os.Stat(socket)
		return err == nil
	})
}

// PowerOff pulls the plug.
func (m *Machine) PowerOff() {
	if m.Guest != nil {
		m.Kill()
	}
	if m.tpm != nil {
		m.tpm.Kill()
	}
}

// AwaitReboot waits until the guest has restarted the machine, which leaves it off.
func (m *Machine) AwaitReboot() {
	m.t.Helper()
	m.Expect("reboot: Restarting system")
	m.Wait()
	m.site.Logf("the host rebooted")
}

// Cable plugs the cable in, or pulls it.
func (m *Machine) Cable(in bool) {
	m.t.Helper()
	m.qmp("set_link", map[string]any{"name": "nic", "up": in})
}

// Capture is the path of a pcap file with every frame on the cable since power-on.
func (m *Machine) Capture() string { return filepath.Join(m.site.Logs, "cable.pcap") }

// Screenshot saves the screen as NAME.png beside the logs, and returns its path.
func (m *Machine) Screenshot(name string) string {
	m.t.Helper()
	path := filepath.Join(m.site.Logs, name+".png")
	m.qmp("screendump", map[string]any{"filename": path, "format": "png"})
	return path
}

// TPM powers the machine off and returns a socket to its TPM, for --tpm and for
// tpm2-tools' swtpm:path=. The socket lasts until the next Boot or TPM.
func (m *Machine) TPM() string {
	m.PowerOff()
	socket := m.dir + "/socket"
	m.startTPM("--server", "type=unixio,path="+socket, "--flags", "not-need-init,startup-clear")
	Eventually(m.site.t, "swtpm", func() bool {
		_, err := m.site.Try("tpm2_getrandom", "--tcti", "swtpm:path="+socket, "1")
		return err == nil
	})
	return socket
}

// Enrol takes the machine through the ceremony without booting it.
func (m *Machine) Enrol(name string) protocol.Host {
	s := m.site
	s.t.Helper()
	// A stand-in for its network card, because the manager's image map goes by MAC.
	s.Run("ip", "link", "add", "card", "address", MAC, "type", "veth")
	defer s.Run("ip", "link", "delete", "card")
	enrol := s.Start("fleet-enrol", Bin("fleet-enrol"), "--url", "https://"+Services, "--ca", s.CA, "--tpm", m.TPM(), "--interface", "card")
	host := s.Approve(enrol, name)
	if code := enrol.Wait(); code != 0 {
		s.t.Fatalf("fleet-enrol: exit status %d\n%s", code, enrol.Output())
	}
	return host
}

// Certificate powers the machine off and reads NV 0x01800100 with tpm2-tools.
func (m *Machine) Certificate() *x509.Certificate {
	t := m.site.t
	t.Helper()
	var der asn1.RawValue // without the padding
	_, err := asn1.Unmarshal([]byte(m.site.Run("tpm2_nvread", "--tcti", "swtpm:path="+m.TPM(), "0x01800100")), &der)
	check(t, err)
	cert, err := x509.ParseCertificate(der.FullBytes)
	check(t, err)
	return cert
}
