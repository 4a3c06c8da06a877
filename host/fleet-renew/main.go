// Command fleet-renew is package renewcmd on its own. An image reaches it through fleet-host.
package main

import (
	"os"

	"fleetidentity/host/internal/renewcmd"
)

func main() { os.Exit(renewcmd.Main(os.Args[1:])) }
