// Package nic lists, watches and configures network interfaces over netlink.
//
// [Watch] reports the interfaces each time one changes. [Link.Wired] and
// [Link.Matches] pick the ports to use, and a [Binding] holds one interface's
// address and routes.
package nic

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jsimonetti/rtnetlink/v2"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Link is a network interface at one moment.
type Link struct {
	Index   int
	Name    string
	MAC     net.HardwareAddr
	MTU     int
	Kind    string // "" for hardware, else "macsec", "veth" and so on
	Parent  int    // index of the interface under a virtual one
	Up      bool
	Carrier bool
	// Wired marks an Ethernet port that udev has finished naming. A veth counts,
	// because it is the port of a host that lives in a network namespace.
	Wired bool
	// Encrypts marks a MACsec interface that encrypts all that it sends and drops
	// all that it cannot verify. A switch can tell the supplicant to do neither.
	Encrypts bool
}

// Matches reports whether l is the interface that want names, by name or MAC
// address. Every interface matches "".
func (l Link) Matches(want string) bool {
	if mac, err := net.ParseMAC(want); err == nil {
		return bytes.Equal(mac, l.MAC)
	}
	return want == "" || want == l.Name
}

// List returns all interfaces, in the kernel's order of discovery.
func List() ([]Link, error) {
	links, _, err := list(map[int]time.Time{})
	return links, err
}

// udevPatience bounds the wait for a port's final name. udev lives on the root
// disk, and may be waiting for this very port.
const udevPatience = 20 * time.Second

// list also reports whether udev is still at work on a port. settled says, for
// each port seen so far, from when it counts as named; list adds to it. A port
// never goes back, although udev forgets all that it knows at switch-root.
func list(settled map[int]time.Time) (links []Link, unsettled bool, err error) {
	var messages []rtnetlink.LinkMessage
	if err := call(func(c *rtnetlink.Conn) (err error) { messages, err = c.Link.List(); return }); err != nil {
		return nil, false, fmt.Errorf("list network interfaces: %w", err)
	}
	for _, m := range messages {
		a := m.Attributes
		if a == nil {
			continue
		}
		l := Link{
			Index: int(m.Index), Name: a.Name, MAC: a.Address, MTU: int(a.MTU), Parent: int(a.Type),
			Up: m.Flags&unix.IFF_UP != 0, Carrier: m.Flags&unix.IFF_LOWER_UP != 0,
		}
		if a.Info != nil {
			l.Kind = a.Info.Kind
			if data, ok := a.Info.Data.(*rtnetlink.LinkData); ok && l.Kind == "macsec" {
				l.Encrypts = encrypts(data.Data)
			}
		}
		if m.Type == unix.ARPHRD_ETHER && (l.Kind == "veth" || l.Kind == "" && !wireless(l.Name)) {
			if l.Up || l.Kind == "veth" || named(l.Index) {
				settled[l.Index] = time.Time{}
			} else if _, seen := settled[l.Index]; !seen {
				settled[l.Index] = time.Now().Add(udevPatience)
			}
			l.Wired = time.Now().After(settled[l.Index])
			unsettled = unsettled || !l.Wired
		}
		links = append(links, l)
	}
	slices.SortFunc(links, func(a, b Link) int { return a.Index - b.Index })
	return links, unsettled, nil
}

func encrypts(macsecAttributes []byte) bool {
	const validateStrict = 2
	missing := map[uint16]byte{unix.IFLA_MACSEC_PROTECT: 1, unix.IFLA_MACSEC_ENCRYPT: 1, unix.IFLA_MACSEC_VALIDATION: validateStrict}
	attributes, _ := netlink.UnmarshalAttributes(macsecAttributes) // what cannot be read stays missing
	for _, a := range attributes {
		if bytes.Equal(a.Data, []byte{missing[a.Type]}) {
			delete(missing, a.Type)
		}
	}
	return len(missing) == 0
}

