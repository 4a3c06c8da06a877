// Package hostcmd is what fleet-enrol and fleet-renew have in common: their
// flags, the defaults from the kernel command line, and their exit codes.
//
// Make a [Command] with [New], add flags to it, and call [Command.Run].
package hostcmd

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"time"

	"fleetidentity/host/internal/client"
	"fleetidentity/host/internal/clock"
	"fleetidentity/host/internal/cmdline"
	"fleetidentity/host/internal/identity"
	"fleetidentity/host/internal/status"
	"fleetidentity/host/internal/tpm"
	"fleetidentity/internal/buildinfo"
	"fleetidentity/internal/trust"
)

// LateTPM is how long a command that must have a TPM waits for its driver.
const LateTPM = 10 * time.Second

// Help ends the usage text of both commands.
const Help = `  --url URL          the broker (default: rd.fleet.enrol_url=)
  --ca FILE          the fleet's CA bundle (default: /etc/fleet/ca.pem)
  --tpm PATH         a TPM device, or swtpm's Unix socket (default: /dev/tpmrm0)
  --handle HANDLE    the key's handle; the next two are used too
                     (default: rd.dot1x.handle=, or 0x81000100)
  --owner-auth FILE  holds the TPM's owner password, if it has one
  --help, --version

Exit codes:
  0  done
  1  another failure
  2  wrong flags or kernel arguments
  3  the TPM cannot be used
  4  the broker is away or cannot be trusted: try again later
  5  the broker refuses this host: an admin must act
  6  the TPM holds no identity
  7  the identity works, but the TPM needs attention; the broker has the alert
`

// System is what surrounds a command.
type System struct {
	Out, Err   io.Writer
	LinkStatus string // fleet-link's status file
	WakeLink   func() error
	// InitrdRelease is a file that exists only in an initramfs.
	InitrdRelease string
}

// Machine returns the real system.
func Machine() System {
	return System{Out: os.Stdout, Err: os.Stderr, LinkStatus: status.Path, WakeLink: status.Wake, InitrdRelease: "/etc/initrd-release"}
}

// Command is one run of a host command.
type Command struct {
	*flag.FlagSet
	System

	OnError func(error) // if set, is also given the error that ends the command

	// These are set by Run, before it calls its function.
	URL, CA string
	TPM     tpm.TPM
	Kernel  cmdline.Args

	usage string
}

// New returns a command that has the common flags.
func New(system System, name, usage string) *Command {
	c := &Command{FlagSet: flag.NewFlagSet(name, flag.ContinueOnError), System: system, usage: usage}
	c.SetOutput(io.Discard)
	c.StringVar(&c.URL, "url", "", "")
	c.StringVar(&c.CA, "ca", "", "")
	c.StringVar(&c.TPM.Path, "tpm", "", "")
	c.StringVar(&c.TPM.OwnerAuthFile, "owner-auth", "", "")
	c.Func("handle", "", func(text string) error {
		handle, err := strconv.ParseUint(text, 0, 32)
		if err != nil {
			return errors.New("write it like 0x81000200")
		}
		c.TPM.Handle = uint32(handle)
		return tpm.CheckHandle(c.TPM.Handle)
	})
	return c
}

// Run reads args, calls f with the one word among them, if any, and returns the
// exit code. Signals keep their default: being killed is no worse than a power cut.
func (c *Command) Run(args []string, f func(ctx context.Context, word string) error) int {
	version := c.Bool("version", false, "")
	word, err := c.parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp) || word == "help":
		fmt.Fprint(c.Out, c.usage+Help)
		return 0
	case err != nil:
		err = fmt.Errorf("%w: %w; see %s --help", ErrUsage, err, c.Name())
	case *version:
		fmt.Fprintln(c.Out, c.Name(), buildinfo.Version)
	default:
		if err = c.readKernel(); err == nil {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			err = f(ctx, word)
		}
	}
	if err != nil {
		fmt.Fprintf(c.Err, "%s: %v\n", c.Name(), err)
		if c.OnError != nil {
			c.OnError(err)
		}
	}
	return ExitCode(err)
}

// parse takes flags before and after the word.
func (c *Command) parse(args []string) (word string, err error) {
	if err := c.Parse(args); err != nil || c.NArg() == 0 {
		return "", err
	}
	word = c.Arg(0)
	if err := c.Parse(c.Args()[1:]); err != nil || c.NArg() == 0 {
		return word, err
	}
	return word, fmt.Errorf("unexpected argument %q", c.Arg(0))
}

func (c *Command) readKernel() (err error) {
	if c.Kernel, err = cmdline.Read(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %w", ErrUsage, err)
	}
	c.URL, c.TPM.Handle = cmp.Or(c.URL, c.Kernel.EnrolURL), cmp.Or(c.TPM.Handle, c.Kernel.Handle)
	return nil
}

// Bundle loads the CA bundle.
func (c *Command) Bundle() (*trust.Bundle, error) {
	bundle, err := trust.Load(cmp.Or(c.CA, identity.DefaultBundle))
	if err != nil {
		return nil, fmt.Errorf("%w: cannot use the fleet's CA bundle (--ca): %w", ErrUsage, err)
	}
	return bundle, nil
}

// BundleIfAny is Bundle, or nil when none was named and the default is absent.
func (c *Command) BundleIfAny() (*trust.Bundle, error) {
	bundle, err := c.Bundle()
	if c.CA == "" && errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return bundle, err
}

// Host returns the machine. config may carry a dialer and what to do with the time.
func (c *Command) Host(config client.Config) (*identity.Host, error) {
	bundle, err := c.Bundle()
	config.URL, config.Bundle, config.Floor = c.URL, bundle, clock.Floor()
	return &identity.Host{TPM: &c.TPM, Bundle: bundle, Broker: client.New(config)}, err
}
