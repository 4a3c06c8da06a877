// Fleet-hostapi serves the host's name, certificate, link and manager connection
// as JSON on loopback, for a kiosk's browser.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"time"

	"golang.org/x/net/netutil"

	"fleetidentity/host/internal/agentstate"
	"fleetidentity/host/internal/cmdline"
	"fleetidentity/host/internal/hostapi"
	"fleetidentity/host/internal/identity"
	"fleetidentity/host/internal/status"
	"fleetidentity/internal/buildinfo"
)

const usage = `Usage: fleet-hostapi [flags]

Serves GET /v1/status on loopback, until it is stopped. A web page can read it only
if its origin is allowed; by default none is.

Exit codes: 1 if it cannot listen, 2 for wrong flags or origins.

`

const defaultOrigins = "/etc/fleet/hostapi-origins"

func main() {
	args, _ := cmdline.Read() // the good arguments are enough
	api := &hostapi.API{Image: args.ImageVersion, NoticeFile: identity.NoticePath}
	allow := func(text string) error {
		origin, err := hostapi.ParseOrigin(text)
		api.Origins = append(api.Origins, origin)
		return err
	}
	listen := flag.String("listen", "127.0.0.1:8447", "a loopback `address`")
	flag.Func("origin", "an `origin` whose pages may read the status; repeatable", allow)
	origins := flag.String("origins", defaultOrigins, "a `file` of more origins, one a line")
	flag.StringVar(&api.LinkStatus, "link-status", status.Path, "fleet-link's status `file`")
	flag.StringVar(&api.AgentState, "agent-state", agentstate.Path, "fleet-agent's state `file`")
	version := flag.Bool("version", false, "print the version")
	flag.Usage = func() {
		fmt.Fprint(flag.CommandLine.Output(), usage)
		flag.PrintDefaults()
	}
	if flag.Parse(); *version {
		fmt.Println("fleet-hostapi", buildinfo.Version)
		return
	}
	if address, err := netip.ParseAddrPort(*listen); err != nil || !address.Addr().IsLoopback() || flag.NArg() > 0 {
		exit(2, errors.New("it takes only flags, and --listen must be a loopback address such as 127.0.0.1:8447"))
	}
	text, err := os.ReadFile(*origins)
	if *origins != defaultOrigins || !errors.Is(err, fs.ErrNotExist) {
		exit(2, err)
	}
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
		if line, _, _ = strings.Cut(line, "#"); strings.TrimSpace(line) != "" {
			exit(2, allow(line))
		}
	}

	listener, err := net.Listen("tcp", *listen)
	exit(1, err)
	slog.New(slog.NewTextHandler(os.Stderr, nil)).Info("listening", "address", listener.Addr(), "origins", api.Origins)
	server := &http.Server{Handler: api, ReadTimeout: 5 * time.Second, WriteTimeout: 5 * time.Second, MaxHeaderBytes: 16 << 10}
	exit(1, server.Serve(netutil.LimitListener(listener, 128)))
}

// exit ends the program if there is an error.
func exit(code int, err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "fleet-hostapi:", err)
		os.Exit(code)
	}
}
