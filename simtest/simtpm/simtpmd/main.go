// Command simtpmd serves one empty simulated TPM on a Unix socket.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"fleetidentity/internal/buildinfo"
	"fleetidentity/simtest/simtpm"
)

const usage = `Usage: simtpmd SOCKET

Serves one empty simulated TPM on SOCKET, prints "ready", and runs until SIGINT
or SIGTERM. Nothing is kept. Exit codes: 0 stopped, 1 failed, 2 wrong usage.
`

func main() {
	flag.Usage = func() { fmt.Fprint(os.Stderr, usage) }
	version := flag.Bool("version", false, "")
	flag.Parse()
	if *version {
		fmt.Println("simtpmd", buildinfo.Version)
		return
	}
	if flag.NArg() != 1 {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	tpm, err := simtpm.Listen(flag.Arg(0))
	if err != nil {
		fmt.Fprintln(os.Stderr, "simtpmd:", err)
		os.Exit(1)
	}
	defer tpm.Close()
	fmt.Println("ready")
	<-ctx.Done()
}
