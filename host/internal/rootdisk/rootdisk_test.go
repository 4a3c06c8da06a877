package rootdisk

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"testing"
	"testing/fstest"
)

func TestFirstNamespaceSkipsLocalDrivesAndHiddenPaths(t *testing.T) {
	block := fstest.MapFS{}
	for name, d := range map[string][2]string{"nvme0n1": {"local", "1"}, "nvme1c1n2": {"root", "1"}, "nvme1n1": {"root", "10"}, "nvme1n2": {"root", "2"}} {
		block[name+"/device/subsysnqn"], block[name+"/nsid"] = &fstest.MapFile{Data: []byte(d[0] + "\n")}, &fstest.MapFile{Data: []byte(d[1] + "\n")}
	}
	if got := firstNamespace(block, "root") + firstNamespace(block, "other"); got != "nvme1n2" {
		t.Errorf("got %q", got)
	}
}

// disk returns two blocks of data, a superblock and a tree of one block.
func disk(change func(*superblock)) ([]byte, Verity) {
	s := superblock{Version: 1, HashType: 1, DataBlockSize: 512, HashBlockSize: 512, DataBlocks: 2, SaltSize: 1, Salt: [256]byte{7}}
	copy(s.Signature[:], "verity")
	copy(s.Algorithm[:], "sha256")
	change(&s)
	image := make([]byte, 4*512)
	_, _ = binary.Encode(image[1024:], binary.LittleEndian, s)
	return image, Verity{RootHash: fmt.Sprintf("%x", sha256.Sum256(append([]byte{7}, image[1536:]...))), HashOffset: 1024}
}

// A false target chooses every byte of the disk. It gets the true table or none.
func FuzzSuperblock(f *testing.F) {
	image, v := disk(func(*superblock) {})
	want := "1 d d 512 512 2 3 sha256 " + v.RootHash + " 07 1 restart_on_error"
	if got, err := v.parameters(bytes.NewReader(image), "d"); got != want {
		f.Fatalf("got %q, %v", got, err)
	}
	f.Add(image[:1100])
	for _, change := range []func(*superblock){
		func(s *superblock) { s.DataBlocks = 1 },
		func(s *superblock) { s.DataBlockSize, s.DataBlocks = 1024, 1 },
		func(s *superblock) { s.Salt[0]++ },
		func(s *superblock) { s.SaltSize = 257 },
		func(s *superblock) { copy(s.Algorithm[:], "sha256 x") },
	} {
		image, _ := disk(change)
		f.Add(image)
	}
	f.Fuzz(func(t *testing.T, image []byte) {
		if got, err := v.parameters(bytes.NewReader(image), "d"); got != want && !errors.Is(err, ErrWrongImage) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}
