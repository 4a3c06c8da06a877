package journal

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"fleetidentity/internal/protocol"
	"fleetidentity/simtest/must"
)

// lazy skips fsync, for tests that open thousands of journals.
type lazy struct{ *os.File }

func (lazy) Sync() error { return nil }

func open(dir string, segment int64, from Position) (j *Journal, events []string, err error) {
	j = must.Get(Open(dir, Options{SegmentSize: segment, Wrap: func(f *os.File) File { return lazy{f} }}))
	if err = j.Replay(from, func(event []byte) error { events = append(events, string(event)); return nil }); err != nil {
		j.Close()
	}
	return j, events, err
}

// filled returns a closed journal of n records, and the position after each.
func filled(t testing.TB, n int, segment int64) (dir string, positions []Position) {
	dir = t.TempDir()
	j, _, err := open(dir, segment, Position{})
	defer must.Get(j, err).Close()
	for i := range n {
		must.Get(0, j.Append(fmt.Appendf(nil, `{"n":%d}`, i+1)))
		must.Get(0, j.Sync(j.Head().Seq))
		positions = append(positions, j.Head())
	}
	return dir, positions
}

// read never waits.
func read(j *Journal, seq uint64) ([]byte, error) {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	var lines bytes.Buffer
	err := j.Copy(ended, &lines, seq)
	return lines.Bytes(), err
}

func TestALongRecordIsCopiedWhole(t *testing.T) {
	j, _, err := open(t.TempDir(), 0, Position{})
	defer must.Get(j, err).Close()
	for range 2 {
		must.Get(0, j.Append(bytes.Repeat([]byte("1"), 200_000)))
	}
	must.Get(0, j.Sync(2))
	if event, hash, err := protocol.SplitLine(must.Get(read(j, 1))); len(event) != 200_000 || hash != j.Head().Hash {
		t.Fatalf("%d bytes, %v", len(event), err)
	}
}

func segments(dir string) []string { return must.Get(filepath.Glob(filepath.Join(dir, "*.jsonl"))) }

func TestALastRecordCutAtEveryByte(t *testing.T) {
	dir, _ := filled(t, 3, 0)
	path := segments(dir)[0]
	whole := must.Get(os.ReadFile(path))
	start := bytes.LastIndexByte(whole[:len(whole)-1], '\n') + 1
	for cut := start; cut < len(whole); cut++ {
		// A file system may have kept the length and lost the data.
		for _, tail := range [][]byte{nil, make([]byte, len(whole)-cut)} {
			must.Get(0, os.WriteFile(path, slices.Concat(whole[:cut], tail), 0o600))
			j, events, err := open(dir, 0, Position{})
			if err != nil || len(events) != 2 {
				t.Fatalf("cut at %d: %d records, %v", cut, len(events), err)
			}
			must.Get(0, j.Append([]byte(`{"n":3}`)))
			must.Get(0, j.Close())
			if !bytes.Equal(must.Get(os.ReadFile(path)), whole) {
				t.Fatalf("cut at %d: the journal did not go on from the last whole record", cut)
			}
		}
	}
}

