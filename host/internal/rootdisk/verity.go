package rootdisk

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"os/exec"
)

// Mapped is the device that [Verity.Open] makes.
const Mapped = "/dev/mapper/root"

// ErrWrongImage means that the disk is not the one that the root hash names.
var ErrWrongImage = errors.New("the disk on the storage target is not the one that this image was signed for")

// Verity is what the signed kernel command line says about the root. The hash
// tree follows the file system on the same device, behind a superblock.
type Verity struct {
	RootHash   string // hex
	HashOffset uint64 // of the superblock, in bytes
}

// Open makes [Mapped], through which the kernel checks every block as it is read.
func (v Verity) Open(ctx context.Context, device string) error {
	disk, err := os.Open(device)
	if err != nil {
		return err
	}
	defer disk.Close()
	if err := v.check(disk); err != nil {
		return err
	}
	out, err := exec.CommandContext(ctx, "/usr/lib/systemd/systemd-veritysetup",
		"attach", "root", device, device, v.RootHash, fmt.Sprint("hash-offset=", v.HashOffset)).CombinedOutput()
	if err != nil {
		return fmt.Errorf("cannot open the root disk: %w: %s", err, bytes.TrimSpace(out))
	}
	return nil
}

// superblock is the on-disk header that veritysetup writes.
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

// check compares the top of the hash tree with the root hash. It protects
// nothing, which is the kernel's job. It turns the commonest mistake, a target
// that serves another build, into a message instead of a failed mount.
func (v Verity) check(disk io.ReaderAt) error {
	var s superblock
	err := binary.Read(io.NewSectionReader(disk, int64(v.HashOffset), 512), binary.LittleEndian, &s)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("cannot read the root disk: %w", err)
	}
	size := uint64(s.HashBlockSize)
	newHash := map[string]func() hash.Hash{"sha256": sha256.New, "sha512": sha512.New}[string(bytes.TrimRight(s.Algorithm[:], "\x00"))]
	if string(s.Signature[:]) != "verity\x00\x00" || newHash == nil || int(s.SaltSize) > len(s.Salt) || size < 512 || size > 1<<19 {
		return ErrWrongImage
	}
	h := newHash()
	h.Write(s.Salt[:s.SaltSize])
	top := (v.HashOffset + 512 + size - 1) / size * size
	if _, err := io.Copy(h, io.NewSectionReader(disk, int64(top), int64(size))); err != nil {
		return fmt.Errorf("cannot read the root disk: %w", err)
	}
	if hex.EncodeToString(h.Sum(nil)) != v.RootHash {
		return ErrWrongImage
	}
	return nil
}
