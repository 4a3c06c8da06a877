// Command fleet-host is fleet-enrol, fleet-renew and fleet-link in one file, so
// that the initramfs pays for Go's runtime, TLS and the TPM library once. It acts
// as the command that it is called by, or that its first argument names.
//
// The build tag noenrol leaves all enrolment code out.
package main

import (
	"fmt"
	"os"
	"path/filepath"

	"fleetidentity/host/internal/enrolcmd"
	"fleetidentity/host/internal/link"
	"fleetidentity/host/internal/renewcmd"
	"fleetidentity/internal/buildinfo"
)

const usage = `Usage: fleet-host fleet-enrol|fleet-renew|fleet-link [ARGUMENT...]

Runs one of the host's commands. So does a link to it with the command's name.

Exit status: that of the command, or 2 if none is named.
`

func main() { os.Exit(run(os.Args)) }

func run(args []string) int {
	commands := map[string]func([]string) int{"fleet-enrol": enrolcmd.Main, "fleet-renew": renewcmd.Main, "fleet-link": link.Main}
	for i, arg := range args[:min(len(args), 2)] {
		if command := commands[filepath.Base(arg)]; command != nil {
			return command(args[i+1:])
		}
		switch arg {
		case "--help", "-h":
			fmt.Print(usage)
			return 0
		case "--version":
			fmt.Println("fleet-host", buildinfo.Version)
			return 0
		}
	}
	fmt.Fprint(os.Stderr, usage)
	return 2
}
