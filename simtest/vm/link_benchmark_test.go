//go:build vm && benchmark

package vm

import (
	"debug/pe"
	"encoding/asn1"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"fleetidentity/internal/trust"
)

var rounds = flag.Int("rounds", 5, "boots of each set-up in TestCarrierToRoot")

// phases end at lines that both set-ups print.
var phases = []struct{ name, whose, end string }{
	{"until the switch begins EAP", "host", `CTRL-EVENT-EAP-STARTED`},
	{"EAP-TLS", "both", `CTRL-EVENT-EAP-SUCCESS`},
	{"MACsec key agreement", "switch", `state=addressing`},
	{"DHCP", "host", `state=up`},
	{"NVMe connect", "host", `state=connected`},
	{"dm-verity and mount", "host", `erofs.* mounted`},
}

// TestCarrierToRoot times the way from carrier to a mounted root, for fleet-link
// and for the shell script in stock/. Both boot the kernel and the initramfs of
// one UKI, without the firmware, and get their cable once they wait for it.
func TestCarrierToRoot(t *testing.T) {
	d := newDesk(t)
	uki, err := pe.Open(d.Image("1", nil).Dir + "/fleet.efi")
	check(t, err)
	defer uki.Close()
	section := func(name string) string {
		data, err := uki.Section(name).Data()
		check(t, err)
		return string(data[:uki.Section(name).VirtualSize])
	}
	// Only the kernel's log goes to the console, which is slow under emulation.
	args := strings.NewReplacer("console=tty0", "", "systemd.journald.forward_to_console=1", "", "\x00", "").Replace(section(".cmdline")) +
		" loglevel=7 printk.devkmsg=on net.ifnames=0"
	initramfs := section(".initrd")
	write(t, d.path("vmlinuz"), section(".linux"))
	write(t, d.path("fleet-link.img"), initramfs)
	write(t, d.path("stock.img"), initramfs+strings.Repeat("\x00", -len(initramfs)&3)+d.stockArchive(args))

	times := map[string][][]time.Duration{}
	for range *rounds {
		for _, name := range []string{"fleet-link", "stock"} {
			times[name] = append(times[name], d.timeBoot(name, args))
			d.Logf("%s: %v", name, times[name][len(times[name])-1])
		}
	}

	w := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintf(w, "carrier to root, mean of %d\twhose\tfleet-link\tstock\tratio\n", *rounds)
	row := func(name, whose string, counts func(phase int) bool) {
		mean := func(boots [][]time.Duration) (seconds float64) {
			for _, boot := range boots {
				for i, d := range boot {
					if counts(i) {
						seconds += d.Seconds() / float64(len(boots))
					}
				}
			}
			return seconds
		}
		ours, stock := mean(times["fleet-link"]), mean(times["stock"])
		fmt.Fprintf(w, "%s\t%s\t%.2f s\t%.2f s\t%.2f\n", name, whose, ours, stock, ours/stock)
	}
	for i, p := range phases {
		row(p.name, p.whose, func(phase int) bool { return phase == i })
	}
	row("all", "", func(int) bool { return true })
	row("all but the switch's part", "", func(phase int) bool { return phases[phase].whose != "switch" })
	check(t, w.Flush())
}

// stockArchive returns the stock set-up's files, with the host's identity ready to use.
func (d *desk) stockArchive(args string) string {
	t, dir := d.t, d.path("stock")
	_, err := outside("simtest/vm/stock/build.sh", dir)
	check(t, err)
	write(t, dir+"/etc/stock/chain.pem", string(trust.EncodePEM(d.Host.Certificate().Raw)))
	tcti := "swtpm:path=" + d.Host.TPM()
	d.Run("tpm2_readpublic", "--tcti", tcti, "-c", "0x81000100", "-o", "public")
	d.Run("tpm2_changeauth", "--tcti", tcti, "-c", "0x81000100", "-C", "0x81000101", "-r", "private", "")
	key, err := asn1.Marshal(struct {
		Type            asn1.ObjectIdentifier
		EmptyAuth       bool `asn1:"explicit,tag:0"`
		Parent          int64
		Public, Private []byte
	}{asn1.ObjectIdentifier{2, 23, 133, 10, 1, 3}, true, 0x81000101, []byte(read(t, d.path("public"))), []byte(read(t, d.path("private")))})
	check(t, err)
	write(t, dir+"/etc/stock/key.der", string(key))
	settings := "HOSTNQN=" + d.hostNQN() + "\nHOSTID=" + d.hostUUID() + "\n"
	for _, m := range regexp.MustCompile(`rd\.fleet\.(\w+)=(\S+)`).FindAllStringSubmatch(args, -1) {
		settings += strings.ToUpper(m[1]) + "=" + m[2] + "\n"
	}
	write(t, dir+"/etc/stock/settings", settings)
	return d.Run("sh", "-ec", "cd stock; find . | cpio --quiet -o -H newc")
}

// timeBoot returns the length of each phase.
func (d *desk) timeBoot(name, args string) (lengths []time.Duration) {
	m := d.Host
	m.PowerOff()
	d.Switch.Run("systemctl restart hostapd.service")
	m.startTPM("--terminate")
	m.Guest = d.startGuest(name, "-machine", "q35,sata=off", "-m", "1024", "-kernel", "vmlinuz", "-initrd", name+".img", "-append", args,
		"-chardev", "socket,id=tpm,path="+m.dir+"/socket.ctrl", "-tpmdev", "emulator,id=tpm,chardev=tpm", "-device", "tpm-crb,tpmdev=tpm",
		"-netdev", "tap,id=cable,ifname=desk7,script=no,downscript=no", "-device", "virtio-net-pci,id=nic,netdev=cable,romfile=,mac="+MAC)
	m.Cable(false)
	m.Expect("Waiting for a network cable")
	time.Sleep(5 * time.Second) // a real port negotiates for about 3 s; and udev finishes
	m.Cable(true)
	last := time.Now()
	for _, p := range phases {
		end := regexp.MustCompile(p.end)
		for !end.MatchString(m.Output()[m.read:]) {
			if time.Sleep(10 * time.Millisecond); time.Since(last) > Patience {
				d.t.Fatalf("no %q in %s", p.end, m.log)
			}
		}
		lengths = append(lengths, time.Since(last).Round(time.Millisecond))
		last = time.Now()
	}
	m.PowerOff()
	return lengths
}
