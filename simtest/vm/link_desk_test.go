//go:build vm

package vm

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

const (
	deskName = "desk-7"
	// linkLog puts fleet-link's log and the kernel's notices on the console. The
	// firmware's frame buffer is cheaper to emulate than the display driver.
	linkLog     = "loglevel=6 modprobe.blacklist=bochs"
	rootMounted = `Mounted sysroot.mount|Mounted /sysroot`
)

// lostIO leaves out errors on one path (nvme0c0n1), after which the kernel retries.
const lostIO = `I/O error,? (on )?dev (nvme0n1|dm-)|erofs.*(error|failed)`

var shutdownTrouble = regexp.MustCompile(`.*(` + lostIO + `|timed out|nvme0: .*timeout|Killing process|starting 802.1X again|Stopp\w+ fleet-link.service|blocked for more).*`)

// A desk is a site with a switch and one enrolled host.
type desk struct {
	*Site
	enrolled protocol.Host
	image    Image
}

func newDesk(t *testing.T) *desk {
	site := NewSite(t, Options{Switch: true})
	return &desk{Site: site, enrolled: site.Host.Enrol(deskName)}
}

func (d *desk) hostNQN() string { return NQNPrefix + ":host-" + d.enrolled.ID }

func (d *desk) hostUUID() string {
	id := d.enrolled.ID
	return strings.Join([]string{id[:8], id[8:12], id[12:16], id[16:20], id[20:]}, "-")
}

// Image also stops the switch's timers. The steps run their jobs when they need them.
func (d *desk) Image(version string, vars Vars) Image {
	image := d.Site.Image(version, vars)
	d.Switch.Run("systemctl stop 'fleet-sync-*.timer'")
	return image
}

// rootExtra holds the renew timer back until a step starts it, and then lets it
// fire at once.
func (d *desk) rootExtra() string {
	write(d.t, d.path("link-extra/etc/systemd/system/fleet-renew.timer.d/bench.conf"), `[Unit]
ConditionPathExists=/run/reader
[Timer]
OnActiveSec=1
RandomizedDelaySec=0
AccuracySec=1
`)
	return d.path("link-extra")
}

// reader reads past every cache, all the time. It notes each failed or wrong read
// in /run/reader/lost, and each round in /run/reader/rounds.
const reader = `mkdir /run/reader; cd /run/reader; : >lost; : >rounds
dd if=/dev/dm-0 of=want bs=32k count=1 iflag=direct status=none
(while sleep 0.5; do
	dd if=/dev/dm-0 of=got bs=32k count=1 iflag=direct status=none && cmp want got || echo failed
	echo >>rounds
done) >>lost 2>&1 </dev/null &`

func (d *desk) boot() {
	d.Host.Boot(d.image)
	d.Host.Expect("The network is up")
	d.Host.Up()
	d.Host.Run(reader)
}

func (d *desk) checkReader(t *testing.T) {
	t.Helper()
	d.expect(t, `cd /run/reader; : >rounds; until [ -s rounds ]; do sleep 0.2; done; cat lost`, "")
	if lost := regexp.MustCompile(lostIO).FindString(d.Host.Output()); lost != "" {
		t.Errorf("the kernel reported %q", lost)
	}
}

func (d *desk) expect(t *testing.T, script, want string) {
	t.Helper()
	if got := d.Host.Run(script); got != want {
		t.Errorf("%s:\n%s\nwant:\n%s", script, got, want)
	}
}

// linkStatus is the part of /run/fleet/status.json that the steps look at.
type linkStatus struct {
	State, Port, Address, Serial, HostNQN string
	Since                                 time.Time
	Leases                                int
	SupplicantRestarts                    int `json:"supplicant_restarts"`
}

func (d *desk) link() (s linkStatus) {
	d.t.Helper()
	check(d.t, json.Unmarshal([]byte(d.Host.Run("cat /run/fleet/status.json")), &s))
	return s
}

// undisturbed checks that the link has stayed up. The MKA participant that a
// re-authentication adds takes 8 s to fail, and must not take the link with it.
func (d *desk) undisturbed(t *testing.T, before linkStatus) {
	t.Helper()
	time.Sleep(10 * time.Second)
	if after := d.link(); after.State != "up" || !after.Since.Equal(before.Since) {
		t.Errorf("the link was interrupted: %+v, then %+v", before, after)
	}
}

