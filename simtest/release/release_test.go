//go:build release

package release

import (
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"fleetidentity/simtest/markdown"
)

// TestRelease builds twice: from a copy of the working tree, and from a clone of
// that copy. Neither sees what the checkout has built before.
func TestRelease(t *testing.T) {
	deployment, runbook := markdown.Read(t, "docs/deployment.md"), markdown.Read(t, "docs/runbook.md")
	source, clone := t.TempDir(), filepath.Join(t.TempDir(), "another place")

	run(t, checkout, "bash", "-eo", "pipefail", "-c", `
		git ls-files -z --cached --others --exclude-standard | tar --null --files-from=- --ignore-failed-read -c | tar -C "$0" -x
		cd "$0" && git init --quiet && git add . && git -c user.name=test -c user.email=test@localhost commit --quiet --no-gpg-sign -m test`, source)
	run(t, source, "sh", "-ec", deployment.Next(t, "Install"))
	run(t, "", "git", "clone", "--quiet", "file://"+source, clone)
	run(t, clone, "sh", "-ec", "umask 077; TZ=Pacific/Chatham make packages ARCHES="+runtime.GOARCH)

	parallel := func(name string, test func(t *testing.T)) {
		t.Run(name, func(t *testing.T) { t.Parallel(); test(t) })
	}
	parallel("Walk", func(t *testing.T) {
		deploy(t, clone, deployment).recover(runbook)
		deployment.Finished(t)
		runbook.Finished(t)
	})
	parallel("Image", func(t *testing.T) { testImage(t, source, clone) })
	parallel("InstalledDeb", func(t *testing.T) { testInstalled(t, source, deb) })
	parallel("InstalledRPM", func(t *testing.T) { testInstalled(t, source, rpm) })
	parallel("Arm64", func(t *testing.T) { testOtherProcessor(t, source) })
	parallel("Readme", testReadme)
	parallel("SameBytes", func(t *testing.T) { testSameBytes(t, source, clone) })
	parallel("Contents", func(t *testing.T) { testContents(t, source) })
	parallel("MakeInstall", func(t *testing.T) { testMakeInstall(t, clone) })
}

// testReadme runs in the checkout, where `make test` has just compiled the same code.
func testReadme(t *testing.T) {
	readme := markdown.Read(t, "README.md")
	// That line is a stage of CI already, so here make only prints it.
	commands := strings.Replace(readme.Next(t, "Fleet Identity"), "make test", "make --dry-run test", 1)
	if said := run(t, checkout, "sh", "-ec", commands); !strings.Contains(said, "fingerprint: ") {
		t.Errorf("the demo showed no words:\n%s", said)
	}
	readme.Finished(t)
}
