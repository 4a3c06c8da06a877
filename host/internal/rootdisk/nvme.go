// Package rootdisk connects the root disk over NVMe/TCP and opens it under
// dm-verity.
//
// Call [Connect], then [Verity.Open] on the device that it returns. Both can be
// repeated after an error, whose text is fit for the boot screen.
package rootdisk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Target says where the root disk is, and who asks for it.
type Target struct {
	Address   netip.AddrPort
	Subsystem string
	HostNQN   string
	HostID    string
	// Interface, if set, is the only one that the connection may ever use. The
	// kernel looks it up by name at each reconnection, and waits while it is missing.
	Interface string
}

// options has I/O wait for as long as the target is out of reach. A target that
// answers with a refusal sets "do not retry", and then the kernel removes the
// controller whatever the options say (nvmf_should_reconnect); see [Verity.Open].
func (t Target) options() string {
	options := fmt.Sprintf("transport=tcp,traddr=%s,trsvcid=%d,nqn=%s,hostnqn=%s,hostid=%s,ctrl_loss_tmo=-1,reconnect_delay=1,nr_io_queues=4",
		t.Address.Addr(), t.Address.Port(), t.Subsystem, t.HostNQN, t.HostID)
	if t.Interface != "" {
		options += ",host_iface=" + t.Interface
	}
	return options
}

// Connect returns the block device of the subsystem's first namespace.
func Connect(ctx context.Context, t Target) (device string, err error) {
	fabrics, err := os.OpenFile("/dev/nvme-fabrics", os.O_RDWR, 0)
	if err != nil {
		return "", fmt.Errorf("the image lacks the nvme-tcp driver: %w", err)
	}
	defer fabrics.Close()
	switch _, err := fabrics.WriteString(t.options()); {
	case errors.Is(err, unix.EIO):
		return "", fmt.Errorf("the storage target %s refuses this machine, or lacks this image", t.Address)
	case err != nil && !errors.Is(err, unix.EALREADY):
		return "", fmt.Errorf("cannot reach the storage target %s: %w", t.Address, errors.Unwrap(err))
	}
	// The kernel scans for namespaces after the write has returned.
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(3 * time.Millisecond) {
		if name := firstNamespace(os.DirFS("/sys/block"), t.Subsystem); name != "" {
			if _, err := os.Stat("/dev/" + name); err == nil {
				return "/dev/" + name, nil
			}
		}
	}
	return "", fmt.Errorf("the storage target %s offers no disk in %s", t.Address, t.Subsystem)
}

// Disconnect drops the controllers of a subsystem, so that the next Connect sees
// what the target offers then.
func Disconnect(subsystem string) error {
	const dir = "/sys/class/nvme"
	var err error
	controllers, _ := fs.Glob(os.DirFS(dir), "nvme*")
	for _, name := range controllers {
		if attribute(os.DirFS(dir), name, "subsysnqn") == subsystem {
			err = errors.Join(err, os.WriteFile(path.Join(dir, name, "delete_controller"), []byte("1"), 0))
		}
	}
	return err
}

// firstNamespace goes by the subsystem's name, because a local NVMe drive may
// have taken the first device names.
func firstNamespace(block fs.FS, subsystem string) (first string) {
	names, _ := fs.Glob(block, "nvme*")
	lowest := 0
	for _, name := range names {
		id, err := strconv.Atoi(attribute(block, name, "nsid"))
		hidden := strings.Contains(name, "c") // nvme0c1n1 is one path to nvme0n1
		if err == nil && !hidden && attribute(block, name, "device/subsysnqn") == subsystem && (first == "" || id < lowest) {
			first, lowest = name, id
		}
	}
	return first
}

func attribute(dir fs.FS, device, name string) string {
	value, _ := fs.ReadFile(dir, path.Join(device, name)) // a device may vanish under us
	return strings.TrimSpace(string(value))
}
