package rootdisk

import (
	"bytes"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
)

// Mapped is the device that udev names after [Verity.Open].
const Mapped = "/dev/mapper/" + mapName

const mapName = "root"

// ErrWrongImage means that the disk is not the one that the root hash names.
var ErrWrongImage = errors.New("the disk on the storage target is not the one that this image was signed for")

// Verity is what the signed kernel command line says about the root. The file
// system fills the device up to HashOffset, where `veritysetup format` has put
// its superblock and the hash tree.
type Verity struct {
	RootHash   string // lower-case hex
	HashOffset uint64 // in bytes
}

// Open maps device so that the kernel checks every block as it is read, and
// reboots the machine when the device fails a read. A root that is gone never
// comes back, and no program could be trusted to run without it. A block that
// only fails its check is an I/O error for its reader.
func (v Verity) Open(device string) error {
	disk, err := os.Open(device)
	if err != nil {
		return err
	}
	defer disk.Close()
	parameters, err := v.parameters(disk, device)
	if err != nil {
		return err
	}
	if err := mapReadOnly(mapName, v.HashOffset/512, "verity", parameters); err != nil {
		return fmt.Errorf("cannot open the root disk: %w", err)
	}
	return nil
}

// superblock is the on-disk header of the hash tree.
type superblock struct {
	Signature     [8]byte
	Version       uint32
	HashType      uint32
	UUID          [16]byte
	Algorithm     [32]byte
	DataBlockSize uint32
	HashBlockSize uint32
	DataBlocks    uint64
	SaltSize      uint16
	_             [6]byte
	Salt          [256]byte
}

// parameters returns the arguments of the kernel's verity target.
//
// The superblock comes from the target and nothing signs it. So the size of the
// data is taken from the signed offset, or a shorter tree could pass hash blocks
// off as data. The rest is only believed if it leads to the root hash, which also
// turns a target that serves another build into a message, not a failed mount.
func (v Verity) parameters(disk io.ReaderAt, device string) (string, error) {
	var s superblock
	err := binary.Read(io.NewSectionReader(disk, int64(v.HashOffset), 512), binary.LittleEndian, &s)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return "", fmt.Errorf("cannot read the root disk: %w", err)
	}
	algorithm := string(bytes.TrimRight(s.Algorithm[:], "\x00"))
	newHash := map[string]func() hash.Hash{"sha256": sha256.New, "sha512": sha512.New}[algorithm]
	size := uint64(s.HashBlockSize)
	if string(s.Signature[:]) != "verity\x00\x00" || s.Version != 1 || s.HashType != 1 || newHash == nil || int(s.SaltSize) > len(s.Salt) ||
		size < 512 || size > 1<<16 || size&(size-1) != 0 || s.DataBlockSize != s.HashBlockSize ||
		v.HashOffset%size != 0 || s.DataBlocks != v.HashOffset/size {
		return "", ErrWrongImage
	}
	top := s.DataBlocks + 1 // the block after the superblock's
	h := newHash()
	h.Write(s.Salt[:s.SaltSize])
	if _, err := io.Copy(h, io.NewSectionReader(disk, int64(top*size), int64(size))); err != nil {
		return "", fmt.Errorf("cannot read the root disk: %w", err)
	}
	if hex.EncodeToString(h.Sum(nil)) != v.RootHash {
		return "", ErrWrongImage
	}
	salt := "-"
	if s.SaltSize > 0 {
		salt = hex.EncodeToString(s.Salt[:s.SaltSize])
	}
	return fmt.Sprintf("1 %[1]s %[1]s %[2]d %[2]d %d %d %s %s %s 1 restart_on_error", device, size, s.DataBlocks, top, algorithm, v.RootHash, salt), nil
}