// Packets returns how many an interface has sent and received, or zeros if it is gone.
func (l Link) Packets() (sent, received uint64) {
	count := func(name string) uint64 {
		text, _ := os.ReadFile("/sys/class/net/" + l.Name + "/statistics/" + name)
		n, _ := strconv.ParseUint(string(bytes.TrimSpace(text)), 10, 64)
		return n
	}
	return count("tx_packets"), count("rx_packets")
}

func wireless(name string) bool {
	uevent, _ := os.ReadFile("/sys/class/net/" + name + "/uevent") // without sysfs, take it for wired
	return bytes.Contains(uevent, []byte("DEVTYPE=wlan")) || bytes.Contains(uevent, []byte("DEVTYPE=wwan"))
}

// named reports whether udev, where it runs, has given the port its final name.
// The supplicant and routing rules hold a port by name.
func named(index int) bool {
	if _, err := os.Stat("/run/udev/control"); err != nil {
		return true
	}
	record, err := os.ReadFile("/run/udev/data/n" + strconv.Itoa(index))
	return err == nil && !bytes.Contains(record, []byte("ID_PROCESSING=1")) && !bytes.Contains(record, []byte("ID_RENAMING=1"))
}

// Watch calls report with all interfaces, at once and after every change, until
// ctx ends, and then returns nil. Changes in quick succession may be merged.
func Watch(ctx context.Context, report func([]Link)) error {
	events, err := netlink.Dial(unix.NETLINK_ROUTE, &netlink.Config{Groups: unix.RTMGRP_LINK})
	if err != nil {
		return fmt.Errorf("watch network interfaces: %w", err)
	}
	defer events.Close()
	changed := make(chan struct{}, 1)
	go func() {
		// ENOBUFS means lost events, which the next listing makes good.
		for err := error(nil); err == nil || errors.Is(err, unix.ENOBUFS); {
			_, err = events.Receive()
			select {
			case changed <- struct{}{}:
			default:
			}
		}
	}()
	for settled := map[int]time.Time{}; ; {
		links, unsettled, err := list(settled)
		if err != nil {
			return err
		}
		report(links)
		again := time.Minute
		if unsettled {
			again = 50 * time.Millisecond
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-time.After(again):
		}
	}
}

// SetUp switches the interface on or off.
func (l Link) SetUp(up bool) error {
	m := &rtnetlink.LinkMessage{Index: uint32(l.Index), Change: unix.IFF_UP}
	if up {
		m.Flags = unix.IFF_UP
	}
	return l.do("switch", func(c *rtnetlink.Conn) error { return c.Link.Set(m) })
}

// Delete removes a virtual interface. One that is gone already is no error.
func (l Link) Delete() error {
	return l.do("delete", func(c *rtnetlink.Conn) error { return ignoreGone(c.Link.Delete(uint32(l.Index))) })
}

// Sysctl sets a per-interface kernel setting, such as "ipv4/rp_filter", and
// returns a function that puts the old value back. A setting that this kernel
// lacks (IPv6 may be compiled out) is skipped.
func (l Link) Sysctl(setting, value string) (restore func(), err error) {
	family, name, _ := strings.Cut(setting, "/")
	path := "/proc/sys/net/" + family + "/conf/" + l.Name + "/" + name
	old, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return func() {}, nil
	} else if err != nil {
		return nil, err
	}
	return func() { _ = os.WriteFile(path, old, 0) }, os.WriteFile(path, []byte(value), 0)
}

func (l Link) do(verb string, f func(*rtnetlink.Conn) error) error {
	if err := call(f); err != nil {
		return fmt.Errorf("%s %s: %w", verb, l.Name, err)
	}
	return nil
}

func call(f func(*rtnetlink.Conn) error) error {
	c, err := rtnetlink.Dial(nil)
	if err != nil {
		return err
	}
	defer c.Close()
	return f(c)
}

// ignoreGone drops the errors that say that the thing to remove does not exist.
func ignoreGone(err error) error {
	for _, gone := range []error{unix.ENODEV, unix.ENOENT, unix.ESRCH, unix.EADDRNOTAVAIL} {
		if errors.Is(err, gone) {
			return nil
		}
	}
	return err
}
