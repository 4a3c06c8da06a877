package dhcp

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/mdlayher/packet"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"fleetidentity/host/internal/nic"
)

const (
	serverPort = 67
	clientPort = 68
	ipHeader   = 20
	udpHeader  = 8

	largestPacket = 9216
)

// socket receives raw IP packets, because a server may unicast its offer to an
// address that the interface does not have yet.
type socket struct {
	link nic.Link
	raw  *packet.Conn
	udp  net.PacketConn // for a client with an address; opened by the first send
}

// clientFilter passes unfragmented UDP to the client's port.
var clientFilter = []bpf.RawInstruction{
	{Op: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: 9},
	{Op: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.IPPROTO_UDP, Jf: 6},
	{Op: unix.BPF_LD | unix.BPF_H | unix.BPF_ABS, K: 6},
	{Op: unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K, K: 0x3fff, Jt: 4},
	{Op: unix.BPF_LDX | unix.BPF_B | unix.BPF_MSH, K: 0},
	{Op: unix.BPF_LD | unix.BPF_H | unix.BPF_IND, K: 2},
	{Op: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: clientPort, Jf: 1},
	{Op: unix.BPF_RET | unix.BPF_K, K: 0xffff},
	{Op: unix.BPF_RET | unix.BPF_K, K: 0},
}

func openSocket(link nic.Link) (wire, error) {
	raw, err := packet.Listen(link.Interface(), packet.Datagram, unix.ETH_P_IP, &packet.Config{Filter: clientFilter})
	if err != nil {
		return nil, err
	}
	return &socket{link: link, raw: raw}, nil
}

func (s *socket) Close() error {
	// The kernel takes tens of milliseconds to close a packet socket.
	go s.raw.Close()
	if s.udp != nil {
		return s.udp.Close()
	}
	return nil
}

func (s *socket) send(m *dhcpv4.DHCPv4, to netip.Addr) (err error) {
	if m.ClientIPAddr.IsUnspecified() {
		_, err = s.raw.WriteTo(frame(m.ToBytes()), &packet.Addr{HardwareAddr: net.HardwareAddr{255, 255, 255, 255, 255, 255}})
		return err
	}
	if s.udp == nil {
		config := net.ListenConfig{Control: s.link.Bind}
		if s.udp, err = config.ListenPacket(context.Background(), "udp4", ":68"); err != nil {
			return err
		}
	}
	_, err = s.udp.WriteTo(m.ToBytes(), net.UDPAddrFromAddrPort(netip.AddrPortFrom(to, serverPort)))
	return err
}

func (s *socket) receive(ctx context.Context, wait time.Duration) (*dhcpv4.DHCPv4, error) {
	if err := s.raw.SetReadDeadline(time.Now().Add(wait)); err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = s.raw.SetReadDeadline(time.Now()) })()
	buf := make([]byte, largestPacket)
	n, _, err := s.raw.ReadFrom(buf)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return unframe(buf[:n]), nil
}

// frame wraps a message in a broadcast from 0.0.0.0, with no UDP checksum.
func frame(message []byte) []byte {
	p := make([]byte, ipHeader+udpHeader, ipHeader+udpHeader+len(message))
	p[0], p[8], p[9] = 0x45, 64, unix.IPPROTO_UDP
	binary.BigEndian.PutUint16(p[2:], uint16(cap(p)))
	copy(p[16:], broadcast.AsSlice())
	var sum uint32
	for i := 0; i < ipHeader; i += 2 {
		sum += uint32(binary.BigEndian.Uint16(p[i:]))
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	binary.BigEndian.PutUint16(p[10:], ^uint16(sum))
	binary.BigEndian.PutUint16(p[ipHeader:], clientPort)
	binary.BigEndian.PutUint16(p[ipHeader+2:], serverPort)
	binary.BigEndian.PutUint16(p[ipHeader+4:], uint16(udpHeader+len(message)))
	return append(p, message...)
}

// unframe returns the message in an IP packet, or nil. It does not check the UDP
// checksum, which virtual NICs leave unfinished.
func unframe(p []byte) *dhcpv4.DHCPv4 {
	if len(p) < ipHeader {
		return nil
	}
	start := int(p[0]&0x0f) * 4
	if start < ipHeader || len(p) < start+udpHeader {
		return nil
	}
	end := start + int(binary.BigEndian.Uint16(p[start+4:]))
	if end < start+udpHeader || end > len(p) {
		return nil
	}
	message := p[start+udpHeader : end]
	m, err := dhcpv4.FromBytes(message)
	if err != nil {
		return nil
	}
	// Option 52 says that more options fill the file and sname fields, and they
	// join those before them in that order (RFC 3396). Long route lists need it.
	if overload := m.Options.Get(dhcpv4.OptionOptionOverload); len(overload) == 1 {
		for i, field := range [][]byte{message[108:236], message[44:108]} {
			if overload[0]&(1<<i) != 0 && m.Options.FromBytes(field) != nil {
				return nil
			}
		}
	}
	return m
}
