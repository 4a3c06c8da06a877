// Package release tests what a user installs and reads.
//
// A plain `go test` checks the docs against the commands' --help and the Makefile,
// and follows their links. `make test-release` builds the packages and an image, and
// runs the commands of docs/deployment.md and docs/runbook.md in a Debian container
// that runs systemd and has no network but its own.
//
// On those two pages, docs/image.md and the README, every sh block must be run or
// marked, as package markdown describes.
package release
