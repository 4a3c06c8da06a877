// Package release tests what a user installs and reads.
//
// A plain `go test` checks the docs against the commands' --help and the Makefile,
// and follows their links. `sudo make test-release` builds the packages, installs
// them in a Debian container that runs systemd and has no network but its own, and
// runs the commands of docs/deployment.md and docs/runbook.md there.
//
// On those two pages every sh block must be run by a test, or follow a line
// "<!-- not run: WHY -->".
package release
