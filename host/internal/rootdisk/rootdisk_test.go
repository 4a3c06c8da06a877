package rootdisk

import (
	"bytes"
	"errors"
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

// A false target chooses every byte of the superblock.
func FuzzSuperblock(f *testing.F) {
	f.Add([]byte(nil))
	f.Add(append([]byte("verity\x00\x00\x01\x00\x00\x00\x01\x00\x00\x000123456789abcdefsha256"), append(make([]byte, 26), append([]byte("\x00\x10\x00\x00\x00\x10\x00\x00"), make([]byte, 440)...)...)...))
	f.Fuzz(func(t *testing.T, disk []byte) {
		if err := (Verity{RootHash: "00"}).check(bytes.NewReader(disk)); !errors.Is(err, ErrWrongImage) {
			t.Errorf("got %v", err)
		}
	})
}
