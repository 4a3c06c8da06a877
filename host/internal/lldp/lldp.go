// Package lldp learns which switch port a cable leads to (IEEE 802.1AB).
//
// [Listen] reports the switch's announcements on one interface, and [Decode]
// reads one of them. Switches announce about every 30 s, so listen in the
// background. Anyone on the wire can send these frames: they are a hint only.
package lldp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mdlayher/packet"
	"golang.org/x/sys/unix"

	"fleetidentity/host/internal/nic"
)

// Neighbour is the far end of the cable. Its text is untrusted.
type Neighbour struct {
	Switch string // the system name, or else the chassis ID
	Port   string // the port's name as an admin would look it up
}

// TLV types (section 8.4.1).
const (
	tlvEnd = iota
	tlvChassisID
	tlvPortID
	tlvTTL
	tlvPortDescription
	tlvSystemName
)

// Subtypes of the chassis ID (section 8.5.2) and the port ID (section 8.5.3).
const (
	chassisMAC     = 4
	chassisAddress = 5
	portAlias      = 1
	portMAC        = 3
	portAddress    = 4
	portLocal      = 7
)

// Decode reads the payload of an LLDP frame, which follows the Ethernet header.
func Decode(payload []byte) (Neighbour, error) {
	var values [tlvSystemName + 1][]byte
	for position := 1; len(payload) >= 2; position++ {
		kind, length := int(payload[0]>>1), int(payload[0]&1)<<8|int(payload[1])
		if kind == tlvEnd {
			break
		}
		if len(payload) < 2+length {
			return Neighbour{}, fmt.Errorf("LLDP field %d is cut short", kind)
		}
		if (position <= tlvTTL || kind <= tlvTTL) && (kind != position || length < 2) {
			return Neighbour{}, errors.New("LLDP frame does not begin with one chassis ID, port ID and lifetime")
		}
		if kind < len(values) {
			values[kind] = payload[2 : 2+length]
		}
		payload = payload[2+length:]
	}
	if ttl := values[tlvTTL]; ttl == nil {
		return Neighbour{}, errors.New("LLDP frame lacks a chassis ID, port ID or lifetime")
	} else if ttl[0] == 0 && ttl[1] == 0 {
		return Neighbour{}, errors.New("LLDP frame withdraws the port")
	}

	n := Neighbour{Switch: text(values[tlvSystemName]), Port: id(values[tlvPortID], portMAC, portAddress)}
	if n.Switch == "" {
		n.Switch = id(values[tlvChassisID], chassisMAC, chassisAddress)
	}
	// Where the ID is a free-form alias, an address or a bare index, switches put
	// the port's name in the description. Otherwise the description is free-form.
	subtype := values[tlvPortID][0]
	opaque := subtype == portAlias || subtype == portMAC || subtype == portAddress ||
		subtype == portLocal && strings.Trim(n.Port, "0123456789") == ""
	if description := text(values[tlvPortDescription]); description != "" && (opaque || n.Port == "") {
		n.Port = description
	}
	return n, nil
}

// id formats a chassis or port ID, whose first byte is its subtype.
func id(value []byte, macSubtype, addressSubtype byte) string {
	subtype, value := value[0], value[1:]
	if ip, ok := netip.AddrFromSlice(value[1:]); ok && subtype == addressSubtype {
		return ip.String()
	}
	if s := text(value); subtype != macSubtype && utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl) {
		return s
	}
	return net.HardwareAddr(value).String()
}

func text(value []byte) string { return strings.Trim(string(value), "\x00 \t\r\n") }

// Listen passes each announcement on link to report until ctx ends, and then
// returns nil. It needs CAP_NET_RAW.
func Listen(ctx context.Context, link nic.Link, report func(Neighbour)) error {
	conn, err := packet.Listen(link.Interface(), packet.Datagram, unix.ETH_P_LLDP, nil)
	if err != nil {
		return fmt.Errorf("listen for LLDP on %s: %w", link.Name, err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := link.Join(conn, net.HardwareAddr{0x01, 0x80, 0xc2, 0, 0, 0x0e}); err != nil {
		return err
	}
	buf := make([]byte, 9216)
	for {
		n, _, err := conn.ReadFrom(buf)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, unix.ENETDOWN): // the socket works again once the port is up
		case err != nil:
			return fmt.Errorf("listen for LLDP on %s: %w", link.Name, err)
		default:
			if neighbour, err := Decode(buf[:n]); err == nil {
				report(neighbour)
			}
		}
	}
}
