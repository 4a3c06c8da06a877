//go:build release

package release

import (
	"path/filepath"
	"runtime"
	"testing"
)

// TestRelease builds twice: from a copy of the working tree, and from a clone of
// that copy. Neither sees what the checkout has built before.
func TestRelease(t *testing.T) {
	deployment, runbook := readPage(t, "docs/deployment.md"), readPage(t, "docs/runbook.md")
	source, clone := t.TempDir(), filepath.Join(t.TempDir(), "another place")

	run(t, checkout, "bash", "-eo", "pipefail", "-c", `
		git ls-files -z --cached --others --exclude-standard | tar --null --files-from=- --ignore-failed-read -c | tar -C "$0" -x
		cd "$0" && git init --quiet && git add . && git -c user.name=test -c user.email=test@localhost commit --quiet --no-gpg-sign -m test`, source)
	run(t, source, "sh", "-ec", deployment.next(t, "Install"))
	run(t, "", "git", "clone", "--quiet", "file://"+source, clone)
	run(t, clone, "sh", "-ec", "umask 077; TZ=Pacific/Chatham make packages ARCHES="+runtime.GOARCH)

	parallel := func(name string, test func(t *testing.T)) {
		t.Run(name, func(t *testing.T) { t.Parallel(); test(t) })
	}
	parallel("Walk", func(t *testing.T) {
		deploy(t, clone, deployment).recover(runbook)
		deployment.finished(t)
		runbook.finished(t)
	})
	parallel("Installed", func(t *testing.T) { testInstalled(t, source) })
	parallel("SameBytes", func(t *testing.T) { testSameBytes(t, source, clone) })
	parallel("Contents", func(t *testing.T) { testContents(t, source) })
	parallel("MakeInstall", func(t *testing.T) { testMakeInstall(t, clone) })
}
