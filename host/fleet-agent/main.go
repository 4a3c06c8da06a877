// Fleet-agent reports a host's state to the manager, over mTLS with the key in the
// TPM, and obeys two orders: reboot, and check in with the broker.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"fleetidentity/host/internal/cmdline"
	"fleetidentity/host/internal/identity"
	"fleetidentity/host/internal/status"
	"fleetidentity/host/internal/system"
	"fleetidentity/internal/agent"
	"fleetidentity/internal/buildinfo"
	"fleetidentity/internal/trust"
)

const usage = `Usage: fleet-agent [flags]

Reports this host's state to the manager, until it is stopped. The manager can have
it reboot the host or start fleet-renew, and nothing else.

Exit codes: 2 for wrong flags or an unusable CA bundle.

`

func main() {
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	args, argsErr := cmdline.Read()
	m := &machine{log: log, kernel: system.Kernel{Root: "/"}}
	a := &agent.Agent{Machine: m, Log: log, OnConnection: m.connection}
	flag.StringVar(&a.Manager, "manager", "", "the manager's `HOST:PORT` (default: rd.fleet.manager=)")
	flag.StringVar(&m.image, "image-version", "", "the `version` to report (default: rd.fleet.image_version=)")
	flag.StringVar(&m.tpm.Path, "tpm", "", "the `path` of a TPM device, or of swtpm's socket (default: /dev/tpmrm0)")
	flag.StringVar(&m.linkPath, "link-status", status.Path, "fleet-link's status `file`")
	flag.StringVar(&m.statePath, "state", "", "a `file` to keep up to date for fleet-hostapi")
	flag.DurationVar(&a.Poll, "poll", 10*time.Second, "how often to look for a change")
	ca := flag.String("ca", identity.DefaultBundle, "the `file` of the fleet's CA chains")
	handle := flag.Uint("handle", 0, "the key's `handle` (default: rd.dot1x.handle=, or 0x81000100)")
	version := flag.Bool("version", false, "print the version")
	flag.Usage = func() {
		fmt.Fprint(flag.CommandLine.Output(), usage)
		flag.PrintDefaults()
	}
	if flag.Parse(); *version {
		fmt.Println("fleet-agent", buildinfo.Version)
		return
	}
	a.Manager, m.image, m.tpm.Handle = cmp.Or(a.Manager, args.Manager), cmp.Or(m.image, args.ImageVersion), cmp.Or(uint32(*handle), args.Handle)
	m.state.Manager.Address = a.Manager

	var err error
	if _, _, bad := net.SplitHostPort(a.Manager); bad != nil {
		err = errors.Join(errors.New("give the manager as HOST:PORT, in --manager or rd.fleet.manager="), argsErr)
	} else if flag.NArg() > 0 || a.Poll <= 0 {
		err = errors.New("it takes only flags, and --poll must be above 0; see --help")
	} else {
		m.bundle, err = trust.Load(*ca)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "fleet-agent:", err)
		os.Exit(2)
	}
	if argsErr != nil {
		log.Warn("ignoring a kernel argument", "err", argsErr)
	}
	// The agent is nearly always idle, and its memory counts on a host without swap.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(25)
	a.Roots = m.bundle.Roots
	a.Run(context.Background())
}
