// Package architecture holds the lines that imports must not cross.
package architecture

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// foreign lists what commands import from outside the standard library.
func foreign(t *testing.T, commands ...string) []string {
	t.Helper()
	cmd := exec.Command("go", append([]string{"list", "-buildvcs=false", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}"}, commands...)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS="), os.Stderr
	out, err := cmd.Output()
	if err != nil || len(out) == 0 {
		t.Fatalf("go list %v: %v", commands, err)
	}
	return strings.Fields(string(out))
}

func forbid(t *testing.T, pattern string, commands ...string) {
	t.Helper()
	for _, path := range foreign(t, commands...) {
		if regexp.MustCompile(pattern).MatchString(path) {
			t.Errorf("%v imports %s", commands, path)
		}
	}
}

func TestTheBrokerImportsOnlyTheStandardLibrary(t *testing.T) {
	for _, path := range foreign(t, "fleetidentity/broker/fleet-broker") {
		if !strings.HasPrefix(path, "fleetidentity/") {
			t.Errorf("fleet-broker imports %s", path)
		}
	}
}

func TestTheInitramfsHasNoGRPCOrDatabase(t *testing.T) {
	forbid(t, `grpc|protobuf|sqlite|pgx|goose`, "fleetidentity/host/fleet-host")
}

func TestNoShippedCommandHasTheSimulator(t *testing.T) {
	commands, _ := filepath.Glob("../../*/fleet*")
	var shipped []string
	for _, dir := range commands {
		if _, err := os.Stat(filepath.Join(dir, "main.go")); err == nil {
			shipped = append(shipped, dir)
		}
	}
	if len(shipped) < 9 {
		t.Fatalf("found only %v", shipped)
	}
	forbid(t, `go-tpm-tools|simtest|brokertest`, shipped...)
}
