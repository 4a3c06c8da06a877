// Package journal is the broker's store: an append-only, hash-chained log.
//
// [Open] locks a folder and replays it. [Journal.Append] only buffers; nothing
// may be acknowledged until [Journal.Sync] has returned. Callers that wait
// together share one fsync. The log is a row of segments, each named for its
// first record, in the line format of package protocol.
package journal

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
	"syscall"

	"fleetidentity/internal/protocol"
)

// File is the seam at which tests lose unsynced writes and fill the disk.
type File interface {
	io.WriteCloser
	Sync() error
}

// Options may be left zero.
type Options struct {
	SegmentSize int64
	Wrap        func(*os.File) File
}

// Position is a place in the log: after record Seq, whose hash is Hash.
type Position struct {
	Seq  uint64
	Hash string
}

// Journal is an open log. It is safe for concurrent use.
type Journal struct {
	dir  string
	opts Options
	lock *os.File
	file File  // the last segment; only the flushing goroutine touches it
	size int64 // of file

	mu       sync.Mutex
	segments []uint64 // the first record of each
	head     Position // includes what is only buffered
	synced   uint64
	buffer   bytes.Buffer // grows by doubling, where append would copy a large batch many times
	flushing bool
	flushed  chan struct{} // closed, and replaced, after each flush
	err      error         // once set, nothing more is written
}

// Open locks dir. Call [Journal.Replay] before anything else.
func Open(dir string, opts Options) (*Journal, error) {
	if opts.SegmentSize == 0 {
		opts.SegmentSize = 4 << 20
	}
	if opts.Wrap == nil {
		opts.Wrap = func(f *os.File) File { return f }
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, fmt.Errorf("journal: %w; restore a backup", err)
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		lock.Close()
		return nil, fmt.Errorf("journal: another broker is using %s: %w", dir, err)
	}
	return &Journal{dir: dir, opts: opts, lock: lock, flushed: make(chan struct{}), err: errors.New("the journal is not replayed")}, nil
}

// Head returns the position after the last record appended.
func (j *Journal) Head() Position {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.head
}

// Append buffers the next record.
func (j *Journal) Append(event []byte) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.err != nil {
		return j.err
	}
	line, hash := protocol.SealLine(j.head.Hash, event)
	j.buffer.Write(line)
	j.head = Position{j.head.Seq + 1, hash}
	return nil
}

// Sync returns once every record up to seq is on disk. After one failure it
// always fails: the kernel may have dropped pages that a retry would call clean.
func (j *Journal) Sync(seq uint64) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	for j.synced < seq && j.err == nil {
		if j.flushing {
			flushed := j.flushed
			j.mu.Unlock()
			<-flushed
			j.mu.Lock()
		} else {
			j.flush()
		}
	}
	if j.synced < seq {
		return j.err
	}
	return nil
}

// flush is called with mu held, and releases it during the write.
func (j *Journal) flush() {
	j.flushing = true
	j.mu.Unlock()
	runtime.Gosched() // whoever is ready to run may join this fsync; an idle broker waits for nothing
	j.mu.Lock()
	data, last := j.buffer.Bytes(), j.head.Seq
	j.buffer = bytes.Buffer{}
	first := j.synced + 1
	j.mu.Unlock()
	var err error
	roll := j.size >= j.opts.SegmentSize
	if roll {
		err = errors.Join(j.file.Close(), j.openSegment(first))
	}
	if err == nil {
		if _, err = j.file.Write(data); err == nil {
			err = j.file.Sync()
		}
	}
	j.size += int64(len(data))
	j.mu.Lock()
	if err != nil {
		j.err = fmt.Errorf("the journal cannot be written: %w; mend the disk and restart the broker", err)
	} else if j.synced = last; roll {
		j.segments = append(j.segments, first)
	}
	j.flushing = false
	close(j.flushed)
	j.flushed = make(chan struct{})
}

// Close syncs the log and unlocks it.
func (j *Journal) Close() error {
	err := j.Sync(j.Head().Seq)
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.err == nil {
		j.err = errors.New("the broker is stopping")
		err = j.file.Close()
	}
	// Closing alone leaves it locked while a child that this process is starting has a copy of the descriptor.
	return errors.Join(err, syscall.Flock(int(j.lock.Fd()), syscall.LOCK_UN), j.lock.Close())
}
