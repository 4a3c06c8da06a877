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
	"slices"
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
	return build([]string{"broker", "host", "internal", "simtest/simtpm"},
		"./simtest/simtpm/simtpmd", "./broker/fleet-broker", "./broker/fleetctl", "./host/fleet-enrol", "./host/fleet-renew")
})

// buildManaged is apart from [Build], since these are slow to link and few tests need them.
var buildManaged = sync.OnceValues(func() (string, error) {
	return build([]string{"manager"}, "./manager/fleet-manager", "./host/fleet-agent", "./host/fleet-hostapi")
})

func build(sources []string, commands ...string) (path string, err error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	// go test reuses a pass until a file that the test looked at changes.
	for _, folder := range sources {
		_ = filepath.WalkDir(filepath.Join(root, folder), func(string, fs.DirEntry, error) error { return nil })
	}
	out := filepath.Join(root, "build", "simtest")
	path = out
	if given := os.Getenv("FLEET_BIN"); given != "" {
		path = given + ":" + out
		commands = slices.DeleteFunc(commands, func(command string) bool { return !strings.HasPrefix(command, "./simtest/") })
	}
	if len(commands) == 0 {
		return path, nil
	}
	cmd := exec.Command("go", append([]string{"build", "-buildvcs=false", "-ldflags=-s -w", "-o", out + "/"}, commands...)...)
	cmd.Dir = root
	if text, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the commands: %w\n%s", err, text)
	}
	return path, nil
}
