//go:build vm

package vm

import (
	"strings"
	"testing"
	"time"

	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

// TestLink takes one host through the life of its link. The steps share a boot
// and any can be run alone:
//
//	make bench-vm SCENARIO=Link/Rotation
//
// A reader checks the root disk throughout, and each step ends by asking whether
// it has lost any I/O.
func TestLink(t *testing.T) {
	d := newDesk(t)
	d.image = d.Image("1", Vars{"kernel_args": linkLog, "root_extra": d.rootExtra()})
	d.Broker.Kill()
	d.boot()
	d.StartBroker()

	for _, step := range []struct {
		name string
		run  func(*desk, *testing.T)
	}{
		{"Root", (*desk).root},
		{"Timer", (*desk).timerRenews},
		{"Rotation", (*desk).rotation},
		{"Reenrol", (*desk).reenrolRunning},
		{"RefusedKey", (*desk).refusedKey},
		{"SwitchRestart", (*desk).switchRestart},
		{"Deaf", (*desk).deaf},
		{"Cable", (*desk).cable},
		{"Crash", (*desk).crashes},
		{"Expired", (*desk).expired},
		{"FalseRADIUS", (*desk).falseRADIUS},
		{"Downgrade", (*desk).downgrade},
		{"Lease", (*desk).leaseRenews},
		{"OtherHostNQN", (*desk).otherHostNQN},
		{"Capture", (*desk).capture},
		{"Reboot", (*desk).reboot},
		{"Revocation", (*desk).revocation},
		{"ReenrolRevoked", (*desk).reenrolRevoked},
	} {
		t.Run(step.name, func(t *testing.T) {
			step.run(d, t)
			if step.name != "Revocation" { // which leaves the host without a root
				d.checkReader(t)
			}
			d.Logf("%s: done", step.name)
		})
	}
}

// root checks the boot that was made with the broker down.
func (d *desk) root(t *testing.T) {
	if s := d.link(); s.Port != "enp0s3" || strings.Contains(d.Host.Output(), "eth0: CTRL-EVENT") {
		t.Errorf("the port has not had its usual name from the start: %+v", s)
	}
	d.expect(t, "cat /etc/nvme/hostnqn /sys/class/nvme/nvme0/hostnqn", d.hostNQN()+"\n"+d.hostNQN())
	d.expect(t, "cat /etc/nvme/hostid /sys/class/nvme/nvme0/hostid", d.hostUUID()+"\n"+d.hostUUID())
	d.expect(t, "findmnt -no SOURCE,FSTYPE /", "/dev/mapper/root erofs")
	d.expect(t, "ls /sys/block/dm-0/slaves; dmesg | grep -c 'device-mapper: verity: sha256'", "nvme0n1\n1")
	d.expect(t, "ip -o address show | cut -d' ' -f2 | uniq; ip rule | wc -l", "lo\nmacsec0\n3")
	d.expect(t, "cat /etc/resolv.conf", "nameserver "+Services)
	// Nothing that the keeper or the supplicant has mapped is on the root disk.
	d.expect(t, `for pid in $(cat /sys/fs/cgroup/system.slice/fleet-link.service/cgroup.procs); do
		cat /proc/$pid/comm; grep -c " $(printf %02x:%02x $(mountpoint -d / | tr : ' ')) " /proc/$pid/maps || true; done`, "fleet-host\n0\nwpa_supplicant\n0")
	// Both have a user of their own, with CAP_NET_BIND_SERVICE, CAP_NET_ADMIN and CAP_NET_RAW alone.
	d.expect(t, `for pid in $(cat /sys/fs/cgroup/system.slice/fleet-link.service/cgroup.procs); do
		echo $(stat -c %U /proc/$pid/fd) $(sed -n 's/^Cap\(Prm\|Bnd\):\s0*//p' /proc/$pid/status); done`, "fleet-link 3400 3400\nfleet-link 3400 3400")
	d.expect(t, "stat -c '%U %G %a' /dev/tpmrm0", "fleet-link tss 660")
	d.expect(t, "cd /proc/sys/net; cat ipv6/conf/enp0s3/disable_ipv6 ipv4/conf/enp0s3/arp_ignore", "1\n8")
}

// shortCertificate gives the host a certificate that lasts the given time.
func (d *desk) shortCertificate(life time.Duration) protocol.Host {
	d.StartBroker("--cert-lifetime", life.String())
	d.Host.Run("fleet-renew --force")
	d.StartBroker()
	return d.Record(deskName)
}

func (d *desk) timerRenews(t *testing.T) {
	short := d.shortCertificate(20 * time.Second)
	time.Sleep(time.Until(short.IssuedAt.Add(13 * time.Second))) // past half-life and jitter
	d.Host.Run("systemctl start fleet-renew.timer")
	var renewed protocol.Host
	Eventually(t, "the renewal", func() bool { renewed = d.Record(deskName); return renewed.Serial != short.Serial })
	if renewed.Key != short.Key {
		t.Error("a renewal changed the key")
	}
	// The switch's re-authentication presents the new certificate, on the same link.
	before := d.link()
	d.awaitOffered(t, renewed.Serial)
	d.Switch.Run("hostapd_cli raw EAPOL_REAUTH " + MAC)
	d.Host.Expect(`802.1X accepted.* serial=` + renewed.Serial)
	d.undisturbed(t, before)
}

func (d *desk) rotation(t *testing.T) {
	old, before := d.Record(deskName), d.link()
	d.Ctl("rotate", deskName)
	d.Host.Run("systemctl start fleet-renew.service")
	d.awaitNewKey(t, old)
	d.undisturbed(t, before)
}

func (d *desk) awaitNewKey(t *testing.T, old protocol.Host) {
	var now protocol.Host
	Eventually(t, "the receipt", func() bool { now = d.Record(deskName); return now.Key != old.Key })
	if s := d.link(); s.Serial != now.Serial || s.HostNQN != d.hostNQN() {
		t.Errorf("the broker has a receipt for certificate %s, and the link is %+v", now.Serial, s)
	}
}

func (d *desk) refusedKey(t *testing.T) {
	old := d.Record(deskName)
	d.radiusAcceptsOnly(old.Serial)
	d.Ctl("rotate", deskName)
	d.Host.Run("systemctl start fleet-renew.service")
	d.Host.Expect("stays on its old key, because the new one was refused")
	d.recovers()
	d.awaitAlert(t, "new-key-refused")
	if now := d.Record(deskName); now.Key != old.Key || d.link().Serial != old.Serial {
		t.Errorf("the host left its old key: %+v", now)
	}

	// A keeper that restarts has forgotten the refusal, and tries the new key first.
	d.radiusAcceptsOnly("")
	d.crash("fleet-host")
	d.awaitNewKey(t, old)
}

// deaf has the switch drop the data while its key agreement goes on.
func (d *desk) deaf(*testing.T) {
	d.Host.Skip() // a restart of hostapd can have had the same effect
	d.Switch.Run("ip link set macsec0 nomaster")
	d.Host.Expect("nothing comes back over MACsec")
	d.Switch.Run("ip link set macsec0 master secure || true") // udev does it for a new one
	d.recovers()
}

func (d *desk) switchRestart(*testing.T) {
	d.Switch.Run("systemctl kill -s KILL hostapd.service; systemctl restart hostapd.service")
	d.Host.Expect("starting 802.1X again")
	d.recovers()
}

// unplug pulls the cable. A real switch then forgets its client.
func (d *desk) unplug() {
	d.Host.Cable(false)
	d.Host.Expect("Waiting for a network cable")
	d.Switch.Run("systemctl restart hostapd.service")
}

// cable also kills the keeper and its helper while the root disk is out of reach.
func (d *desk) cable(*testing.T) {
	d.Host.Run(`pids=$(systemctl show --value -p MainPID fleet-link.service fleet-link-helper.service)
		(while read state </sys/class/nvme/nvme0/state; [ $state = live ]; do sleep 0.5; done; kill -9 $pids) >/dev/null 2>&1 &`)
	d.unplug()
	d.Host.Expect("Reading this machine's identity")
	d.Host.Expect("Waiting for a network cable")
	d.Host.Cable(true)
	d.recovers()
}

func (d *desk) crashes(t *testing.T) {
	before := d.link()
	d.crash("wpa_supplicant")
	if got := d.link().SupplicantRestarts; got != before.SupplicantRestarts+1 {
		t.Errorf("%d supplicant restarts, want %d", got, before.SupplicantRestarts+1)
	}
}

// expired stands for a suspend: the link is gone and the certificate has run out.
func (d *desk) expired(t *testing.T) {
	short := d.shortCertificate(8 * time.Second)
	d.awaitOffered(t, short.Serial)
	d.unplug()
	time.Sleep(time.Until(short.NotAfter.Add(5 * time.Second)))
	d.Host.Cable(true)
	d.Host.Expect("Renewing the certificate")
	d.recovers()
	if now := d.Record(deskName); now.Serial == short.Serial || now.Key != short.Key || d.link().Serial != now.Serial {
		t.Errorf("the link does not use a renewal of the same key: %+v", now)
	}
	d.expect(t, "ip -o address show | cut -d' ' -f2 | uniq; ip rule | wc -l", "lo\nmacsec0\n3")
}

// falseRADIUS gives RADIUS a good certificate of the fleet's CA, for another name.
func (d *desk) falseRADIUS(t *testing.T) {
	const dir = "cd /var/lib/fleet/cert/freeradius; "
	d.Switch.Run(dir + "cp server.pem true.pem; echo '" + read(t, d.path("nginx/server.pem")) + "' >server.pem; systemctl restart freeradius.service")
	d.Switch.Run("hostapd_cli raw EAPOL_REAUTH " + MAC)
	d.Host.Expect("The network refused this machine: the RADIUS server is not trusted: Domain mismatch")
	d.awaitAlert(t, "dot1x-refused")
	d.Switch.Run(dir + "cat true.pem >server.pem; systemctl restart freeradius.service hostapd.service")
	d.recovers()
	Eventually(t, "the alert to clear", func() bool { return d.Record(deskName).Alert == nil })
}

// downgrade has the switch accept the host without MACsec. The capture shows
// later that the host sent it nothing.
func (d *desk) downgrade(*testing.T) {
	d.switchMACsec("0")
	d.Host.Expect("did not agree MACsec keys")
	d.switchMACsec("1")
	d.recovers()
}

func (d *desk) leaseRenews(t *testing.T) {
	before := d.link()
	Eventually(t, "a DHCP renewal", func() bool { time.Sleep(2 * time.Second); return d.link().Leases > before.Leases })
	if after := d.link(); after.Address != before.Address || !after.Since.Equal(before.Since) {
		t.Errorf("the renewal disturbed the link: %+v, then %+v", before, after)
	}
}

func (d *desk) otherHostNQN(t *testing.T) {
	other := NQNPrefix + ":host-" + strings.Repeat("7", 32)
	_, err := d.Host.Try("echo transport=tcp,traddr=10.77.2.1,trsvcid=4420,nqn=" + NQNPrefix + ":root-1,hostnqn=" + other +
		",hostid=77777777-7777-7777-7777-777777777777 >/dev/nvme-fabrics")
	if err == nil {
		t.Error("the target accepted another hostnqn")
	}
	d.Host.Expect(`is not allowed, hostnqn:? ` + other)
}

func (d *desk) capture(t *testing.T) {
	c := readCapture(t, d.Host.Capture())
	if c.storage > 0 || c.secureNetwork > 0 || c.ipv6AfterEAPOL > 0 || c.macsecBytes < 5<<20 {
		t.Errorf("want megabytes of MACsec and nothing else of the secure network: %+v", c)
	}
}

func (d *desk) reboot(t *testing.T) {
	start := len(d.Host.Output())
	d.Host.Run("systemctl reboot --no-block")
	d.Host.AwaitReboot()
	if trouble := shutdownTrouble.FindString(d.Host.Output()[start:]); trouble != "" {
		t.Errorf("the shutdown was not clean: %s", trouble)
	}
	d.boot()
	d.expect(t, "cat /etc/nvme/hostnqn /sys/class/nvme/nvme0/hostnqn", d.hostNQN()+"\n"+d.hostNQN())
}

func (d *desk) revocation(t *testing.T) {
	before := d.Record(deskName)
	d.Ctl("revoke", deskName, "--reason", "reported stolen")
	d.Switch.Sync()
	// The target refuses the next reconnection, after which the kernel makes no other.
	d.Host.Run("(sleep 1; echo 1 >/sys/class/nvme/nvme0/reset_controller) >/dev/null 2>&1 &")
	d.Host.Expect("nvme0: Connect for subsystem .* is not allowed")
	d.Host.AwaitReboot()

	d.Host.Boot(d.image)
	d.Host.Expect(`The network refused this machine: .*desk-7 was revoked`)
	d.Switch.Expect("certificate revoked")
	d.awaitAlert(t, "dot1x-refused")
	d.Host.Expect("CTRL-EVENT-EAP-STARTED") // and it tries again
	d.Host.Screenshot("revoked")
	if strings.Contains(d.Host.Output(), "fingerprint:") || strings.TrimSpace(d.Ctl("pending", "--json")) != "[]" {
		t.Error("a revoked host asked to enrol")
	}
	// A copy of the TPM can be read while the host goes on trying.
	twin := &Machine{site: d.Site, dir: d.path("twin")}
	d.Run("cp", "-aT", d.Host.dir, twin.dir)
	if key := trust.KeyID(twin.Certificate().RawSubjectPublicKeyInfo); key != before.Key {
		t.Errorf("the TPM has key %s, want %s", key, before.Key)
	}
	if handles := d.Run("tpm2_getcap", "--tcti", "swtpm:path="+twin.TPM(), "handles-persistent"); strings.Contains(handles, "0x81000102") {
		t.Errorf("the TPM has a new key:\n%s", handles)
	}
}

// TestPlaintext boots the two images that give up protection by an explicit
// argument. The site routes the plain network to the storage target for them.
func TestPlaintext(t *testing.T) {
	d := newDesk(t)
	images := map[string]Image{
		"NoMACsec": d.Image("1", Vars{"kernel_args": linkLog + " rd.dot1x.macsec=0"}),
		"No8021X":  d.Image("2", Vars{"kernel_args": linkLog + " rd.dot1x=0"}),
	}
	d.Run("sh", "-ec", "nft flush ruleset; echo 1 >/proc/sys/net/ipv4/ip_forward")
	d.Switch.Run("ip route add 10.77.1.0/24 via 10.77.0.1")
	d.switchMACsec("0")
	for name, image := range images {
		t.Run(name, func(t *testing.T) {
			d.Host.Boot(image)
			d.Host.Expect(rootMounted)
			d.Host.PowerOff()
			// That the capture finds this storage traffic is what makes its silence in TestLink mean something.
			c := readCapture(t, d.Host.Capture())
			if c.storage == 0 || c.macsecBytes > 0 || (c.eapol > 0) != (name == "NoMACsec") {
				t.Errorf("unexpected traffic: %+v", c)
			}
			if accepted := strings.Contains(d.Host.Output(), "802.1X accepted"); accepted != (name == "NoMACsec") {
				t.Errorf("802.1X accepted: %v", accepted)
			}
		})
	}
}
