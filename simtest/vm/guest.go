//go:build vm

package vm

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"fleetidentity/simtest/markdown"
)

// A Guest is one run of QEMU. Its Process is the serial console.
type Guest struct {
	*Process
	site      *Site
	name      string
	monitor   *channel
	control   *channel
	listening bool // the control program has said that it is
}

// A channel carries JSON values over one of QEMU's sockets.
type channel struct {
	net.Conn
	*json.Decoder
}

func (s *Site) startGuest(name string, args ...string) *Guest {
	s.t.Helper()
	g := &Guest{site: s, name: name}
	monitor, control := s.path(name+".qmp"), s.path(name+".control")
	s.Run("rm", "-f", monitor, control)
	// KVM is no use: Secure Boot needs SMM, which nested KVM often lacks.
	// With ERMS, Linux clears pages a byte at a time, which takes an emulator half a
	// minute once the pages have held code, as after switch-root.
	g.Process = s.Start(name, append([]string{"qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none",
		"-accel", "tcg", "-cpu", "max,la57=off,erms=off,fsrm=off,svm=off", "-serial", "stdio", "-qmp", "unix:" + monitor + ",server=on,wait=off",
		"-chardev", "socket,id=control,server=on,wait=off,path=" + control,
		"-device", "virtio-serial-pci", "-device", "virtserialport,chardev=control"}, args...)...)
	g.monitor, g.control = g.connect(monitor), g.connect(control)
	g.qmp("qmp_capabilities", map[string]any{})
	return g
}

func (g *Guest) connect(path string) *channel {
	g.t.Helper()
	var conn net.Conn
	Eventually(g.t, path, func() bool {
		if !g.Running() {
			g.t.Fatalf("QEMU ended: %s", g.Output())
		}
		conn, _ = net.Dial("unix", path)
		return conn != nil
	})
	g.t.Cleanup(func() { conn.Close() })
	return &channel{conn, json.NewDecoder(conn)}
}

// qmp sends a command to QEMU, and passes over the greeting and any events.
func (g *Guest) qmp(command string, arguments map[string]any) {
	g.t.Helper()
	check(g.t, g.monitor.SetDeadline(time.Now().Add(Patience)))
	check(g.t, json.NewEncoder(g.monitor).Encode(map[string]any{"execute": command, "arguments": arguments}))
	for {
		var answer struct{ Return, Error json.RawMessage }
		check(g.t, g.monitor.Decode(&answer))
		if answer.Error != nil {
			g.t.Fatalf("QEMU: %s: %s", command, answer.Error)
		}
		if answer.Return != nil {
			return
		}
	}
}

// Try runs a script with `sh -e` in the guest, as root, and returns its output
// without the space around it. It first waits for the guest to reach its root.
// Scripts run one at a time, and need the root disk.
func (g *Guest) Try(script string) (string, error) {
	g.t.Helper()
	var result struct {
		Output string
		Status int
	}
	receive := func() {
		g.t.Helper()
		check(g.t, g.control.SetDeadline(time.Now().Add(Patience)))
		if err := g.control.Decode(&result); err != nil {
			g.t.Fatalf("%s did not answer %q: %v; see %s", g.name, script, err, g.log)
		}
	}
	if !g.listening {
		receive()
		g.listening = true
	}
	check(g.t, g.control.SetDeadline(time.Now().Add(Patience)))
	check(g.t, json.NewEncoder(g.control).Encode(script))
	receive()
	if result.Status != 0 {
		return strings.TrimSpace(result.Output), fmt.Errorf("%s: %s: exit status %d\n%s", g.name, script, result.Status, result.Output)
	}
	return strings.TrimSpace(result.Output), nil
}

// Run is Try for a script that must succeed.
func (g *Guest) Run(script string) string {
	g.t.Helper()
	out, err := g.Try(script)
	check(g.t, err)
	return out
}

// Up waits until systemd has started everything, and no unit has failed.
func (g *Guest) Up() {
	g.t.Helper()
	g.Run("systemctl is-system-running --wait || { systemctl --failed; false; }")
	g.site.Logf("%s is up", g.name)
}

