package link

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"fleetidentity/host/internal/dhcp"
	"fleetidentity/host/internal/machine"
	"fleetidentity/host/internal/nqn"
	"fleetidentity/host/internal/rootdisk"
	"fleetidentity/host/internal/status"
)

// alertAfter is how long the root may be out of reach before the broker hears of
// it. A host that has just enrolled waits a little for the target to learn its name.
const alertAfter = time.Minute

// openRoot waits for the link and opens the root disk, however long that takes.
func (h *host) openRoot(ctx context.Context) error {
	if _, err := os.Stat(rootdisk.Mapped); err == nil {
		return nil
	}
	var alertAt time.Time
	for failures := 1; ; failures++ {
		s, err := awaitUp(ctx)
		if err != nil {
			return err
		}
		link, err := machine.Port(s.Interface)
		e := errand{lease: &dhcp.Lease{DNS: s.DNS, Domain: s.Domain}, link: link}
		if err == nil {
			if err = h.connect(ctx, s, e, failures); err == nil {
				return nil
			}
		}
		h.show(problem(err.Error(), "Tell your administrator", "This machine is "+s.HostID))
		if failures == 1 {
			alertAt = after(alertAfter)
		} else if due(alertAt) {
			alertAt, e.alert = after(10*time.Minute), &newFault(alertRoot, err.Error(), "").Alert
			turn, cancel := context.WithTimeout(ctx, 10*time.Second)
			if err := h.run(turn, e).err; err != nil {
				h.log.Warn("cannot alert the broker", "error", err)
			}
			cancel()
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(backoff(failures, 500*time.Millisecond, 10*time.Second)):
		}
	}
}

// connect tries once. Each try takes the next of the target's addresses.
func (h *host) connect(ctx context.Context, s status.Status, way errand, try int) error {
	// The status comes from a process with fewer rights, and must not choose the kernel's options.
	if _, err := hex.DecodeString(s.HostID); err != nil || len(s.HostID) != 32 {
		return fmt.Errorf("%q is not a host ID", s.HostID)
	}
	name, portText, _ := net.SplitHostPort(h.args.Target) // cmdline has checked both
	port, _ := strconv.ParseUint(portText, 10, 16)
	ips, err := way.lease.Resolve(ctx, way.link, name)
	if err != nil {
		return fmt.Errorf("cannot find the storage target: %w", err)
	}
	target := rootdisk.Target{
		Address: netip.AddrPortFrom(ips[(try-1)%len(ips)], uint16(port)), Subsystem: h.args.Subsystem,
		HostNQN: nqn.Host(h.args.NQNPrefix, s.HostID), HostID: nqn.HostID(s.HostID),
	}
	if h.args.MACsec() { // a physical port's name may yet change, and binding to it protects nothing
		target.Interface = secureName
	}
	device, err := rootdisk.Connect(ctx, target)
	if err == nil {
		h.log.Info("root", "state", "connected", "device", device)
		err = rootdisk.Verity{RootHash: h.args.RootHash, HashOffset: h.args.HashOffset}.Open(device)
	}
	if err != nil {
		return errors.Join(err, rootdisk.Disconnect(h.args.Subsystem))
	}
	h.log.Info("root", "state", "opened")
	return nil
}

// awaitUp returns the status as soon as the keeper says that the link is up.
func awaitUp(ctx context.Context) (status.Status, error) {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return status.Status{}, err
	}
	changes := os.NewFile(uintptr(fd), "inotify")
	defer func() { go changes.Close() }() // takes the kernel milliseconds
	defer context.AfterFunc(ctx, func() { changes.Close() })()
	_, err = unix.InotifyAddWatch(fd, stateDir, unix.IN_MOVED_TO)
	for buf := make([]byte, 4096); err == nil; _, err = changes.Read(buf) {
		if s, err := status.Read(status.Path); err == nil && s.State == status.Up {
			return s, nil
		}
	}
	return status.Status{}, errors.Join(ctx.Err(), err)
}
