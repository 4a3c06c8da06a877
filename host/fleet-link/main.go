// Command fleet-link brings up 802.1X, MACsec and the NVMe root, and keeps the link.
package main

import (
	"os"

	"fleetidentity/host/internal/link"
)

func main() { os.Exit(link.Main(os.Args[1:])) }
