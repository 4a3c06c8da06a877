package tpm_test

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/sha512"
	"encoding/asn1"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-tpm/tpm2"

	"fleetidentity/host/internal/tpm"
	"fleetidentity/host/internal/tpm/tpmtest"
)

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func is(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func second(_ any, err error) error { return err }

// element returns a DER SEQUENCE of the given size.
func element(size int) []byte {
	return append([]byte{0x30, 0x82, byte((size - 4) >> 8), byte(size - 4)}, bytes.Repeat([]byte{byte(size)}, size-4)...)
}

// provision makes a key and both copies, of the size of a step-ca leaf.
func provision(t testing.TB, device *tpm.TPM) *tpm.Key {
	t.Helper()
	ok(t, device.Do(func(s *tpm.Session) error {
		return errors.Join(s.MakeParent(), second(s.MakeKey(tpm.Home)), s.Write(tpm.Backup, element(625)), s.Write(tpm.Main, element(625)))
	}))
	contents, err := device.Read()
	ok(t, err)
	return contents.Keys[tpm.Home]
}

func signs(t testing.TB, key *tpm.Key) {
	t.Helper()
	digest := sha512.Sum384([]byte("message"))
	signature, err := key.Sign(nil, digest[:], crypto.SHA384)
	if err != nil || !ecdsa.VerifyASN1(key.Public().(*ecdsa.PublicKey), digest[:], signature) {
		t.Errorf("no good signature: %v", err)
	}
}

func TestNVBuffers(t *testing.T) {
	chip := tpmtest.New(t)
	provision(t, chip.TPM())
	for buffer, commands := range map[int]int{512: 8, 768: 6, 1024: 6} {
		chip.NVBuffer = buffer
		for _, size := range []int{260, 512, 513, 768, 769, 1024, 625} {
			ok(t, chip.TPM().Do(func(s *tpm.Session) error { return s.Write(tpm.Main, element(size)) }))
			chip.Log = nil
			contents, err := chip.TPM().Read()
			if err != nil || !bytes.Equal(contents.Certificates[tpm.Main], element(size)) {
				t.Fatalf("%d bytes through a buffer of %d: %v", size, buffer, err)
			}
		}
		if len(chip.Log) != commands {
			t.Errorf("buffer of %d: %d commands to read, want %d", buffer, len(chip.Log), commands)
		}
	}
	chip.Log = nil
	if err := chip.TPM().Do(func(s *tpm.Session) error { return s.Write(tpm.Main, element(1025)) }); err == nil || chip.Changes() > 0 {
		t.Errorf("an oversized certificate: %v, %d changes", err, chip.Changes())
	}
}

func TestOwnerPasswordIsTriedOnce(t *testing.T) {
	chip := tpmtest.New(t)
	provision(t, chip.TPM())
	chip.SetOwnerPassword("secret")
	device := chip.TPM()
	for _, commands := range []int{9, 7} {
		chip.Log = nil
		if ok(t, second(device.Read())); len(chip.Log) != commands || chip.Failures() != 0 {
			t.Errorf("%d commands, want %d; %d failures", len(chip.Log), commands, chip.Failures())
		}
	}
}

func TestOwnerPasswordLongerThanTheChipTakes(t *testing.T) {
	file := filepath.Join(t.TempDir(), "password")
	ok(t, os.WriteFile(file, bytes.Repeat([]byte("x"), 64), 0o600)) // this TPM's longest digest has 48
	is(t, (&tpm.TPM{Transport: tpmtest.New(t), OwnerAuthFile: file}).Do((*tpm.Session).MakeParent), tpm.ErrOwnerAuth)
}

func TestWriteIsReadBack(t *testing.T) {
	chip := tpmtest.New(t)
	provision(t, chip.TPM())
	chip.Hook = func(c tpmtest.Command, run func() ([]byte, error)) ([]byte, error) {
		if c.Writes() != 0 {
			c[len(c)-3] ^= 1
		}
		return run()
	}
	is(t, chip.TPM().Do(func(s *tpm.Session) error { return s.Write(tpm.Main, element(600)) }), tpm.ErrUnreadable)
}

func TestBusyAnswers(t *testing.T) {
	chip := tpmtest.New(t)
	for _, code := range []tpm2.TPMRC{tpm2.TPMRCRetry, tpm2.TPMRCYielded, tpm2.TPMRCTesting, tpm2.TPMRCNVRate} {
		chip.Clear()
		tries := 0
		chip.Hook = func(_ tpmtest.Command, run func() ([]byte, error)) ([]byte, error) {
			if tries++; tries%3 != 0 {
				return tpmtest.Answer(uint32(code)), nil
			}
			return run()
		}
		signs(t, provision(t, chip.TPM()))

		chip.Hook = func(tpmtest.Command, func() ([]byte, error)) ([]byte, error) {
			return tpmtest.Answer(uint32(code)), nil
		}
		_, err := (&tpm.TPM{Transport: chip, Patience: 10 * time.Millisecond}).Read()
		is(t, err, tpm.ErrBusy)
	}
}

func TestNoFailureLooksEmpty(t *testing.T) {
	chip := tpmtest.New(t)
	provision(t, chip.TPM())
	for _, c := range []struct {
		response []byte
		want     error
	}{
		{tpmtest.Answer(uint32(tpm2.TPMRCFailure)), tpm.ErrUnreadable},
		{tpmtest.Answer(uint32(tpm2.TPMRCLockout)), tpm.ErrLockedOut},
		{tpmtest.Answer(uint32(tpm2.TPMRCNVLocked)), tpm.ErrUnreadable},
		{tpmtest.Answer(0), tpm.ErrUnreadable},
		{nil, tpm.ErrUnreadable},
		{[]byte{0, 0xC4, 0, 0, 0, 10, 0, 0, 0, 0x1E}, tpm.ErrTPM12},
	} {
		for at := 1; at <= 6; at++ {
			chip.Log = nil
			chip.Hook = func(_ tpmtest.Command, run func() ([]byte, error)) ([]byte, error) {
				if len(chip.Log) == at {
					return c.response, nil
				}
				return run()
			}
			if _, err := chip.TPM().Read(); !errors.Is(err, c.want) {
				t.Errorf("%x to command %d: got %v, want %v", c.response, at, err, c.want)
			}
		}
	}
}

func TestKeyFollowsItsMove(t *testing.T) {
	chip := tpmtest.New(t)
	device := chip.TPM()
	old := provision(t, device)
	var next *tpm.Key
	ok(t, device.Do(func(s *tpm.Session) (err error) {
		next, err = s.MakeKey(tpm.Next)
		ok(t, err)
		return errors.Join(s.RemoveKey(old), second(s.CopyKey(next)), s.RemoveKey(next))
	}))
	signs(t, next)
	_, err := old.Sign(nil, make([]byte, 32), crypto.SHA256)
	is(t, err, tpm.ErrKeyGone)
	is(t, device.Do(func(s *tpm.Session) error { return s.RemoveKey(old) }), tpm.ErrKeyGone)
}

func TestOthersObjectsAreNeverRemoved(t *testing.T) {
	chip := tpmtest.New(t)
	device := chip.TPM()
	key := provision(t, device)
	chip.Evict(tpmtest.Home)
	chip.Plant(tpmtest.Home, true)
	chip.Undefine(tpmtest.Main)
	chip.Define(tpmtest.Main, element(1024), "")
	chip.Log = nil
	is(t, device.Do(func(s *tpm.Session) error { return s.RemoveKey(key) }), tpm.ErrForeign)
	is(t, device.Do(func(s *tpm.Session) error { return s.Write(tpm.Main, element(600)) }), tpm.ErrForeign)
	if chip.Changes() > 0 {
		t.Error("something was changed")
	}

	chip.Undefine(tpmtest.Main)
	signs(t, provision(t, &tpm.TPM{Transport: chip, Handle: 0x81000200}))
	if got, want := chip.Persistent(), []uint32{tpmtest.Home, tpmtest.Parent, 0x81000200, 0x81000201}; !slices.Equal(got, want) {
		t.Errorf("handles %x, want %x", got, want)
	}
	for _, handle := range []uint32{0x81010001, 0x81000001, 0x8100FFFF, 0x81800000, 0x01800100} {
		if tpm.CheckHandle(handle) == nil {
			t.Errorf("%#x is accepted", handle)
		}
	}
}

func TestTSS2LoadsUnderTheParent(t *testing.T) {
	chip := tpmtest.New(t)
	key := provision(t, chip.TPM())
	chip.SetOwnerPassword("secret")
	der, err := key.TSS2()
	ok(t, err)
	var file struct {
		Type            asn1.ObjectIdentifier
		EmptyAuth       bool `asn1:"explicit,tag:0"`
		Parent          int64
		Public, Private []byte
	}
	_, err = asn1.Unmarshal(der, &file)
	if ok(t, err); file.Type.String() != "2.23.133.10.1.3" || !file.EmptyAuth || file.Parent != tpmtest.Parent {
		t.Fatalf("%+v", file)
	}
	loaded, err := tpm2.Load{
		ParentHandle: tpm2.NamedHandle{Handle: tpmtest.Parent, Name: tpm2.HandleName(tpmtest.Parent)},
		InPublic:     tpm2.BytesAs2B[tpm2.TPMTPublic](file.Public[2:]), InPrivate: tpm2.TPM2BPrivate{Buffer: file.Private[2:]},
	}.Execute(chip)
	ok(t, err)
	stored, err := tpm2.ReadPublic{ObjectHandle: tpm2.TPMHandle(tpmtest.Home)}.Execute(chip)
	if ok(t, err); !bytes.Equal(loaded.Name.Buffer, stored.Name.Buffer) {
		t.Error("it is another key")
	}
}

func TestLeftoversOfAKilledRun(t *testing.T) {
	chip := tpmtest.New(t)
	key := provision(t, chip.TPM())
	for _, use := range []func() error{
		func() error { _, err := chip.TPM().Read(); return err },
		func() error { _, err := key.Sign(nil, make([]byte, 32), crypto.SHA256); return err },
		func() error { _, err := key.TSS2(); return err },
	} {
		for range 3 {
			chip.Litter()
		}
		if ok(t, use()); len(chip.Loaded()) > 0 {
			t.Errorf("still loaded: %x", chip.Loaded())
		}
	}
}

func TestPaths(t *testing.T) {
	dir := t.TempDir()
	socket, file := filepath.Join(dir, "s"), filepath.Join(dir, "file")
	_, err := (&tpm.TPM{Path: socket, Wait: 10 * time.Millisecond}).Read()
	is(t, err, tpm.ErrNoTPM)

	ok(t, os.WriteFile(file, []byte("precious"), 0o600))
	_, err = (&tpm.TPM{Path: file}).Read()
	if kept, _ := os.ReadFile(file); err == nil || !strings.Contains(err.Error(), "not a TPM") || string(kept) != "precious" {
		t.Errorf("an ordinary file: %v", err)
	}

	mute, err := net.Listen("unix", filepath.Join(dir, "mute"))
	ok(t, err)
	defer mute.Close()
	go func() {
		if conn, err := mute.Accept(); err == nil {
			conn.Close()
		}
	}()
	_, err = (&tpm.TPM{Path: mute.Addr().String()}).Read()
	is(t, err, tpm.ErrUnreadable)

	late := make(chan error)
	go func() {
		_, err := (&tpm.TPM{Path: socket, Wait: time.Minute}).Read()
		late <- err
	}()
	tpmtest.Listen(t, socket)
	ok(t, <-late)
}

func TestLockKeepsSessionsApart(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	tpmtest.Listen(t, socket)
	key := provision(t, &tpm.TPM{Path: socket})
	var all sync.WaitGroup
	for i := range 4 {
		all.Go(func() {
			signs(t, key)
			err := (&tpm.TPM{Path: socket}).Do(func(s *tpm.Session) error {
				err := errors.Join(s.Write(tpm.Backup, element(600+i)), s.Write(tpm.Main, element(600+i)))
				if contents, _ := s.Read(); !bytes.Equal(contents.Certificates[tpm.Backup], element(600+i)) {
					t.Error("another session wrote in between")
				}
				return err
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
}
