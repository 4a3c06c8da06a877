// Command fleet-enrol is package enrolcmd on its own. An image reaches it through fleet-host.
package main

import (
	"os"

	"fleetidentity/host/internal/enrolcmd"
)

func main() { os.Exit(enrolcmd.Main(os.Args[1:])) }
