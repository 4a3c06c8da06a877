// Package rig runs the real binaries, and the parts around them, as processes on
// loopback. The demo, the black-box tests and the benchmarks stand on it.
//
// [Build] the commands, make a [Site] in an empty folder, and start what you need
// on it. [Site.Close] ends every process.
package rig

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// Root returns the folder of the module.
var Root = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "env", "GOMOD").Output()
	return filepath.Dir(strings.TrimSpace(string(out))), err
})

// Build builds the commands and the simulator, and returns the folders that hold
// them, as a PATH. Commands in $FLEET_BIN are taken as they are.
var Build = sync.OnceValues(func() (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	// go test reuses a pass until a file that the test looked at changes.
	for _, sources := range []string{"broker", "host", "internal", "simtest/simtpm"} {
		_ = filepath.WalkDir(filepath.Join(root, sources), func(string, fs.DirEntry, error) error { return nil })
	}
	out, given := filepath.Join(root, "build", "simtest"), os.Getenv("FLEET_BIN")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", out+"/", "./simtest/simtpm/simtpmd")
	if given == "" {
		build.Args = append(build.Args, "./broker/fleet-broker", "./broker/fleetctl", "./host/fleet-enrol", "./host/fleet-renew")
	} else {
		out = given + ":" + out
	}
	build.Dir = root
	if text, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the commands: %w\n%s", err, text)
	}
	return out, nil
})
