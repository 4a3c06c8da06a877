// Package bootmap writes the files from which a boot server learns each
// machine's image. Fill in a [Writer] and call [Writer.Sync] often.
//
// Only two kinds of text reach a file, and the store has checked both: a MAC in
// canonical form, and an image version.
package bootmap

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"fleetidentity/internal/atomicfile"
	"fleetidentity/manager/internal/store"
)

const (
	header = "# Written by fleet-manager. Edits are lost.\n"
	// Placeholder stands for the image version in [Writer.BootFile].
	Placeholder = "{version}"
)

// Writer keeps the map files of one boot server.
type Writer struct {
	DnsmasqDir string // gets "hosts" and "options"
	BootFile   string // the name that dnsmasq hands out
	NginxFile  string
	Reload     string // a shell command, run after each change

	written atomic.Int64 // one more than the version, so that 0 is none
}

// Written returns the version of the map that the boot server has, or store.NoMap
// if w has no files. It is 0 until the first success.
func (w *Writer) Written() int64 {
	if w.DnsmasqDir == "" && w.NginxFile == "" {
		return store.NoMap
	}
	return max(0, w.written.Load()-1)
}

// Sync writes the files and reloads the boot server, if the map has changed.
func (w *Writer) Sync(ctx context.Context, st *store.Store) error {
	// The version is read first, so the files are never older than it.
	version, err := st.MapVersion(ctx)
	if err != nil || w.Written() == store.NoMap || w.written.Load() == version+1 {
		return err
	}
	entries, err := st.ImageMap(ctx)
	if err != nil {
		return err
	}
	if err := w.write(entries); err != nil {
		return fmt.Errorf("cannot write the image map: %w", err)
	}
	if w.Reload != "" {
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		reload := exec.CommandContext(ctx, "/bin/sh", "-c", w.Reload)
		reload.WaitDelay = time.Second
		if out, err := reload.CombinedOutput(); err != nil {
			return fmt.Errorf("cannot reload the boot server: %w: %s", err, bytes.TrimSpace(out))
		}
	}
	w.written.Store(version + 1)
	return nil
}

func (w *Writer) write(entries []store.MapEntry) error {
	hosts, options, nginx := []byte(header), []byte(header), []byte(header)
	tags := map[string]string{}
	for _, e := range entries {
		if tags[e.Image] == "" {
			// A tag always means the same image, so the two files cannot disagree.
			tags[e.Image] = fmt.Sprintf("fleet-%.6x", sha256.Sum256([]byte(e.Image)))
			options = fmt.Appendf(options, "tag:%s,option:bootfile-name,\"%s\"\n", tags[e.Image], strings.ReplaceAll(w.BootFile, Placeholder, e.Image))
		}
		hosts = fmt.Appendf(hosts, "%s,set:%s\n", e.MAC, tags[e.Image])
		nginx = fmt.Appendf(nginx, "\"%s\" \"%s\";\n", e.MAC, e.Image)
	}
	var err error
	if w.DnsmasqDir != "" {
		err = cmp.Or(put(filepath.Join(w.DnsmasqDir, "options"), options), put(filepath.Join(w.DnsmasqDir, "hosts"), hosts))
	}
	if w.NginxFile != "" {
		err = cmp.Or(err, put(w.NginxFile, nginx))
	}
	return err
}

func put(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return atomicfile.Write(path, content, 0o644)
}
