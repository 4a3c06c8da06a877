package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"fleetidentity/host/internal/clock"
	"fleetidentity/host/internal/cmdline"
	"fleetidentity/host/internal/splash"
	"fleetidentity/host/internal/status"
	"fleetidentity/host/internal/tpm"
	"fleetidentity/internal/buildinfo"
)

const usage = `Usage: fleet-link COMMAND

Brings up 802.1X, MACsec and the NVMe root with the identity in the TPM, and
keeps the link. The settings are kernel arguments (rd.fleet.*, rd.dot1x.*).

  status [--json]  show the state of the link

The initramfs runs the other commands, through systemd:

  stage            copy what must outlive the initramfs to /run
  keep             authenticate, get an address, and repair the link for ever
  helper           draw the screen and set the clock for keep, which is not root
  root             wait for the link, connect the root disk, open dm-verity

  --help, --version

Exit status: 0 done, or the link is up; 1 failed; 2 bad usage or kernel
arguments; 3 the link is not up.
`

const (
	exitFailed = 1
	exitUsage  = 2
	exitDown   = 3
)

// Main runs fleet-link with the arguments after its name, and returns the exit status.
func Main(args []string) int {
	switch command := strings.Join(args, " "); command {
	case "--help", "-h", "help", "status --help", "stage --help", "keep --help", "helper --help", "root --help":
		fmt.Print(usage)
		return 0
	case "--version":
		fmt.Println("fleet-link", buildinfo.Version)
		return 0
	case "status", "status --json":
		return printStatus(os.Stdout, status.Path, command != "status")
	case "stage":
		return exit(stage("/"))
	case "keep":
		return untilStopped(runKeeper)
	case "helper":
		return untilStopped(runHelper)
	case "root":
		return untilStopped(runRoot)
	}
	fmt.Fprint(os.Stderr, usage)
	return exitUsage
}

func exit(err error) int {
	if err != nil {
		fmt.Fprintln(os.Stderr, "fleet-link:", err)
		return exitFailed
	}
	return 0
}

func untilStopped(run func(context.Context) int) int {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	return run(ctx)
}

// console is the kernel's log, which each of the units has as its standard output.
var console = splash.Console{Name: "fleet-link", To: os.Stdout}

func runKeeper(ctx context.Context) int {
	args, err := readArgs()
	if err != nil {
		exit(err)
		return exitUsage
	}
	log := console.Logger()
	h := newHost(args, log, func(s splash.Screen) {
		if err := systemHelper.ask(favour{Screen: &s}); err != nil {
			log.Warn("cannot show a screen", "screen", s.State, "error", err)
		}
	})
	ctx, end := context.WithCancel(ctx)
	defer end()
	go func() {
		if tpmComesLate(ctx, tpm.DefaultPath, tpmClass) {
			log.Warn("starting again, to use a TPM that came late")
			end()
		}
	}()
	last, _ := status.Read(status.Path) // there is one only after a restart
	return exit(keep(ctx, h, args, last, log))
}

func runHelper(ctx context.Context) int {
	return exit(systemHelper.serve(ctx, splash.New(console).Show, clock.Set))
}

func runRoot(ctx context.Context) int {
	display := splash.New(console)
	_, err := os.Stat("/etc/initrd-release")
	booting := err == nil
	if booting {
		go rebootWhenStuck(ctx, display)
	}
	args, err := readArgs()
	if err != nil {
		if exit(err); booting {
			display.Show(problem("This image is built wrongly", err.Error()))
			<-ctx.Done()
		}
		return exitUsage
	}
	return exit(newHost(args, console.Logger(), display.Show).openRoot(ctx))
}

func readArgs() (cmdline.Args, error) {
	args, err := cmdline.Read()
	return args, cmp.Or(err, complete(args))
}

// complete checks that nothing is missing. No check has a default that would skip it.
func complete(a cmdline.Args) error {
	var missing []string
	for _, need := range []struct {
		name  string
		given bool
	}{
		{"rd.fleet.target=", a.Target != ""},
		{"rd.fleet.subsystem=", a.Subsystem != ""},
		{"rd.fleet.roothash=", a.RootHash != ""},
		{"rd.fleet.hashoffset=", a.HashOffset != 0},
		{"rd.dot1x.radius_name=", a.RADIUSName != "" || a.NoDot1X},
	} {
		if !need.given {
			missing = append(missing, need.name)
		}
	}
	if missing != nil {
		return errors.New("the kernel command line lacks " + strings.Join(missing, " "))
	}
	return nil
}
