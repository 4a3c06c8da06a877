package link

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"fleetidentity/internal/atomicfile"
)

const (
	// fileList names what the keeper and the supplicant need, one path a line.
	fileList = "/usr/lib/fleet/link-files"
	// ownRoot is RootDirectory= in fleet-link.service.
	ownRoot = "/run/fleet-link"
	unit    = "systemd/system/fleet-link.service"
)

// stage copies the keeper's files and its unit from the initramfs at root into
// /run. The initramfs is deleted at switch-root, and the root disk is of no use
// to the program that must repair the link to it.
func stage(root string) error {
	list, err := os.ReadFile(filepath.Join(root, fileList))
	if err != nil {
		return err
	}
	for _, path := range strings.Fields(string(list)) {
		err = errors.Join(err, copyFile(filepath.Join(root, path), filepath.Join(root, ownRoot, path)))
	}
	return errors.Join(err,
		os.MkdirAll(filepath.Join(root, stateDir), 0o755),
		copyFile(filepath.Join(root, "usr/lib", unit), filepath.Join(root, "run", unit)))
}

// copyFile follows links, so that a library arrives under the name that is asked for.
func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(to), 0o755)); err != nil {
		return err
	}
	return atomicfile.Stream(to, info.Mode().Perm(), func(w io.Writer) error {
		_, err := io.Copy(w, source)
		return err
	})
}
