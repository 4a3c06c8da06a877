package feedfile

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"fleetidentity/internal/adminclient"
	"fleetidentity/internal/protocol"
)

// feed returns one record for each reason, and their lines.
func feed(t testing.TB, reasons ...string) (records []adminclient.Record, text []byte) {
	var at adminclient.Cursor
	for i, reason := range reasons {
		line, _ := protocol.SealLine(at.Hash, fmt.Appendf(nil, `{"v":1,"seq":%d,"reason":%q}`, i+1, reason))
		record, err := at.Next(line)
		if err != nil {
			t.Fatal(err)
		}
		records, text, at = append(records, record), append(text, line...), record.Cursor
	}
	return records, text
}

func file(t testing.TB, content []byte) string {
	path := filepath.Join(t.TempDir(), "feed")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func scan(path string) (adminclient.Cursor, error) {
	return Scan(path, adminclient.Cursor{}, func(adminclient.Record) error { return nil })
}

func TestACopyCutAnywhereIsCompleted(t *testing.T) {
	records, whole := feed(t, "a", strings.Repeat("long ", 60_000), "c")
	first, last := len(records[0].Line), len(whole)-len(records[2].Line)
	for _, cut := range []int{0, 1, 20, first - 1, first, first + 5, last - 1, last, last + 1, len(whole) - 1} {
		path := file(t, whole[:cut])
		c, err := Open(path)
		if err != nil {
			t.Fatalf("cut at %d: %v", cut, err)
		}
		err = errors.Join(c.Append(records[c.Cursor.Seq:]), c.Close())
		if got, _ := os.ReadFile(path); err != nil || !bytes.Equal(got, whole) {
			t.Errorf("cut at %d: the copy differs (%v)", cut, err)
		}
	}
}

func TestAnotherFileIsLeftAlone(t *testing.T) {
	for _, content := range []string{"notes", "notes\n", "notes\n{"} {
		path := file(t, []byte(content))
		_, err := Open(path)
		if got, _ := os.ReadFile(path); err == nil || string(got) != content {
			t.Errorf("%q became %q (%v)", content, got, err)
		}
	}
}

func TestOneWriterAtATime(t *testing.T) {
	path := file(t, nil)
	c, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	if _, err := Open(path); err == nil || !strings.Contains(err.Error(), "another fleetctl") {
		t.Errorf("got %v", err)
	}
}

func TestScanFindsEveryChangedByte(t *testing.T) {
	_, whole := feed(t, "a", "b")
	path := file(t, nil)
	for i := range len(whole) - 1 { // without its newline, the last line is only torn
		changed := bytes.Clone(whole)
		changed[i] ^= 1
		if err := os.WriteFile(path, changed, 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := scan(path); !errors.Is(err, protocol.ErrBrokenChain) {
			t.Fatalf("byte %d: got %v", i, err)
		}
	}
}

// FuzzOpen demands that the end of a file that verifies is where Scan says it is.
func FuzzOpen(f *testing.F) {
	_, whole := feed(f, "a", "b")
	f.Add(whole)
	f.Add(whole[:len(whole)-9])
	f.Fuzz(func(t *testing.T, content []byte) {
		path := file(t, content)
		want, unverified := scan(path)
		c, err := Open(path)
		if err == nil {
			defer c.Close()
		}
		if unverified == nil && (err != nil || c.Cursor != want) {
			t.Fatalf("got %v, %v; want %v", c, err, want)
		}
	})
}
