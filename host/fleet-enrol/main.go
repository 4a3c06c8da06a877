// Command fleet-enrol is package enrolcmd on its own. An image reaches it through fleet-host.
//
// It has no use for following changes in its CPU limit, which slows its start.
//
//go:debug updatemaxprocs=0
package main

import (
	"os"
	"runtime"

	"fleetidentity/host/internal/enrolcmd"
)

func main() {
	growStack()
	os.Exit(enrolcmd.Main(os.Args[1:]))
}

// growStack has the runtime move the stack once, while it is empty. Each doubling
// under deep calls pages in the unwinding tables of them all.
//
//go:noinline
func growStack() {
	var frame [16 << 10]byte
	runtime.KeepAlive(&frame)
}
