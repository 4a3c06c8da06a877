// Package buildinfo holds the version that every command prints for --version.
package buildinfo

// Version is set by the Makefile, with the linker's -X flag.
var Version = "dev"
