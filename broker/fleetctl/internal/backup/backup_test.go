package backup

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/internal/protocol"
)

func take(t testing.TB, dir string) []byte {
	t.Helper()
	var file bytes.Buffer
	if _, err := Write(t.Context(), &file, dir, time.Now()); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func TestBackupsUnderLoadAllStart(t *testing.T) {
	options := brokertest.Options{SnapshotEvery: 3}
	options.Journal.SegmentSize = 4 << 10
	b := brokertest.Start(t, options)
	enrolled := make(chan error)
	go func() {
		defer close(enrolled)
		for range 30 {
			enrolled <- b.NewHost().Enrol(protocol.Approval{})
		}
	}()
	acknowledged := 0
	for err := range enrolled {
		if acknowledged++; err != nil {
			t.Fatal(err)
		}
		file := take(t, b.Dir)
		if acknowledged%6 != 0 {
			continue
		}
		dir := t.TempDir()
		if _, err := Restore(t.Context(), bytes.NewReader(file), dir); err != nil {
			t.Fatal(err)
		}
		restored := brokertest.Start(t, brokertest.Options{Dir: dir})
		var hosts []protocol.Host
		if err := restored.Admin(protocol.AdminHosts, nil, &hosts); err != nil || len(hosts) < acknowledged {
			t.Errorf("%d of %d hosts came back (%v)", len(hosts), acknowledged, err)
		}
		if err := restored.Admin(protocol.AdminCRL, nil, nil); protocol.CodeOf(err) != protocol.CodeHeld {
			t.Errorf("the restored broker is not held: %v", err)
		}
	}
}

func TestADamagedJournalIsNotBackedUp(t *testing.T) {
	b := brokertest.Start(t, brokertest.Options{})
	b.Enrol("ws-1")
	b.Stop()
	segments, _ := filepath.Glob(filepath.Join(b.Dir, Segments))
	data, err := os.ReadFile(segments[0])
	if err := errors.Join(err, os.WriteFile(segments[0], bytes.Replace(data, []byte("ws-1"), []byte("ws-2"), 1), 0o600)); err != nil {
		t.Fatal(err)
	}
	if _, err := Write(t.Context(), new(bytes.Buffer), b.Dir, time.Now()); !errors.Is(err, protocol.ErrBrokenChain) {
		t.Errorf("got %v", err)
	}
}

// archive returns a backup of the given names and contents.
func archive(t testing.TB, entries ...string) []byte {
	var file bytes.Buffer
	zip := gzip.NewWriter(&file)
	w := tar.NewWriter(zip)
	for i := 0; i < len(entries); i += 2 {
		err := w.WriteHeader(&tar.Header{Name: entries[i], Size: int64(len(entries[i+1])), Mode: 0o600})
		if _, unwritten := w.Write([]byte(entries[i+1])); err != nil || unwritten != nil {
			t.Fatal(err, unwritten)
		}
	}
	if err := errors.Join(w.Close(), zip.Close()); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func TestABadBackupLeavesNothing(t *testing.T) {
	good := take(t, brokertest.Start(t, brokertest.Options{}).Dir)
	for _, test := range []struct {
		file []byte
		want string
	}{
		{[]byte("notes"), "not a file that"},
		{good[:len(good)/2], "damaged"},
		{good[:len(good)-3], "damaged"},
		{archive(t, manifestName, `{"version":2}`), "format 2"},
		{archive(t, manifestName, `{"version":1}`, "ca.pem", "x"), "no broker.json"},
		{archive(t, manifestName, `{"version":1}`, "../outside", "x"), "not a file of a broker's folder"},
	} {
		parent := t.TempDir()
		_, err := Restore(t.Context(), bytes.NewReader(test.file), filepath.Join(parent, "dir"))
		inside, _ := os.ReadDir(filepath.Join(parent, "dir"))
		beside, _ := os.ReadDir(parent)
		if err == nil || !strings.Contains(err.Error(), test.want) || len(inside) != 0 || len(beside) != 1 {
			t.Errorf("got %v, want %q; it left %v and %v", err, test.want, inside, beside)
		}
	}
}

// FuzzRestore demands that a folder from which a broker could start is a held one.
func FuzzRestore(f *testing.F) {
	f.Add(archive(f, manifestName, `{"version":1}`, "broker.json", "{}", "ca/1/key.pem", "k"))
	f.Fuzz(func(t *testing.T, file []byte) {
		dir := t.TempDir()
		_, err := Restore(t.Context(), bytes.NewReader(file), dir)
		_, noConfig := os.Stat(filepath.Join(dir, "broker.json"))
		_, noHold := os.Stat(filepath.Join(dir, "RESTORED"))
		if (err == nil) != (noConfig == nil) || (err == nil) != (noHold == nil) {
			t.Fatal(err, noConfig, noHold)
		}
	})
}

// cancelling ends a context once n bytes have passed.
type cancelling struct {
	n      int
	cancel func()
}

func (c *cancelling) Write(p []byte) (int, error) {
	if c.n -= len(p); c.n <= 0 {
		c.cancel()
	}
	return len(p), nil
}

func TestAnInterruptionLeavesNothing(t *testing.T) {
	b, dir := brokertest.Start(t, brokertest.Options{}), t.TempDir()
	if err := os.WriteFile(filepath.Join(b.Dir, "large"), bytes.Repeat([]byte(rand.Text()), 1<<20), 0o600); err != nil {
		t.Fatal(err)
	}
	file := take(t, b.Dir)

	ctx, cancel := context.WithCancel(t.Context())
	if _, err := Write(ctx, &cancelling{len(file) / 2, cancel}, b.Dir, time.Now()); !errors.Is(err, context.Canceled) {
		t.Errorf("the backup went on: %v", err)
	}
	ctx, cancel = context.WithCancel(t.Context())
	_, err := Restore(ctx, io.TeeReader(bytes.NewReader(file), &cancelling{len(file) / 2, cancel}), dir)
	if left, _ := os.ReadDir(dir); !errors.Is(err, context.Canceled) || strings.Contains(err.Error(), "damaged") || len(left) > 0 {
		t.Errorf("the restore ended with %v, and left %v", err, left)
	}
}
