package nic

import (
	"errors"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// Interface returns l in the form that packet sockets take.
func (l Link) Interface() *net.Interface {
	return &net.Interface{Index: l.Index, Name: l.Name, HardwareAddr: l.MAC}
}

// Bind ties a socket to the interface. It is a Control function for
// [net.Dialer] and [net.ListenConfig].
func (l Link) Bind(_, _ string, c syscall.RawConn) error {
	var bindErr error
	err := c.Control(func(fd uintptr) {
		bindErr = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, l.Index)
	})
	return errors.Join(err, bindErr)
}

// Join makes the interface accept frames for a multicast address while the
// packet socket conn is open. Real NICs filter out all others.
func (l Link) Join(conn syscall.Conn, group net.HardwareAddr) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	request := unix.PacketMreq{Ifindex: int32(l.Index), Type: unix.PACKET_MR_MULTICAST, Alen: uint16(len(group))}
	copy(request.Address[:], group)
	var joinErr error
	err = raw.Control(func(fd uintptr) {
		joinErr = unix.SetsockoptPacketMreq(int(fd), unix.SOL_PACKET, unix.PACKET_ADD_MEMBERSHIP, &request)
	})
	return errors.Join(err, joinErr)
}
