// Package backup turns a broker's folder into one file, and back.
//
// [Write] is safe while the broker runs; call [CheckTarget] first. [Restore] makes
// a folder whose broker starts held. The file is a gzipped tar of the folder, after a manifest.
package backup

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	"fleetidentity/broker/internal/statedir"
	"fleetidentity/internal/protocol"
)

const (
	manifestName = "fleet-backup.json"
	version      = 1
	// Segments matches the journal's files, which sort in the order written.
	Segments = statedir.JournalFolder + "/[0-9]*.jsonl"
)

// Info describes a backup.
type Info struct {
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
	Records uint64    `json:"records,omitempty"` // counted as they pass, so not in the manifest
}

// Write writes the backup of the broker's folder dir. It fails on a journal that
// the broker would not start from.
func Write(ctx context.Context, w io.Writer, dir string, now time.Time) (Info, error) {
	info := Info{Version: version, Time: now.UTC().Truncate(time.Second)}
	if _, err := statedir.ReadConfig(dir); err != nil {
		return info, err
	}
	zip, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // the level is valid
	archive := tar.NewWriter(zip)
	add := func(name string, mode fs.FileMode, size int64, content io.Reader) error {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: int64(mode.Perm()), Size: size, ModTime: info.Time}); err != nil {
			return err
		}
		_, err := io.CopyN(archive, stoppable{ctx, content}, size)
		return err
	}
	manifest, err := json.Marshal(info)
	if err == nil {
		err = add(manifestName, 0o600, int64(len(manifest)), bytes.NewReader(manifest))
	}
	// The snapshot goes before the segments are even listed, so that it is never ahead of them.
	folder := os.DirFS(dir)
	if err == nil {
		err = addFiles(folder, ".", add)
	}
	if err == nil {
		info.Records, err = addSegments(folder, add)
	}
	return info, cmp.Or(err, archive.Close(), zip.Close())
}

// A stoppable reader fails once its context has ended.
type stoppable struct {
	ctx context.Context
	r   io.Reader
}

func (s stoppable) Read(p []byte) (int, error) {
	if err := context.Cause(s.ctx); err != nil {
		return 0, err
	}
	return s.r.Read(p)
}

type addFunc func(name string, mode fs.FileMode, size int64, content io.Reader) error

// addFiles follows links: a backup must hold the CA's key wherever that is kept.
func addFiles(folder fs.FS, name string, add addFunc) error {
	stat, err := fs.Stat(folder, name)
	if err != nil {
		return err
	}
	if stat.Mode().IsRegular() {
		return addFile(folder, name, add)
	}
	if !stat.IsDir() {
		return nil
	}
	entries, err := fs.ReadDir(folder, name)
	for _, entry := range entries {
		child := path.Join(name, entry.Name())
		if err == nil && !strings.HasPrefix(entry.Name(), ".") && !isSegment(child) && child != statedir.HoldFile && child != lostAndFound {
			err = addFiles(folder, child, add)
		}
	}
	return err
}

// addFile takes the size from the open file, because the broker may replace it at any time.
func addFile(folder fs.FS, name string, add addFunc) error {
	f, err := folder.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	stat, err := f.Stat()
	if err != nil {
		return err
	}
	return add(name, stat.Mode(), stat.Size(), f)
}

// lostAndFound is in a folder that is a file system of its own.
const lostAndFound = "lost+found"

func isSegment(name string) bool {
	ok, _ := path.Match(Segments, name)
	return ok
}

func addSegments(folder fs.FS, add addFunc) (uint64, error) {
	// Glob ignores a folder that it cannot read.
	if _, err := fs.ReadDir(folder, statedir.JournalFolder); err != nil {
		return 0, err
	}
	names, err := fs.Glob(folder, Segments)
	if err != nil {
		return 0, err
	}
	var c chain
	for i, name := range names {
		data, err := fs.ReadFile(folder, name)
		if err != nil {
			return 0, err
		}
		if i == len(names)-1 { // the broker may be half-way through a line
			data = data[:bytes.LastIndexByte(data, '\n')+1]
		}
		if err := cmp.Or(c.follow(name, data), add(name, 0o600, int64(len(data)), bytes.NewReader(data))); err != nil {
			return 0, err
		}
	}
	return c.records, nil
}

// A chain checks segments in order.
type chain struct {
	hash    string
	records uint64
}

func (c *chain) follow(name string, segment []byte) (err error) {
	for line := range bytes.Lines(segment) {
		c.records++
		if _, c.hash, err = protocol.OpenLine(c.hash, line); err != nil {
			return fmt.Errorf("record %d, in %s: %w", c.records, name, err)
		}
	}
	return nil
}
