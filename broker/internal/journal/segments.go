package journal

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"fleetidentity/internal/protocol"
)

func (j *Journal) path(first uint64) string {
	return filepath.Join(j.dir, fmt.Sprintf("%016d.jsonl", first))
}

// openSegment syncs the file and its name: a process that was killed may have
// left either in the page cache, and what is replayed will be served as durable.
func (j *Journal) openSegment(first uint64) error {
	f, err := os.OpenFile(j.path(first), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	j.file = j.opts.Wrap(f)
	info, err := f.Stat()
	if err == nil {
		j.size, err = info.Size(), f.Sync()
	}
	if err != nil {
		return err
	}
	return j.lock.Sync()
}

// segmentOf returns the index of the segment that holds record seq.
func segmentOf(segments []uint64, seq uint64) int {
	i, _ := slices.BinarySearch(segments, seq+1)
	return max(i-1, 0)
}

// Replay passes each record after from to apply, and makes the log writable. It
// verifies every segment from the one that holds from, and cuts a torn last record.
func (j *Journal) Replay(from Position, apply func(event []byte) error) error {
	entries, err := os.ReadDir(j.dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), ".jsonl"); ok {
			if first, err := strconv.ParseUint(name, 10, 64); err == nil {
				j.segments = append(j.segments, first)
			}
		}
	}
	start := segmentOf(j.segments, from.Seq)
	if start > 0 {
		data, err := os.ReadFile(j.path(j.segments[start-1]))
		if err != nil {
			return err
		}
		// If this line is damaged, the next will not follow it.
		_, hash, _ := protocol.SplitLine(data[bytes.LastIndexByte(bytes.TrimSuffix(data, []byte("\n")), '\n')+1:])
		j.head = Position{j.segments[start] - 1, hash}
	}
	for i := start; i < len(j.segments); i++ {
		if err := j.replaySegment(j.segments[i], i == len(j.segments)-1, from, apply); err != nil {
			return fmt.Errorf("journal: record %d in %s: %w; restore a backup", j.head.Seq+1, j.path(j.segments[i]), err)
		}
	}
	if j.head.Seq < from.Seq {
		return fmt.Errorf("journal: it ends at record %d, but its snapshot shows that %d were written; restore a backup", j.head.Seq, from.Seq)
	}
	if j.synced = j.head.Seq; len(j.segments) == 0 {
		j.segments = []uint64{1}
	}
	j.err = j.openSegment(j.segments[len(j.segments)-1])
	return j.err
}

func (j *Journal) replaySegment(first uint64, last bool, from Position, apply func([]byte) error) error {
	if first != j.head.Seq+1 {
		return fmt.Errorf("the segment before this one is missing or short")
	}
	data, err := os.ReadFile(j.path(first))
	if err != nil {
		return err
	}
	offset := 0
	for line := range bytes.Lines(data) {
		event, hash, err := protocol.OpenLine(j.head.Hash, line)
		if err != nil && last && j.head.Seq >= from.Seq && offset+len(line) == len(data) && torn(line) {
			return os.Truncate(j.path(first), int64(offset))
		}
		next := Position{j.head.Seq + 1, hash}
		if err == nil && next.Seq == from.Seq && next != from {
			err = fmt.Errorf("the snapshot belongs to another journal")
		} else if err == nil && next.Seq > from.Seq {
			err = apply(event)
		}
		if err != nil {
			return err
		}
		j.head, offset = next, offset+len(line)
	}
	return nil
}

// torn tells an interrupted write, which leaves a line short or with blocks of
// zeros, from damage to a record that may have been acknowledged.
func torn(line []byte) bool {
	return !bytes.HasSuffix(line, []byte("\n")) || bytes.Contains(line, make([]byte, 2))
}

// Copy writes durable lines after record seq to w, at most to the end of a
// segment. If there are none, it waits for one until ctx ends.
func (j *Journal) Copy(ctx context.Context, w io.Writer, seq uint64) error {
	j.mu.Lock()
	synced, flushed, at := j.synced, j.flushed, j.segments[segmentOf(j.segments, seq+1)]
	j.mu.Unlock()
	if seq > synced {
		return protocol.Errorf(protocol.CodeConflict, "the journal ends at record %d, before the cursor %d; was the broker restored?", synced, seq)
	}
	if seq == synced {
		select {
		case <-flushed:
			return j.Copy(ctx, w, seq)
		case <-ctx.Done():
			return nil
		}
	}
	f, err := os.Open(j.path(at))
	if err != nil {
		return err
	}
	defer f.Close()
	var start, end, offset int64
	for lines, missing := bufio.NewReaderSize(f, 1<<16), at > seq+1; at <= synced && !missing; {
		part, err := lines.ReadSlice('\n')
		if offset += int64(len(part)); errors.Is(err, bufio.ErrBufferFull) {
			continue
		} else if err != nil {
			break
		}
		if end = offset; at <= seq {
			start = end
		}
		at++
	}
	if start == end {
		return fmt.Errorf("record %d is missing from the journal, or cannot be read", seq+1)
	}
	_, err = io.Copy(w, io.NewSectionReader(f, start, end-start))
	return err
}