func TestDamageAtAnyOtherByteStopsTheStart(t *testing.T) {
	dir, _ := filled(t, 3, 0)
	path := segments(dir)[0]
	whole := must.Get(os.ReadFile(path))
	for at := range len(whole) - 1 {
		damaged := slices.Clone(whole)
		damaged[at] ^= 1
		must.Get(0, os.WriteFile(path, damaged, 0o600))
		want := fmt.Sprintf("record %d in %s", 1+bytes.Count(whole[:at], []byte("\n")), path)
		if _, _, err := open(dir, 0, Position{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("byte %d: got %v, want %q", at, err, want)
		}
		if !bytes.Equal(must.Get(os.ReadFile(path)), damaged) {
			t.Fatalf("byte %d: the damaged journal was changed", at)
		}
	}
}

func TestReplayAndReadFromEveryPosition(t *testing.T) {
	dir, positions := filled(t, 10, 250)
	if len(segments(dir)) != 4 {
		t.Fatalf("segments: %v", segments(dir))
	}
	for _, from := range append(positions, Position{}) {
		j, events, err := open(dir, 250, from)
		if err != nil || len(events) != 10-int(from.Seq) || j.Head() != positions[9] {
			t.Fatalf("from %d: %v, %v", from.Seq, events, err)
		}
		at := from
		for lines := must.Get(read(j, at.Seq)); len(lines) > 0; lines = must.Get(read(j, at.Seq)) {
			for line := range bytes.Lines(lines) {
				_, hash, err := protocol.OpenLine(at.Hash, line)
				at = Position{at.Seq + 1, must.Get(hash, err)}
			}
		}
		if _, err := read(j, 11); at != positions[9] || protocol.CodeOf(err) != protocol.CodeConflict {
			t.Fatalf("from %d: read to %d; past the end: %v", from.Seq, at.Seq, err)
		}
		j.Close()
	}
}

func TestLostSegmentsAndForeignSnapshots(t *testing.T) {
	for i, want := range []string{"missing", "missing", "missing", "ends at record 9"} {
		dir, positions := filled(t, 10, 250)
		must.Get(0, os.Remove(segments(dir)[i]))
		from := Position{}
		if i == 3 {
			from = positions[9]
		}
		if _, _, err := open(dir, 250, from); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("without segment %d: %v", i, err)
		}
	}
	dir, _ := filled(t, 3, 0)
	if _, _, err := open(dir, 0, Position{2, "other"}); err == nil || !strings.Contains(err.Error(), "another journal") {
		t.Errorf("with a foreign snapshot: %v", err)
	}
}

func TestOneWriter(t *testing.T) {
	dir := t.TempDir()
	defer must.Get(Open(dir, Options{})).Close()
	if _, err := Open(dir, Options{}); err == nil || !strings.Contains(err.Error(), "another broker") {
		t.Fatal(err)
	}
}

// gated holds its first sync until it is told, and counts them all.
type gated struct {
	*os.File
	entered, release chan struct{}
	syncs            *int
}

func (g gated) Sync() error {
	if *g.syncs++; *g.syncs == 1 {
		close(g.entered)
		<-g.release
	}
	return nil
}

func TestWaitersShareASyncAndReadersSeeOnlyWhatIsDurable(t *testing.T) {
	g := gated{entered: make(chan struct{}), release: make(chan struct{}), syncs: new(int)}
	j := must.Get(Open(t.TempDir(), Options{Wrap: func(f *os.File) File { g.File = f; return g }}))
	defer j.Close()
	must.Get(0, j.Replay(Position{}, nil))
	var wg sync.WaitGroup
	for seq := range uint64(20) {
		must.Get(0, j.Append([]byte("{}")))
		wg.Go(func() { must.Get(0, j.Sync(seq+1)) })
		<-g.entered
	}
	if lines := must.Get(read(j, 0)); len(lines) > 0 {
		t.Errorf("read %q before its sync", lines)
	}
	close(g.release)
	if wg.Wait(); *g.syncs != 2 {
		t.Errorf("%d syncs for 20 records", *g.syncs)
	}
}

// FuzzReplay demands that whatever opens is a true prefix of the file, and opens again after a write.
func FuzzReplay(f *testing.F) {
	dir, _ := filled(f, 3, 0)
	path := segments(dir)[0]
	f.Add(must.Get(os.ReadFile(path)))
	f.Fuzz(func(t *testing.T, data []byte) {
		must.Get(0, os.WriteFile(path, data, 0o600))
		j, events, err := open(dir, 0, Position{})
		if err != nil {
			return
		}
		var resealed []byte
		hash := ""
		for _, event := range events {
			var line []byte
			line, hash = protocol.SealLine(hash, []byte(event))
			resealed = append(resealed, line...)
		}
		must.Get(0, j.Append([]byte("{}")))
		must.Get(0, j.Close())
		j, again, err := open(dir, 0, Position{})
		if j.Close(); err != nil || len(again) != len(events)+1 || !bytes.HasPrefix(data, resealed) {
			t.Fatalf("%d records, then %d: %v", len(events), len(again), err)
		}
	})
}

// A child has a copy of every descriptor between its fork and its exec.
func TestCloseUnlocksThoughTheDescriptorWasCopied(t *testing.T) {
	dir := t.TempDir()
	j := must.Get(Open(dir, Options{}))
	defer syscall.Close(must.Get(syscall.Dup(int(j.lock.Fd()))))
	j.Close()
	again, err := Open(dir, Options{})
	if err != nil {
		t.Fatal(err)
	}
	again.Close()
}