// A Switch is the second VM. It runs the units and configuration of deploy/, and
// hostapd.service and dhcp.service of its own.
type Switch struct {
	*Guest
	disks int
}

// startSwitch returns at once, so that the VM boots while the image is built.
func (s *Site) startSwitch() *Switch {
	base, err := outside("simtest/vm/switch/build.sh")
	check(s.t, err)
	files := s.path("switch")
	s.Run("cp", "-a", checkout("simtest/vm/switch/files"), files)
	s.Run("cp", "-a", checkout("simtest/vm/guest")+"/.", files)
	s.Run("cp", "-a", checkout("deploy/systemd")+"/.", files+"/etc/systemd/system")
	s.Run("cp", "-a", s.Credential("switch", "service", "radius.fleet.internal"), files+"/etc/fleet/creds")
	for from, to := range map[string]string{
		Bin("control"): "usr/bin/bench-control", Bin("fleetctl"): "usr/bin/fleetctl",
		checkout("deploy/nvmet/fleet-export"):      "usr/libexec/fleet-export",
		checkout("deploy/freeradius/radiusd.conf"): "etc/fleet/freeradius/radiusd.conf",
	} {
		s.Run("install", "-D", from, filepath.Join(files, to))
	}
	s.Run("sh", "-ec", `chmod -R go-w switch; cd switch; find . | cpio --quiet -o -H newc | cat "$0" - >../switch.cpio`, base+"/system.cpio")
	guest := s.startGuest("switch", "-machine", "pc", "-m", "1024", "-kernel", base+"/vmlinuz", "-initrd", "switch.cpio",
		"-append", "console=ttyS0 quiet panic=-1 mitigations=off lsm=yama sysctl.net.core.bpf_jit_enable=0 net.ifnames=0 cryptomgr.notests=1 systemd.show_status=0 systemd.journald.forward_to_console=1",
		"-netdev", "tap,id=port,ifname=port,script=no,downscript=no", "-device", "virtio-net-pci,netdev=port,mac=02:77:00:00:00:03,romfile=",
		"-netdev", "tap,id=uplink,ifname=uplink,script=no,downscript=no", "-device", "virtio-net-pci,netdev=uplink,mac=02:77:00:00:00:02,romfile=")
	check(s.t, os.Remove(s.path("switch.cpio")))
	return &Switch{Guest: guest}
}

// Export offers an image's root to the hosts that the broker has now. Later ones
// follow on the timer, or at once with Sync.
func (w *Switch) Export(image Image) {
	w.t.Helper()
	if w.disks == 0 {
		w.Up()
		w.Run("systemctl start fleet-sync-cert@freeradius.service fleet-sync-crl.service; systemctl start freeradius.service")
	}
	w.disks++
	id := fmt.Sprint("root", w.disks)
	w.qmp("blockdev-add", map[string]any{"node-name": id, "driver": "file", "filename": image.Dir + "/root.img", "locking": "off"})
	w.qmp("device_add", map[string]any{"driver": "virtio-blk-pci", "drive": id, "serial": id})
	w.Run(fmt.Sprintf(`udevadm wait %[1]s; mkdir -p /srv/fleet/%[2]s; ln -s %[1]s /srv/fleet/%[2]s/root.img`, "/dev/disk/by-id/virtio-"+id, image.Version))
	w.Run(strings.ReplaceAll(markdown.Read(w.t, "docs/deployment.md").Next(w.t, "Storage"), "@1", "@"+image.Version))
	w.site.Logf("exported image %s", image.Version)
}

// Sync runs the CRL and storage jobs now, and waits for FreeRADIUS to restart if
// the CRL has changed.
func (w *Switch) Sync() {
	w.t.Helper()
	w.Run(`systemctl start fleet-sync-crl.service $(ls /srv/fleet | sed 's/.*/fleet-sync-nvmet@&.service/')
		systemctl start freeradius.service`)
}
