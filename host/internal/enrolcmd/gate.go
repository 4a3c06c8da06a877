package enrolcmd

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"syscall"
	"time"

	"fleetidentity/host/internal/client"
	"fleetidentity/host/internal/clock"
	"fleetidentity/host/internal/hostcmd"
	"fleetidentity/host/internal/identity"
	"fleetidentity/host/internal/preauth"
	"fleetidentity/host/internal/screen"
	"fleetidentity/host/internal/splash"
	"fleetidentity/internal/protocol"
)

const (
	// bootTPMWait allows for udev, which loads the TPM's driver beside all the others.
	bootTPMWait = 30 * time.Second
	// retryPause is for faults that an admin, or another network, may cure.
	retryPause = 20 * time.Second
	// readingTime lets the person who approved see that it worked.
	readingTime = time.Second
)

// gate holds the boot until the TPM has a key with a certificate. Whether that is
// still accepted is for fleet-link to find out. After an error the unit starts it again.
func (c *command) gate(ctx context.Context) error {
	c.TPM.Wait = bootTPMWait
	enrolled, err := c.enrolled()
	if enrolled {
		return nil
	}
	if !c.inInitramfs() {
		return fmt.Errorf("%w: --initramfs sets the network and the clock and reboots, so it runs only in an initramfs", hostcmd.ErrUsage)
	}
	if err == nil {
		err = c.enrolAtBoot(ctx, splash.System(c.Name()))
	}
	if err != nil {
		return err
	}
	time.Sleep(readingTime)
	// No disk is mounted yet, and the kernel shuts the TPM down in order.
	return os.NewSyscallError("reboot", syscall.Reboot(syscall.LINUX_REBOOT_CMD_RESTART))
}

func (c *command) inInitramfs() bool {
	_, err := os.Stat(c.InitrdRelease)
	return err == nil
}

// showFailure puts on the screen why the gate stays shut, a bad kernel argument included.
func (c *command) showFailure(err error) {
	if c.initramfs && c.inInitramfs() {
		splash.System(c.Name()).Show(splash.Screen{State: err.Error(), Problem: true})
	}
}

func (c *command) enrolled() (bool, error) {
	bundle, err := c.Bundle()
	if err != nil {
		return false, err
	}
	id, err := identity.Read(&c.TPM, bundle)
	return id.Current != nil || id.Candidate != nil, err
}

func (c *command) enrolAtBoot(ctx context.Context, display *splash.Display) error {
	log := slog.New(slog.NewTextHandler(c.Err, nil))
	network := preauth.Start(c.port, log)
	defer network.Close()
	host, err := c.Host(client.Config{DialTLS: network.DialTLS, OnTime: func(now time.Time) {
		if err := clock.Set(now); err != nil {
			log.Warn("cannot set the clock", "error", err)
		}
	}})
	if err != nil {
		return err
	}
	if err := host.Broker.Check(); err != nil {
		return err
	}
	desk := screen.New(ctx, display.Show, network.Port)
	for {
		if err := network.Wait(ctx, func(why string) { desk.Show(identity.Notice{Text: why}) }); err != nil {
			return err
		}
		result, err := host.Sync(ctx, identity.Goal{Enrol: true, IfNeeded: true, LinkInUse: true, Screen: desk.Show, Describe: desk.Describe})
		pair, none := result.Identity.Pair()
		if none == nil {
			desk.Show(identity.Notice{Text: fmt.Sprintf("enrolled as %s; restarting", protocol.Clean(pair.Certificate.Subject.CommonName))})
			return nil
		}
		desk.Show(identity.Notice{Text: cmp.Or(err, none).Error(), Problem: true})
		time.Sleep(retryPause)
	}
}
