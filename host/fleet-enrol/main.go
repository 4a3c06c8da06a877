// Command fleet-enrol is package enrolcmd on its own. An image reaches it through fleet-host.
//
// It has no use for following changes in its CPU limit, which slows its start.
//
//go:debug updatemaxprocs=0
package main

import (
	"os"

	"fleetidentity/host/internal/enrolcmd"
)

func main() { os.Exit(enrolcmd.Main(os.Args[1:])) }
