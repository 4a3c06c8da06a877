// Package owner keeps a service able to read what root has written for it.
// Call [Match] after writing into a folder or over a file that is not root's.
package owner

import (
	"io/fs"
	"os"
	"syscall"
)

// Match gives the tree at name, within dir, to the owner of like. Only root
// can, and only root needs to.
func Match(dir, name string, like fs.FileInfo) error {
	stat, ok := like.Sys().(*syscall.Stat_t)
	if !ok || os.Geteuid() != 0 {
		return nil
	}
	// The service can write here, so its links must not lead root elsewhere.
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), name, func(path string, _ fs.DirEntry, err error) error {
		if err == nil {
			err = root.Lchown(path, int(stat.Uid), int(stat.Gid))
		}
		if os.IsNotExist(err) { // a running broker's temporary file
			return nil
		}
		return err
	})
}

// MatchFolder gives everything in dir to the owner of dir.
func MatchFolder(dir string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	return Match(dir, ".", info)
}
