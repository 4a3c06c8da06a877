package journal

import (
	"bufio"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"

	"fleetidentity/internal/atomicfile"
)

// crcResidue is the CRC-32 of any data followed by its own little-endian CRC-32.
const crcResidue = 0x2144df1c

// WriteCache replaces a checksummed gob file beside the log. A cache may be lost
// without harm: it only spares work.
func (j *Journal) WriteCache(name string, encode func(*gob.Encoder) error) error {
	return atomicfile.Stream(filepath.Join(j.dir, name), 0o600, func(w io.Writer) error {
		sum := crc32.NewIEEE()
		if err := encode(gob.NewEncoder(io.MultiWriter(w, sum))); err != nil {
			return err
		}
		return binary.Write(w, binary.LittleEndian, sum.Sum32())
	})
}

// ReadCache calls decode if the cache exists and is whole. It also removes what
// an interrupted WriteCache left.
func (j *Journal) ReadCache(name string, decode func(*gob.Decoder) error) error {
	leftovers, _ := filepath.Glob(filepath.Join(j.dir, "."+name+".*"))
	for _, path := range leftovers {
		_ = os.Remove(path)
	}
	f, err := os.Open(filepath.Join(j.dir, name))
	if os.IsNotExist(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	sum := crc32.NewIEEE()
	size, err := io.Copy(sum, f)
	if err != nil || sum.Sum32() != crcResidue {
		return errors.Join(err, errors.New("its checksum is wrong"))
	}
	return decode(gob.NewDecoder(bufio.NewReaderSize(io.NewSectionReader(f, 0, size), 1<<16)))
}
