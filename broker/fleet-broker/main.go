// Some TPM vendors gave their EK certificates negative serials.
//go:debug x509negativeserial=1

// Fleet-broker queues hosts for a human's approval, has their keys signed and
// keeps their certificates alive.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"runtime/metrics"
	"syscall"
	"time"

	"fleetidentity/broker/internal/issuer"
	"fleetidentity/broker/internal/owner"
	"fleetidentity/broker/internal/registry"
	"fleetidentity/broker/internal/server"
	"fleetidentity/broker/internal/span"
	"fleetidentity/broker/internal/statedir"
	"fleetidentity/internal/buildinfo"
	"fleetidentity/internal/ready"
)

const usage = `Usage:
  fleet-broker init  --dir D --name HOST_OR_IP [--name ...]
  fleet-broker serve --dir D [--listen ADDR] [--admin-listen ADDR] [flags]
  fleet-broker --version

init makes the broker's folder: D/ca.pem verifies the broker and its hosts, and
D/admin is the first credential for fleetctl. serve runs until SIGINT or SIGTERM.
Give --help after a command for its flags.

Exit status: 0 success, 1 failure, 2 wrong usage.
`

func main() {
	var err error
	switch command := append(os.Args, "")[1]; command {
	case "init":
		err = initialise(flag.NewFlagSet("fleet-broker init", flag.ExitOnError))
	case "serve":
		err = serve(flag.NewFlagSet("fleet-broker serve", flag.ExitOnError))
	case "--version", "version":
		fmt.Println("fleet-broker", buildinfo.Version)
	case "--help", "-h", "help":
		fmt.Print(usage)
	default:
		fmt.Fprint(os.Stderr, usage)
		os.Exit(2)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "fleet-broker:", err)
		os.Exit(1)
	}
}

// parse returns --dir, or exits on wrong usage.
func parse(flags *flag.FlagSet) string {
	dir := flags.String("dir", "", "the broker's `folder` (required)")
	_ = flags.Parse(os.Args[2:])
	if *dir == "" || flags.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "%s needs --dir, and takes only flags; see --help\n", flags.Name())
		os.Exit(2)
	}
	return *dir
}

func list(into *[]string) func(string) error {
	return func(s string) error { *into = append(*into, s); return nil }
}

func initialise(flags *flag.FlagSet) error {
	var names []string
	flags.Func("name", "a host name or `address` by which hosts reach the broker; repeatable", list(&names))
	dir := parse(flags)
	held, err := statedir.Init(dir, names, time.Now())
	if err != nil {
		return err
	}
	if err := owner.MatchFolder(dir); err != nil {
		return err
	}
	fmt.Printf("CA bundle:        %s\nadmin credential: %s\n", filepath.Join(dir, issuer.BundleFile), filepath.Join(dir, statedir.AdminFolder))
	if held {
		fmt.Println("The CA that was there is kept. The broker signs nothing until you run fleetctl resume.")
	}
	return nil
}

func serve(flags *flag.FlagSet) error {
	opts := server.Options{Now: time.Now, Log: slog.New(slog.NewTextHandler(os.Stderr, nil))}
	flags.StringVar(&opts.Listen, "listen", ":8443", "the `address` for hosts")
	flags.StringVar(&opts.AdminListen, "admin-listen", "127.0.0.1:8444", "the `address` for admins")
	duration := func(value *time.Duration, name string, preset time.Duration, usage string) {
		*value = preset
		flags.Var((*span.Flag)(value), name, "the `duration` for which "+usage)
	}
	duration(&opts.CertLifetime, "cert-lifetime", registry.DefaultLifetime, "a host's certificate lasts")
	duration(&opts.ServerLifetime, "server-cert-lifetime", registry.DefaultLifetime, "a server's certificate lasts")
	duration(&opts.Grace, "grace", registry.DefaultGrace, "a host may still renew by itself after expiry")
	duration(&opts.RequestTTL, "request-ttl", registry.DefaultRequestTTL, "a request waits before its host asks again")
	flags.IntVar(&opts.Queue, "queue", registry.DefaultQueue, "how many requests may wait")
	flags.Func("ek-roots", "a `file` of TPM vendors' certificates, PEM or DER; repeatable", list(&opts.EKRoots))
	flags.Func("proxy", "an address or `network` whose X-Forwarded-For is believed; repeatable", func(s string) error {
		prefix, err := netip.ParsePrefix(s)
		if addr, notAddr := netip.ParseAddr(s); notAddr == nil {
			prefix, err = addr.Prefix(addr.BitLen())
		}
		opts.Proxies = append(opts.Proxies, prefix)
		return err
	})
	opts.Dir = parse(flags)
	if opts.Queue < 1 {
		return errors.New("the queue must be at least 1")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	go paceCollector()
	broker, err := server.Start(opts)
	if err != nil {
		return err
	}
	opts.Log.Info("listening", "public", broker.Public, "admin", broker.Admin)
	ready.Tell()
	for _, problem := range broker.Health(ctx).Problems {
		opts.Log.Warn(problem)
	}
	<-ctx.Done()
	return broker.Close()
}

// paceCollector gives garbage a fixed allowance in place of Go's share of the
// heap, which would double a large fleet's memory and slow a small one's renewals.
func paceCollector() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for tick, percent := time.Tick(50*time.Millisecond), 0; ; <-tick {
		metrics.Read(live)
		// Setting it stops the world, so only a change is set.
		if next := max(10, int(100*(24<<20)/max(live[0].Value.Uint64(), 4<<20))); next != percent {
			percent = next
			debug.SetGCPercent(percent)
		}
	}
}
