package link

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"fleetidentity/host/internal/dmi"
	"fleetidentity/internal/atomicfile"
)

const (
	// fileList names what the keeper and the supplicant need, one path a line.
	fileList = "/usr/lib/fleet/link-files"
	// ownRoot is RootDirectory= of the keeper and the helper.
	ownRoot = "/run/fleet-link"
)

// survivors go from /usr/lib to /run, where the root's systemd and udev find them.
var survivors = []string{"systemd/system/fleet-link.service", "systemd/system/fleet-link-helper.service", "udev/rules.d/61-fleet-tpm.rules"}

// stage copies the keeper's files and its units from the initramfs at root into
// /run. The initramfs is deleted at switch-root, and the root disk is of no use
// to the program that must repair the link to it. It runs as root, in the
// keeper's group.
func stage(root string) error {
	list, err := os.ReadFile(filepath.Join(root, fileList))
	if err != nil {
		return err
	}
	for path := range strings.FieldsSeq(string(list)) {
		err = errors.Join(err, copyFile(filepath.Join(root, path), filepath.Join(root, ownRoot, path)))
	}
	for _, path := range survivors {
		err = errors.Join(err, copyFile(filepath.Join(root, "usr/lib", path), filepath.Join(root, "run", path)))
	}
	return errors.Join(err,
		os.MkdirAll(filepath.Join(root, stateDir), 0o755),
		os.MkdirAll(filepath.Join(root, ownRoot, helperDir), 0o750),
		dmi.Share(filepath.Join(root, dmi.Dir), os.Getgid())) // for a re-enrolment
}

// copyFile follows links, so that a library arrives under the name that is asked for.
// The copy is for a reader that is not root, whatever umask the original was made under.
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
	return atomicfile.Stream(to, info.Mode().Perm()|0o444, func(w io.Writer) error {
		_, err := io.Copy(w, source)
		return err
	})
}
