package link

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	"fleetidentity/host/internal/cmdline"
	"fleetidentity/host/internal/dhcp"
	"fleetidentity/host/internal/identity"
	"fleetidentity/host/internal/nic"
	"fleetidentity/host/internal/nqn"
	"fleetidentity/host/internal/preauth"
	"fleetidentity/host/internal/splash"
	"fleetidentity/host/internal/status"
	"fleetidentity/host/internal/supplicant"
	"fleetidentity/host/internal/tpm"
	"fleetidentity/internal/atomicfile"
)

// stateDir is shared with the running system. Its /etc/nvme/hostnqn,
// /etc/nvme/hostid and /etc/resolv.conf are links to files in it.
var stateDir = filepath.Dir(status.Path)

// host is the real machine.
type host struct {
	args    cmdline.Args
	log     *slog.Logger
	screens chan splash.Screen
	written map[string]string // by file name
}

func newHost(args cmdline.Args, log *slog.Logger, draw func(splash.Screen)) *host {
	h := &host{args: args, log: log, screens: make(chan splash.Screen, 16), written: map[string]string{}}
	go func() {
		for s := range h.screens {
			draw(s)
		}
	}()
	return h
}

// show does not wait for Plymouth to draw, or for a serial console to print.
func (h *host) show(s splash.Screen) {
	if len(h.screens) == cap(h.screens) {
		select {
		case <-h.screens:
		default:
		}
	}
	h.screens <- s
}

// publish writes the status last, so whoever sees it finds the other files.
func (h *host) publish(s status.Status) {
	files := map[string]string{"resolv.conf": (&dhcp.Lease{DNS: s.DNS, Domain: s.Domain}).ResolvConf()}
	if s.HostID != "" {
		files["hostnqn"], files["hostid"] = s.HostNQN+"\n", nqn.HostID(s.HostID)+"\n"
	}
	var err error
	for name, text := range files {
		if h.written[name] != text {
			h.written[name] = text
			err = errors.Join(err, atomicfile.Write(filepath.Join(stateDir, name), []byte(text), 0o644))
		}
	}
	if err := errors.Join(err, status.Write(status.Path, s)); err != nil {
		clear(h.written)
		h.log.Error("cannot publish the status", "error", err)
	}
}

func (h *host) watch(ctx context.Context, report func([]nic.Link)) error {
	return nic.Watch(ctx, report)
}

// wakes lets anyone ask for a look at the TPM, at most once a second.
func (h *host) wakes(ctx context.Context, report func()) error {
	_ = os.Remove(status.WakeSocket) // an earlier run's
	conn, err := net.ListenPacket("unixgram", status.WakeSocket)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	for err = os.Chmod(status.WakeSocket, 0o666); err == nil; time.Sleep(time.Second) {
		if _, _, err = conn.ReadFrom(make([]byte, 1)); ctx.Err() != nil {
			return nil
		}
		report()
	}
	return err
}

func (h *host) prepare(port nic.Link) error {
	_, err := port.Sysctl("ipv6/disable_ipv6", "1") // or the port would talk as soon as it is up
	return errors.Join(err, h.removeMACsec(port), port.Flush(), port.SetUp(true))
}

func (h *host) removeMACsec(port nic.Link) error {
	links, err := nic.List()
	for _, l := range links {
		if l.Kind == "macsec" && l.Parent == port.Index {
			err = errors.Join(err, l.Delete())
		}
	}
	return err
}

func (h *host) packets(link nic.Link) (sent, received uint64) { return link.Packets() }

func (h *host) supplicant(port nic.Link, c supplicant.Credentials, report func(supplicant.Event)) (process, error) {
	return supplicant.Start(supplicant.Config{
		Program: "/usr/sbin/wpa_supplicant", Dir: filepath.Join(stateDir, "supplicant"), TPM: tpm.DefaultPath,
		CAFile: identity.DefaultBundle, RADIUSName: h.args.RADIUSName, MACsec: !h.args.NoMACsec, Log: h.log,
	}, port, c, report)
}

func (h *host) preauth(only string) network { return preauth.Start(only, h.log) }

func (h *host) lease(ctx context.Context, link nic.Link, last *dhcp.Lease, recheck <-chan struct{}, report func(*dhcp.Lease)) *dhcp.Lease {
	binding := nic.Binding{Link: link}
	warn := func(err error) {
		if err != nil {
			h.log.Warn("cannot configure the address", "error", err)
		}
	}
	if link.Kind == "macsec" {
		warn(seal(link.Parent))
	}
	defer func() { warn(binding.Clear()) }()
	client := dhcp.Client{Link: link, Log: h.log, Recheck: recheck, Apply: func(lease *dhcp.Lease) {
		if lease == nil {
			warn(binding.Clear())
		} else {
			warn(binding.Set(lease.Addr, lease.Routes))
		}
		report(lease)
	}}
	return client.Keep(ctx, last)
}

// seal stops the port under a MACsec interface from taking part in IP. Linux
// would otherwise answer ARP for the secure address there, and accept plaintext
// packets for it.
func seal(index int) error {
	links, err := nic.List()
	for _, port := range links {
		if port.Index == index {
			_, arpErr := port.Sysctl("ipv4/arp_ignore", "8")
			_, filterErr := port.Sysctl("ipv4/rp_filter", "1")
			err = errors.Join(port.Flush(), arpErr, filterErr)
		}
	}
	return err
}
