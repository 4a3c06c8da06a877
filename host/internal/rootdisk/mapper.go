package rootdisk

import (
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// request is a device-mapper ioctl with room for one target (linux/dm-ioctl.h).
type request struct {
	header     unix.DmIoctl
	target     unix.DmTargetSpec
	parameters [1024]byte
}

// udevPrimarySource is libdevmapper's DM_UDEV_PRIMARY_SOURCE_FLAG, in its place in
// the cookie. Without it, udev's rules ignore the device.
const udevPrimarySource = 0x40 << 16

// mapReadOnly makes a device of one target. These three calls are all that
// veritysetup would do for us, and starting it takes longer than EAP-TLS.
func mapReadOnly(name string, sectors uint64, target, parameters string) error {
	control, err := os.OpenFile("/dev/mapper/control", os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer control.Close()
	call := func(command uintptr, r request) error {
		r.header.Version = [3]uint32{unix.DM_VERSION_MAJOR}
		r.header.Data_size, r.header.Data_start = uint32(unsafe.Sizeof(r)), uint32(unsafe.Offsetof(r.target))
		r.header.Flags = unix.DM_READONLY_FLAG
		copy(r.header.Name[:], name)
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, control.Fd(), command, uintptr(unsafe.Pointer(&r))); errno != 0 {
			return os.NewSyscallError("device-mapper", errno)
		}
		return nil
	}
	table := request{header: unix.DmIoctl{Target_count: 1}, target: unix.DmTargetSpec{Length: sectors}}
	copy(table.target.Target_type[:], target)
	copy(table.parameters[:len(table.parameters)-1], parameters)

	if err := call(unix.DM_DEV_CREATE, request{}); err != nil {
		return err
	}
	if err = call(unix.DM_TABLE_LOAD, table); err == nil {
		err = call(unix.DM_DEV_SUSPEND, request{header: unix.DmIoctl{Event_nr: udevPrimarySource}}) // without DM_SUSPEND_FLAG, it resumes
	}
	if err != nil {
		return errors.Join(err, call(unix.DM_DEV_REMOVE, request{}))
	}
	return nil
}
