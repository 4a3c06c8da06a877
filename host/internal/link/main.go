package link

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"fleetidentity/host/internal/cmdline"
	"fleetidentity/host/internal/splash"
	"fleetidentity/host/internal/status"
	"fleetidentity/internal/buildinfo"
	"fleetidentity/internal/protocol"
)

const usage = `Usage: fleet-link COMMAND

Brings up 802.1X, MACsec and the NVMe root with the identity in the TPM, and
keeps the link. The settings are kernel arguments (rd.fleet.*, rd.dot1x.*).

  status [--json]  show the state of the link

The initramfs runs the other commands, through systemd:

  stage            copy what must outlive the initramfs to /run
  keep             authenticate, get an address, and repair the link for ever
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
	case "--help", "-h", "help", "status --help", "stage --help", "keep --help", "root --help":
		fmt.Print(usage)
		return 0
	case "--version":
		fmt.Println("fleet-link", buildinfo.Version)
		return 0
	case "status", "status --json":
		return printStatus(os.Stdout, status.Path, command != "status")
	case "stage":
		return exit(stage("/"))
	case "keep", "root":
		return serve(command)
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

func serve(command string) int {
	display := splash.System("fleet-link")
	_, noInitramfs := os.Stat("/etc/initrd-release")
	watched := command == "root" && noInitramfs == nil
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	if watched {
		go rebootWhenStuck(ctx, display)
	}
	args, err := cmdline.Read()
	if err == nil {
		err = complete(args)
	}
	if err != nil {
		if exit(err); watched {
			display.Show(problem("This image is built wrongly", err.Error()))
			<-ctx.Done()
		}
		return exitUsage
	}
	log := slog.New(slog.NewTextHandler(prefixed{splash.Log{Path: display.Console, Level: 5}}, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey { // the kernel adds its own
				return slog.Attr{}
			}
			return a
		},
	}))
	h := newHost(args, log, display)
	if command == "root" {
		return exit(h.openRoot(ctx))
	}
	last, _ := status.Read(status.Path) // there is one only after a restart
	return exit(keep(ctx, h, args, last, log))
}

type prefixed struct{ splash.Log }

func (p prefixed) Write(line []byte) (int, error) {
	_, err := p.Log.Write(append([]byte("fleet-link: "), line...))
	return len(line), err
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

func printStatus(out io.Writer, path string, asJSON bool) int {
	s, err := status.Read(path)
	if errors.Is(err, os.ErrNotExist) {
		err = fmt.Errorf("this machine did not boot through fleet-link: %w", err)
	}
	if err != nil {
		return exit(err)
	}
	if asJSON {
		data, _ := json.MarshalIndent(s, "", "  ") // it came from JSON
		fmt.Fprintf(out, "%s\n", data)
	} else {
		protection := "none"
		if s.MACsec {
			protection = "802.1X and MACsec"
		} else if s.Dot1X {
			protection = "802.1X, not encrypted"
		}
		w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
		fmt.Fprintf(w, "state\t%s since %s\ndetail\t%s\nprotection\t%s\nport\t%s %s\naddress\t%s %s\nhostnqn\t%s\n",
			s.State, s.Since.Format(time.RFC3339), protocol.Clean(s.Detail), protection, s.Port, s.MAC, s.Address, s.Interface, s.HostNQN)
		w.Flush()
	}
	if s.State != status.Up {
		return exitDown
	}
	return 0
}
