// Package feedfile keeps and reads a copy of the broker's feed in a file.
//
// The file holds the journal's lines unchanged, from the first, so it is its own
// cursor. [Open] it to append; [Scan] reads and verifies it.
package feedfile

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"fleetidentity/internal/adminclient"
	"fleetidentity/internal/atomicfile"
	"fleetidentity/internal/protocol"
)

// Scan verifies the copy at path, whose first record follows at, hands each to
// visit undecoded, and returns the cursor of the last. A last line that a crash cut short is ignored.
func Scan(path string, at adminclient.Cursor, visit func(adminclient.Record) error) (adminclient.Cursor, error) {
	f, err := os.Open(path)
	if err != nil {
		return at, err
	}
	defer f.Close()
	for r := bufio.NewReaderSize(f, 1<<20); ; {
		line, err := r.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			if torn(line) {
				return at, nil
			}
		} else if err != nil {
			return at, err
		}
		record, err := at.Next(line)
		if err != nil && at.Seq == 0 {
			return at, fmt.Errorf("%s: %w (is this a whole copy that 'fleetctl feed' kept?)", path, err)
		} else if err != nil {
			return at, fmt.Errorf("%s: %w", path, err)
		}
		if err := visit(record); err != nil {
			return at, err
		}
		at = record.Cursor
	}
}

// torn reports whether tail, which has no newline, is what a crash can leave of
// a line: its start, or the zeros of blocks that were never written.
func torn(tail []byte) bool {
	const start = `{"hash":"`
	tail = bytes.TrimRight(tail, "\x00")
	n := min(len(tail), len(start))
	return string(tail[:n]) == start[:n]
}

// A Copy is a feed file that is open for appending, and locked.
type Copy struct {
	Cursor adminclient.Cursor // of its last record
	file   *os.File
}

// Open opens or creates the copy at path, and drops a last line that was cut
// short. It reads only the end, so its cost does not grow with the history.
func Open(path string) (*Copy, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	c := &Copy{file: f}
	if err = syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		err = errors.New("another fleetctl is writing it")
	}
	if err == nil {
		err = errors.Join(c.findEnd(), atomicfile.SyncDir(filepath.Dir(path)))
	}
	if err != nil {
		f.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

func (c *Copy) findEnd() error {
	size, err := c.file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	var tail []byte
	for n := int64(1 << 16); int64(len(tail)) < size && bytes.Count(tail, []byte("\n")) < 2; n *= 4 {
		tail = make([]byte, min(n, size))
		if _, err := c.file.ReadAt(tail, size-int64(len(tail))); err != nil {
			return err
		}
	}
	notFeed := errors.New("it does not end like a copy of the feed, so it was left alone")
	end := bytes.LastIndexByte(tail, '\n') + 1
	if !torn(tail[end:]) {
		return notFeed
	}
	if end > 0 {
		event, hash, err := protocol.SplitLine(tail[bytes.LastIndexByte(tail[:end-1], '\n')+1 : end])
		if err != nil || json.Unmarshal(event, &c.Cursor) != nil {
			return notFeed
		}
		c.Cursor.Hash = hash
	}
	return c.file.Truncate(size - int64(len(tail)-end))
}

// Append makes records, which follow c.Cursor, durable.
func (c *Copy) Append(records []adminclient.Record) error {
	w := bufio.NewWriterSize(c.file, 1<<20)
	for i := range records {
		_, _ = w.Write(records[i].Line) // Flush reports it
	}
	if err := errors.Join(w.Flush(), c.file.Sync()); err != nil {
		return err
	}
	c.Cursor = records[len(records)-1].Cursor
	return nil
}

// Close releases the file.
func (c *Copy) Close() error { return c.file.Close() }
