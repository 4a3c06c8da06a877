package tpm

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const (
	// slowestCommand covers making an RSA key, and so also waiting for the lock.
	slowestCommand = 2 * time.Minute
	maxResponse    = 4096
)

// sysfs has a folder tpmN for each chip. Only a test changes it.
var sysfs = "/sys/class/tpm"

// device is an open, locked character device or socket.
type device struct {
	conn, lock *os.File
	managed    bool // the kernel flushes what a process leaves loaded
}

func (t *TPM) open() (*device, error) {
	path := cmp.Or(t.Path, DefaultPath)
	var d *device
	var err error
	start := time.Now()
	persist(max(t.Wait, t.patience()), func() bool {
		if d, err = openDevice(path); absent(err) && isTPM12(path) {
			err = ErrTPM12
		}
		return !errors.Is(err, syscall.EBUSY) && !errors.Is(err, syscall.EINTR) && (!absent(err) || time.Since(start) >= t.Wait)
	})
	switch {
	case err == nil:
		return d, nil
	case absent(err):
		return nil, fmt.Errorf("%w (%w)", ErrNoTPM, err)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%w (%w)", ErrPermission, err)
	case errors.Is(err, syscall.EBUSY), errors.Is(err, syscall.EAGAIN):
		return nil, fmt.Errorf("%w (%w)", ErrBusy, err)
	}
	return nil, err
}

// isTPM12 reports whether path names the resource manager of a TPM 1.2, for which the kernel makes none.
func isTPM12(path string) bool {
	number, managed := strings.CutPrefix(filepath.Base(path), "tpmrm")
	version, _ := os.ReadFile(filepath.Join(sysfs, "tpm"+number, "tpm_version_major"))
	return managed && string(version) == "1\n"
}

func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENODEV)
}

func openDevice(path string) (*device, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.Mode()&fs.ModeCharDevice != 0 {
		// A blocking descriptor: in non-blocking mode the driver's read can return nothing.
		fd, err := syscall.Open(path, syscall.O_RDWR|syscall.O_CLOEXEC, 0)
		if err != nil {
			return nil, &fs.PathError{Op: "open", Path: path, Err: err}
		}
		// The node itself is the lock: it is the one file that the initramfs, the
		// root and every sandbox that can use the TPM have in common.
		f := os.NewFile(uintptr(fd), path)
		return &device{conn: f, lock: f, managed: strings.HasPrefix(filepath.Base(path), "tpmrm")}, lock(f)
	}
	if info.Mode()&fs.ModeSocket == 0 {
		return nil, fmt.Errorf("%s is not a TPM: --tpm takes a character device or a Unix socket", path)
	}
	f, err := os.OpenFile(path+".lock", os.O_RDONLY|os.O_CREATE, 0o644)
	if err != nil {
		return nil, err
	}
	if err := lock(f); err != nil {
		return nil, err
	}
	conn, err := dial(path)
	if err != nil {
		f.Close()
		return nil, err
	}
	return &device{conn: conn, lock: f}, nil
}

// dial returns a blocking socket. A command is answered in microseconds, and a
// detour through the runtime's poller would take longer than that.
func dial(path string) (*os.File, error) {
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	limit := syscall.NsecToTimeval(slowestCommand.Nanoseconds())
	if err := cmp.Or(
		syscall.SetsockoptTimeval(fd, syscall.SOL_SOCKET, syscall.SO_RCVTIMEO, &limit),
		syscall.SetsockoptTimeval(fd, syscall.SOL_SOCKET, syscall.SO_SNDTIMEO, &limit),
		syscall.Connect(fd, &syscall.SockaddrUnix{Name: path}),
	); err != nil {
		syscall.Close(fd)
		return nil, &fs.PathError{Op: "connect", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// lock closes f if it fails.
func lock(f *os.File) (err error) {
	persist(slowestCommand, func() bool {
		err = syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		return !errors.Is(err, syscall.EWOULDBLOCK)
	})
	if err != nil {
		f.Close()
		return fmt.Errorf("another process holds the lock on %s: %w", f.Name(), err)
	}
	return nil
}

func (d *device) close() {
	d.conn.Close()
	d.lock.Close()
}

func (d *device) Send(command []byte) ([]byte, error) {
	if _, err := d.conn.Write(command); err != nil {
		return nil, err
	}
	response := make([]byte, maxResponse)
	n, err := io.ReadAtLeast(d.conn, response, headerSize)
	if err != nil {
		return nil, err
	}
	size := int(binary.BigEndian.Uint32(response[2:]))
	if size < n || size > maxResponse {
		return nil, fmt.Errorf("its answer claims %d bytes", size)
	}
	_, err = io.ReadFull(d.conn, response[n:size])
	return response[:size], err
}
