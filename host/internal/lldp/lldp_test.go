package lldp

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
)

func tlv(kind int, value string) []byte {
	return append([]byte{byte(kind<<1 | len(value)>>8), byte(len(value))}, value...)
}

func frame(chassis, port string, more ...[]byte) []byte {
	return slices.Concat(tlv(1, chassis), tlv(2, port), tlv(3, "\x00\x78"), slices.Concat(more...), tlv(0, ""))
}

const mac = "\x02\x00\x00\xaa\xbb\xcc"

var good = []struct {
	payload []byte
	want    Neighbour
}{
	{frame("\x04"+mac, "\x05Gi1/0/7", tlv(4, "Desk by the window"), tlv(5, "floor-2")), Neighbour{"floor-2", "Gi1/0/7"}},
	{frame("\x04"+mac, "\x03"+mac), Neighbour{"02:00:00:aa:bb:cc", "02:00:00:aa:bb:cc"}},
	{frame("\x05\x01\x0a\x00\x00\x01", "\x03"+mac, tlv(4, "eth3\x00")), Neighbour{"10.0.0.1", "eth3"}},
	{frame("\x07sw", "\x07512", tlv(4, "ge-0/0/1"), tlv(127, string(make([]byte, 300)))), Neighbour{"sw", "ge-0/0/1"}},
	{frame("\x07\xff\x01", "\x07A7", tlv(4, "printer")), Neighbour{"ff:01", "A7"}},
	{append(frame("\x07sw", "\x05p"), "padding"...), Neighbour{"sw", "p"}},
}

func TestDecode(t *testing.T) {
	for _, c := range good {
		if got, err := Decode(c.payload); err != nil || got != c.want {
			t.Errorf("Decode(%q) = %+v, %v; want %+v", c.payload, got, err, c.want)
		}
	}
	for name, payload := range map[string][]byte{
		"empty":          nil,
		"cut short":      frame("\x07sw", "\x05p", tlv(5, "name"))[:15],
		"empty port":     frame("\x07sw", "\x05"),
		"out of order":   slices.Concat(tlv(2, "\x05p"), tlv(1, "\x07sw"), tlv(3, "\x00\x78")),
		"second chassis": frame("\x07sw", "\x05p", tlv(1, "\x07other")),
		"withdrawal":     slices.Concat(tlv(1, "\x07sw"), tlv(2, "\x05p"), tlv(3, "\x00\x00")),
	} {
		if got, err := Decode(payload); err == nil {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestCapturesFromSwitches(t *testing.T) {
	dir := os.Getenv("FLEET_REAL_DATA")
	if dir == "" {
		t.Skip("FLEET_REAL_DATA names no folder of captures")
	}
	for name, want := range map[string]map[Neighbour]int{
		"lldp-cisco-c3560.pcap":    {{"S2.cisco.com", "GigabitEthernet0/13"}: 4, {"S1.cisco.com", "Fa0/13"}: 4},
		"lldp-bigswitch-leaf.pcap": {{"leaf0b", "leaf0b-eth10"}: 1},
	} {
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		capture, err := pcapgo.NewReader(bytes.NewReader(data))
		if err != nil {
			t.Fatal(err)
		}
		got := map[Neighbour]int{}
		for frame, _, err := capture.ReadPacketData(); err == nil; frame, _, err = capture.ReadPacketData() {
			if n, err := Decode(frame[14:]); err == nil { // CDP's frames too, which must fail
				got[n]++
			}
		}
		if !maps.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}

// Where gopacket also accepts a frame, our result follows from the fields that it finds.
func FuzzDecode(f *testing.F) {
	for _, c := range good {
		f.Add(c.payload)
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		got, err := Decode(payload)
		packet := gopacket.NewPacket(payload, layers.LayerTypeLinkLayerDiscovery, gopacket.Default)
		head, _ := packet.Layer(layers.LayerTypeLinkLayerDiscovery).(*layers.LinkLayerDiscovery)
		info, _ := packet.Layer(layers.LayerTypeLinkLayerDiscoveryInfo).(*layers.LinkLayerDiscoveryInfo)
		if err != nil || head == nil || info == nil || packet.ErrorLayer() != nil {
			return
		}
		want, err := Decode(frame(string(append([]byte{byte(head.ChassisID.Subtype)}, head.ChassisID.ID...)),
			string(append([]byte{byte(head.PortID.Subtype)}, head.PortID.ID...)), tlv(4, info.PortDescription), tlv(5, info.SysName)))
		if name := text([]byte(info.SysName)); err != nil || got != want || name != "" && got.Switch != name {
			t.Errorf("got %+v; gopacket's fields give %+v, %v", got, want, err)
		}
	})
}
