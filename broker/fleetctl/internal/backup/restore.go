package backup

import (
	"archive/tar"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"fleetidentity/broker/internal/statedir"
	"fleetidentity/internal/atomicfile"
)

// maxFile bounds one file of a backup. The largest is the snapshot, at about 1 kB a host.
const maxFile = 4 << 30

// Restore unpacks a backup into dir, which must be missing or empty. If it
// fails, dir is left empty.
func Restore(r io.Reader, dir string) (Info, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return Info{}, err
	}
	present, err := contents(dir)
	if err != nil {
		return Info{}, err
	}
	if len(present) > 0 {
		return Info{}, fmt.Errorf("%s is not empty, and a restore overwrites nothing; stop the broker and move the folder aside", dir)
	}
	info, err := unpack(r, dir)
	if err != nil {
		unpacked, _ := contents(dir)
		for _, name := range unpacked {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, name)))
		}
	}
	return info, err
}

func contents(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Name() != lostAndFound {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// open reads the manifest, and stands before the first file.
func open(r io.Reader) (zip *gzip.Reader, archive *tar.Reader, info Info, err error) {
	if zip, err = gzip.NewReader(r); err != nil {
		return nil, nil, info, errNotBackup
	}
	archive = tar.NewReader(zip)
	if header, err := archive.Next(); err != nil || header.Name != manifestName || json.NewDecoder(io.LimitReader(archive, 1<<10)).Decode(&info) != nil {
		return nil, nil, info, errNotBackup
	}
	if info.Version != version {
		err = fmt.Errorf("the backup has format %d, and this fleetctl reads format %d", info.Version, version)
	}
	return zip, archive, info, err
}

func unpack(r io.Reader, dir string) (Info, error) {
	zip, archive, info, err := open(r)
	if err != nil {
		return info, err
	}
	var config []byte
	var c chain
	for {
		header, data, err := next(archive)
		switch {
		case errors.Is(err, io.EOF):
			info.Records = c.records
			return info, finish(zip, dir, config)
		case err != nil:
			return info, damaged(err)
		case header.Name == statedir.ConfigFile:
			config = data
			continue
		case isSegment(header.Name):
			if err := c.follow(header.Name, data); err != nil {
				return info, damaged(err)
			}
		}
		if err := put(dir, header.Name, data, fs.FileMode(header.Mode)&0o644); err != nil {
			return info, err
		}
	}
}

var errNotBackup = errors.New("this is not a file that 'fleetctl backup' wrote")

func damaged(err error) error { return fmt.Errorf("the backup is damaged: %w", err) }

func next(archive *tar.Reader) (*tar.Header, []byte, error) {
	header, err := archive.Next()
	if err != nil {
		return nil, nil, err
	}
	if header.Typeflag != tar.TypeReg || !fs.ValidPath(header.Name) || header.Size > maxFile {
		return nil, nil, fmt.Errorf("%.80q is not a file of a broker's folder", header.Name)
	}
	data, err := io.ReadAll(archive)
	return header, data, err
}

// finish writes the configuration last, and after the hold: a broker starts only
// from a folder that has it, so never from half a restore, and never free to sign.
func finish(zip io.Reader, dir string, config []byte) error {
	if _, err := io.Copy(io.Discard, zip); err != nil { // reaches the checksum
		return damaged(err)
	}
	if config == nil {
		return damaged(errors.New("it has no " + statedir.ConfigFile))
	}
	if err := errors.Join(os.MkdirAll(filepath.Join(dir, statedir.JournalFolder), 0o700), put(dir, statedir.HoldFile, nil, 0o600)); err != nil {
		return err
	}
	return put(dir, statedir.ConfigFile, config, 0o600)
}

func put(dir, name string, data []byte, mode fs.FileMode) error {
	target := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return err
	}
	err := atomicfile.Write(target, data, mode)
	for parent := path.Dir(name); err == nil && parent != "."; parent = path.Dir(parent) {
		err = atomicfile.SyncDir(filepath.Join(dir, path.Dir(parent)))
	}
	return err
}
