package backup

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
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
// fails, or ctx ends, dir is left empty.
func Restore(ctx context.Context, r io.Reader, dir string) (Info, error) {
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
	info, err := unpack(stoppable{ctx, r}, dir)
	if err != nil {
		err = cmp.Or(context.Cause(ctx), err) // the backup is not to blame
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

// inflate unzips r ahead of its reader, on another core: that is half of a restore's work.
func inflate(r io.Reader) (plain io.Reader, stop func()) {
	const ahead = 4 << 20 // a segment
	out, in := io.Pipe()
	go func() {
		buffer := bufio.NewWriterSize(in, ahead)
		zip, err := gzip.NewReader(r)
		if err == nil {
			_, err = buffer.ReadFrom(zip)
		}
		in.CloseWithError(cmp.Or(buffer.Flush(), err))
	}()
	return bufio.NewReaderSize(out, ahead), func() { out.Close() }
}

// open reads the manifest, and stands before the first file.
func open(plain io.Reader) (archive *tar.Reader, info Info, err error) {
	archive = tar.NewReader(plain)
	if header, err := archive.Next(); err != nil || header.Name != manifestName || json.NewDecoder(io.LimitReader(archive, 1<<10)).Decode(&info) != nil {
		return nil, info, errNotBackup
	}
	if info.Version != version {
		err = fmt.Errorf("the backup has format %d, and this fleetctl reads format %d", info.Version, version)
	}
	return archive, info, err
}

func unpack(r io.Reader, dir string) (Info, error) {
	plain, stop := inflate(r)
	defer stop()
	archive, info, err := open(plain)
	if err != nil {
		return info, err
	}
	var config []byte
	var segment bytes.Buffer
	var c chain
	for {
		header, err := next(archive)
		var content io.Reader = blaming{archive}
		switch {
		case errors.Is(err, io.EOF):
			info.Records = c.records
			return info, finish(plain, dir, config)
		case err != nil:
			return info, damaged(err)
		case header.Name == statedir.ConfigFile:
			if config, err = io.ReadAll(content); err != nil {
				return info, err
			}
			continue
		case isSegment(header.Name):
			segment.Reset()
			if _, err := segment.ReadFrom(content); err != nil {
				return info, err
			}
			if err := c.follow(header.Name, segment.Bytes()); err != nil {
				return info, damaged(err)
			}
			content = &segment
		}
		if err := put(dir, header.Name, content, fs.FileMode(header.Mode)&0o644); err != nil {
			return info, err
		}
	}
}

var errNotBackup = errors.New("this is not a file that 'fleetctl backup' wrote")

func damaged(err error) error { return fmt.Errorf("the backup is damaged: %w", err) }

// A blaming reader tells a fault of the backup from one of the disk that it is copied to.
type blaming struct{ r io.Reader }

func (b blaming) Read(p []byte) (int, error) {
	n, err := b.r.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = damaged(err)
	}
	return n, err
}

func next(archive *tar.Reader) (*tar.Header, error) {
	header, err := archive.Next()
	if err == nil && (header.Typeflag != tar.TypeReg || !fs.ValidPath(header.Name) || header.Size > maxFile) {
		err = fmt.Errorf("%.80q is not a file of a broker's folder", header.Name)
	}
	return header, err
}

// finish writes the configuration last, and after the hold: a broker starts only
// from a folder that has it, so never from half a restore, and never free to sign.
func finish(plain io.Reader, dir string, config []byte) error {
	if _, err := io.Copy(io.Discard, plain); err != nil { // reaches the checksum
		return damaged(err)
	}
	if config == nil {
		return damaged(errors.New("it has no " + statedir.ConfigFile))
	}
	if err := errors.Join(os.MkdirAll(filepath.Join(dir, statedir.JournalFolder), 0o700), put(dir, statedir.HoldFile, bytes.NewReader(nil), 0o600)); err != nil {
		return err
	}
	return put(dir, statedir.ConfigFile, bytes.NewReader(config), 0o600)
}

func put(dir, name string, content io.Reader, mode fs.FileMode) error {
	target := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return err
	}
	err := atomicfile.Stream(target, mode, func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	})
	for parent := path.Dir(name); err == nil && parent != "."; parent = path.Dir(parent) {
		err = atomicfile.SyncDir(filepath.Join(dir, path.Dir(parent)))
	}
	return err
}
