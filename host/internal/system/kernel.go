package system

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"fleetidentity/internal/agentpb"
)

const secureBootVariable = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"

// Kernel reads what the kernel says of the machine. What it cannot read is zero.
type Kernel struct {
	Root string // "/" but in tests

	last counters
}

type counters struct {
	at          time.Time
	busy, total float64
	rx, tx      uint64
}

func (k *Kernel) text(path string) string {
	data, _ := os.ReadFile(filepath.Join(k.Root, path))
	return strings.TrimSpace(string(data))
}

// BootID differs at each boot.
func (k *Kernel) BootID() string { return k.text("proc/sys/kernel/random/boot_id") }

// Release is the kernel's version.
func (k *Kernel) Release() string { return k.text("proc/sys/kernel/osrelease") }

// SecureBoot reports whether the firmware enforced it. The value follows four bytes of attributes.
func (k *Kernel) SecureBoot() bool {
	value := k.text(secureBootVariable)
	return len(value) == 5 && value[4] == 1
}

// Uptime is the time since boot.
func (k *Kernel) Uptime() time.Duration {
	up, _, _ := strings.Cut(k.text("proc/uptime"), " ")
	seconds, _ := strconv.ParseFloat(up, 64)
	return time.Duration(seconds * float64(time.Second))
}

// Sample returns the load since the last call, or nil the first time. Traffic is
// that of one interface, since MACsec's passes through two; of all but loopback if
// none is named.
func (k *Kernel) Sample(iface string) *agentpb.Sample {
	proc, err := procfs.NewFS(filepath.Join(k.Root, "proc"))
	if err != nil {
		return nil
	}
	stat, statErr := proc.Stat()
	memory, memoryErr := proc.Meminfo()
	if statErr != nil || memoryErr != nil || memory.MemTotal == nil || memory.MemAvailable == nil {
		return nil
	}
	cpu := stat.CPUTotal
	now := counters{at: time.Now(), busy: cpu.User + cpu.Nice + cpu.System + cpu.IRQ + cpu.SoftIRQ + cpu.Steal}
	now.total = now.busy + cpu.Idle + cpu.Iowait
	devices, _ := proc.NetDev()
	for name, device := range devices {
		if name == iface || iface == "" && name != "lo" {
			now.rx, now.tx = now.rx+device.RxBytes, now.tx+device.TxBytes
		}
	}
	last := k.last
	if k.last = now; last.at.IsZero() || now.total <= last.total {
		return nil
	}
	// A counter starts again when its interface is made anew.
	rate := func(now, last uint64, over time.Duration) float64 {
		return float64(now-min(now, last)) / over.Seconds()
	}
	return &agentpb.Sample{
		Cpu: (now.busy - last.busy) / (now.total - last.total), Memory: 1 - float64(*memory.MemAvailable)/float64(*memory.MemTotal),
		Rx: rate(now.rx, last.rx, now.at.Sub(last.at)), Tx: rate(now.tx, last.tx, now.at.Sub(last.at)),
	}
}