func (d *desk) recovers() {
	d.t.Helper()
	d.Host.Expect("The network is up")
}

// crash kills one of fleet-link.service's processes, and waits for the link.
func (d *desk) crash(name string) {
	d.t.Helper()
	d.Host.Run(`for pid in $(cat /sys/fs/cgroup/system.slice/fleet-link.service/cgroup.procs); do
		read comm </proc/$pid/comm; if [ $comm = ` + name + ` ]; then kill -9 $pid; exit; fi; done; false`)
	d.Host.Expect("Signing in to the network")
	d.recovers()
}

func (d *desk) awaitAlert(t *testing.T, code string) {
	t.Helper()
	Eventually(t, "the alert "+code, func() bool {
		alert := d.Record(deskName).Alert
		return alert != nil && alert.Code == code
	})
}

// awaitOffered waits until the supplicant's files hold the certificate with a serial.
func (d *desk) awaitOffered(t *testing.T, serial string) {
	t.Helper()
	Eventually(t, "the supplicant to be given "+serial, func() bool {
		chain, err := trust.DecodePEM([]byte(d.Host.Run("cat /run/fleet/supplicant/*/chain.pem")))
		return err == nil && trust.Serial(chain[0]) == serial
	})
}

func (d *desk) switchMACsec(policy string) {
	d.Switch.Run("sed -i 's/^macsec_policy=.*/macsec_policy=" + policy + "/' /etc/hostapd/port.conf; systemctl restart hostapd.service")
}

// radiusAcceptsOnly makes RADIUS refuse every other certificate, or, with "", puts
// its configuration back.
func (d *desk) radiusAcceptsOnly(serial string) {
	script := `cd /etc/fleet/freeradius; [ -e shipped ] || cp radiusd.conf shipped; cat shipped >radiusd.conf
`
	if serial != "" {
		script += `sed -i 's/^\s*tls = fleet$/&\nvirtual_server = one/' radiusd.conf
cat >>radiusd.conf <<'END'
server one {
	authorize {
		if (&TLS-Client-Cert-Serial =~ /` + serial[16:] + `$/i) {
			update control {
				&Auth-Type := Accept
			}
		}
		else {
			update control {
				&Auth-Type := Reject
			}
		}
	}
}
END
`
	}
	d.Switch.Run(script + "systemctl restart freeradius.service")
}

// traffic counts what a capture of the cable holds.
type traffic struct {
	eapol, macsecBytes int
	storage            int // frames in the clear with NVMe's port or an NQN
	secureNetwork      int // ARP and IP in the clear with an address of the secure network
	ipv6AfterEAPOL     int // from the host; before that it is the firmware's
}

func readCapture(t *testing.T, path string) (c traffic) {
	t.Helper()
	file, err := os.Open(path)
	check(t, err)
	defer file.Close()
	frames, err := pcapgo.NewReader(file)
	check(t, err)
	secure := func(addresses ...[]byte) {
		for _, a := range addresses {
			if ip, _ := netip.AddrFromSlice(a); netip.MustParsePrefix("10.77.2.0/24").Contains(ip) {
				c.secureNetwork++
			}
		}
	}
	for frame, _, err := frames.ReadPacketData(); err == nil; frame, _, err = frames.ReadPacketData() {
		packet := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Lazy)
		ethernet := packet.LinkLayer().(*layers.Ethernet)
		switch ethernet.EthernetType {
		case layers.EthernetTypeEAPOL:
			c.eapol++
		case 0x88e5:
			c.macsecBytes += len(frame)
		case layers.EthernetTypeIPv6:
			if c.eapol > 0 && ethernet.SrcMAC.String() == MAC {
				c.ipv6AfterEAPOL++
			}
		}
		if arp, ok := packet.Layer(layers.LayerTypeARP).(*layers.ARP); ok {
			secure(arp.SourceProtAddress, arp.DstProtAddress)
		}
		if ip, ok := packet.NetworkLayer().(*layers.IPv4); ok {
			secure(ip.SrcIP, ip.DstIP)
		}
		// The name would also show in MACsec frames that were only signed. The UKI,
		// which comes before 802.1X, holds it too.
		tcp, _ := packet.TransportLayer().(*layers.TCP)
		if tcp != nil && (tcp.SrcPort == 4420 || tcp.DstPort == 4420) || c.eapol > 0 && bytes.Contains(frame, []byte(NQNPrefix)) {
			c.storage++
		}
	}
	return c
}
