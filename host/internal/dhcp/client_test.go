package dhcp

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"fleetidentity/host/internal/nic"
)

var (
	serverIP = net.IP{192, 0, 2, 1}
	clientIP = net.IP{192, 0, 2, 7}
)

// segment is a network with a scripted server, on synctest's clock.
type segment struct {
	mu      sync.Mutex
	began   time.Time
	asleep  time.Duration // spent in suspend
	serve   func(m *dhcpv4.DHCPv4, state string) []*dhcpv4.DHCPv4
	replies chan *dhcpv4.DHCPv4
	recheck chan struct{}
	story   []string // what the client did, and at which second
}

func (s *segment) now() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.began) + s.asleep
}

func (s *segment) note(what string) {
	at := s.now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := len(s.story); n == 0 || !strings.HasPrefix(s.story[n-1], what+"@") {
		s.story = append(s.story, fmt.Sprintf("%s@%d", what, at/time.Second))
	}
}

// send names the client's state by table 4 of RFC 2131.
func (s *segment) send(m *dhcpv4.DHCPv4, to netip.Addr) error {
	state := map[[5]bool]string{
		{false, true, false, false, false}: "discover",
		{true, true, true, true, false}:    "select",
		{true, true, false, true, false}:   "reboot",
		{true, false, false, false, true}:  "renew",
		{true, true, false, false, true}:   "rebind",
	}[[5]bool{m.MessageType() == dhcpv4.MessageTypeRequest, to == broadcast, m.ServerIdentifier() != nil, m.RequestedIPAddress() != nil, !m.ClientIPAddr.IsUnspecified()}]
	s.note(state)
	for _, reply := range s.serve(m, state) {
		s.replies <- unframe(frame(reply.ToBytes()))
	}
	return nil
}

func (s *segment) receive(ctx context.Context, wait time.Duration) (m *dhcpv4.DHCPv4, _ error) {
	select {
	case m = <-s.replies:
	case <-time.After(wait):
	case <-ctx.Done():
	}
	return m, nil
}

func (s *segment) Close() error { return nil }

func (s *segment) keep(lease *Lease, d time.Duration) *Lease {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	c := Client{
		Link: nic.Link{MAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, MTU: 1468}, Log: slog.New(slog.DiscardHandler), now: s.now, Recheck: s.recheck,
		open:  func(nic.Link) (wire, error) { return s, nil },
		Apply: func(l *Lease) { s.note(map[bool]string{true: "lost", false: "bound"}[l == nil]) },
	}
	return c.Keep(ctx, lease)
}

func answer(m *dhcpv4.DHCPv4, more ...dhcpv4.Modifier) []*dhcpv4.DHCPv4 {
	kind := dhcpv4.MessageTypeAck
	if m.MessageType() == dhcpv4.MessageTypeDiscover {
		kind = dhcpv4.MessageTypeOffer
	}
	reply, _ := dhcpv4.NewReplyFromRequest(m, append([]dhcpv4.Modifier{dhcpv4.WithMessageType(kind), dhcpv4.WithYourIP(clientIP),
		dhcpv4.WithOption(dhcpv4.OptServerIdentifier(serverIP)), dhcpv4.WithLeaseTime(800)}, more...)...)
	return []*dhcpv4.DHCPv4{reply}
}

var nak = dhcpv4.WithMessageType(dhcpv4.MessageTypeNak)

func TestClient(t *testing.T) {
	type messages = []*dhcpv4.DHCPv4
	only := func(states ...string) func(*dhcpv4.DHCPv4, string) messages {
		return func(m *dhcpv4.DHCPv4, state string) messages {
			if slices.Contains(states, state) {
				return answer(m)
			}
			return nil
		}
	}
	refuse := func(refused string) func(*dhcpv4.DHCPv4, string) messages {
		return func(m *dhcpv4.DHCPv4, state string) messages {
			if state == refused {
				return answer(m, nak)
			}
			return answer(m)
		}
	}
	const start = "discover@0 select@0 bound@0"
	run := func(d time.Duration) func(*segment) { return func(s *segment) { s.keep(nil, d*time.Second) } }
	resume := func(gap time.Duration) func(*segment) {
		return func(s *segment) {
			lease := s.keep(nil, time.Second)
			s.note("unplugged")
			time.Sleep(gap * time.Second)
			s.keep(lease, time.Minute)
		}
	}
	for name, c := range map[string]struct {
		serve func(*dhcpv4.DHCPv4, string) messages
		run   func(*segment)
		want  string
	}{
		"renews at half time": {refuse(""), run(900), start + " renew@400 bound@400 renew@800 bound@800"},
		"rebinds at 7/8":      {only("discover", "select", "rebind"), run(900), start + " renew@400 rebind@700 bound@700"},
		"lease runs out":      {only("discover", "select"), run(900), start + " renew@400 rebind@700 lost@800 discover@800 select@800 bound@800"},
		"renewal refused":     {refuse("renew"), run(500), start + " renew@400 lost@400 discover@400 select@400 bound@400"},
		"request refused":     {refuse("select"), run(7), "discover@0 select@0 discover@1 select@1 discover@5 select@5"},
		"resumes unanswered":  {only("discover", "select"), resume(9), start + " unplugged@1 bound@10 reboot@10"},
		"resumes elsewhere":   {refuse("reboot"), resume(9), start + " unplugged@1 bound@10 reboot@10 lost@10 discover@10 select@10 bound@10"},
		"resumes too late":    {refuse(""), resume(999), start + " unplugged@1 lost@1000 discover@1000 select@1000 bound@1000"},
		"counts a suspend": {refuse(""), func(s *segment) {
			time.AfterFunc(time.Second, func() { s.mu.Lock(); s.asleep = 1000 * time.Second; s.mu.Unlock() })
			s.keep(nil, 9*time.Second)
		}, start + " lost@1005 discover@1005 select@1005 bound@1005"},
		"moved to another VLAN": {refuse("reboot"), func(s *segment) {
			s.recheck = make(chan struct{})
			time.AfterFunc(7*time.Second, func() { s.recheck <- struct{}{} })
			s.keep(nil, 9*time.Second)
		}, start + " reboot@7 lost@7 discover@7 select@7 bound@7"},
		"rapid commit": {func(m *dhcpv4.DHCPv4, _ string) messages {
			return answer(m, dhcpv4.WithMessageType(dhcpv4.MessageTypeAck), dhcpv4.WithGeneric(dhcpv4.OptionRapidCommit, nil))
		}, run(1), "discover@0 bound@0"},
		"ignores what is not for it": {func(m *dhcpv4.DHCPv4, state string) messages {
			other := dhcpv4.WithOption(dhcpv4.OptServerIdentifier(net.IP{192, 0, 2, 2}))
			return slices.Concat(answer(m, nak, dhcpv4.WithTransactionID(dhcpv4.TransactionID{})), answer(m, nak, dhcpv4.WithHwAddr(net.HardwareAddr{2, 0, 0, 0, 0, 2})),
				answer(m, other, dhcpv4.WithYourIP(net.IPv4zero)), answer(m, nak, other), answer(m))
		}, run(1), start},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &segment{began: time.Now(), serve: c.serve, replies: make(chan *dhcpv4.DHCPv4, 99)}
				if c.run(s); strings.Join(s.story, " ") != c.want {
					t.Errorf("got  %s\nwant %s", strings.Join(s.story, " "), c.want)
				}
			})
		})
	}
}

func TestBlockedPortIsUsedSoonAfterItOpens(t *testing.T) {
	for _, flag := range []bool{false, true} { // a relay that delivers only one kind of reply
		synctest.Test(t, func(t *testing.T) {
			s, sent := &segment{began: time.Now(), replies: make(chan *dhcpv4.DHCPv4, 9)}, 0
			s.serve = func(m *dhcpv4.DHCPv4, _ string) []*dhcpv4.DHCPv4 {
				if sent++; s.now() < 50*time.Second || m.IsBroadcast() != flag {
					return nil
				}
				return answer(m)
			}
			if s.keep(nil, 61*time.Second) == nil || sent > 30 {
				t.Errorf("broadcast %v: %v after %d messages", flag, s.story, sent)
			}
		})
	}
}

// A room without a DHCP server must not keep the network busy (RFC 2131 sections 4.1 and 4.4.5).
func TestSilentServerIsAskedSeldom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, sent := &segment{began: time.Now(), replies: make(chan *dhcpv4.DHCPv4, 9)}, map[string][]time.Duration{}
		s.serve = func(m *dhcpv4.DHCPv4, state string) []*dhcpv4.DHCPv4 {
			if size, _ := m.MaxMessageSize(); size != 1468 {
				t.Errorf("asks for messages of %d bytes, which is not the MTU", size)
			}
			if s.now() == 0 {
				return answer(m)
			}
			sent[state] = append(sent[state], s.now())
			return nil
		}
		s.keep(nil, time.Hour)
		if got := fmt.Sprint(sent["renew"], sent["rebind"]); got != "[6m40s 9m10s 10m25s 11m25s] [11m40s 12m40s]" {
			t.Errorf("renewed and rebound at %s", got)
		}
		late := sent["discover"][30:]
		for i := range late[1:] {
			if gap := late[i+1] - late[i]; gap < 63*time.Second || gap > 65*time.Second {
				t.Fatalf("%v between two discoveries, at %v", gap, late[i])
			}
		}
	})
}

func ack(options map[uint8]string) *dhcpv4.DHCPv4 {
	m := answer(&dhcpv4.DHCPv4{})[0]
	for code, value := range options {
		m.Options[code] = []byte(value)
	}
	return m
}

func TestLease(t *testing.T) {
	const router = "\xc0\x00\x02\xfe"
	for want, options := range map[string]map[uint8]string{
		"192.0.2.7/24 [] 400 700 ":                                   {15: "a\nnameserver 6.6.6.6", 58: "\x00\x00\xff\xff", 59: "\x00\x00\xff\xff"},
		"192.0.2.7/25 [{0.0.0.0/0 192.0.2.254}] 9 20 ":               {1: "\xff\xff\xff\x80", 3: router + "\xc0\x00\x02\xfd", 58: "\x00\x00\x00\x09", 59: "\x00\x00\x00\x14"},
		"192.0.2.7/24 [{0.0.0.0/0 192.0.2.254}] 400 700 ":            {3: router, 121: "\x21bad"},
		"192.0.2.7/24 [] 2 3 search b.org\nnameserver 192.0.2.254\n": {51: "\x00\x00\x00\x00", 6: "\x00\x00\x00\x00" + router, 15: "B.org.\x00"},
		// RFC 3442's own example of a destination with bits beyond its mask.
		"192.0.2.7/24 [{129.210.177.128/25 192.0.2.254} {10.0.0.0/8 invalid IP}] 400 700 ": {3: router, 121: "\x19\x81\xd2\xb1\x84" + router + "\x08\x0a\x00\x00\x00\x00"},
	} {
		l, err := newLease(ack(options), 0)
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprintf("%v %v %d %d %s", l.Addr, l.Routes, l.renew/time.Second, l.rebind/time.Second, l.ResolvConf()); got != want {
			t.Errorf("got  %q\nwant %q", got, want)
		}
	}
	for _, bad := range []map[uint8]string{{1: "\xff\x00\xff\x00"}, {51: "\x0e\x10"}} {
		if l, err := newLease(ack(bad), 0); err == nil {
			t.Errorf("%v gives %+v", bad, l)
		}
	}
}

func TestOptionsContinueInTheFileField(t *testing.T) {
	message := ack(map[uint8]string{52: "\x01", 121: "\x08\x0a\xc0\x00"}).ToBytes()
	copy(message[108:], "\x79\x02\x02\xfe\xff")
	if l, err := newLease(unframe(frame(message)), 0); err != nil || fmt.Sprint(l.Routes) != "[{10.0.0.0/8 192.0.2.254}]" {
		t.Errorf("got %+v, %v", l, err)
	}
}

func FuzzReply(f *testing.F) {
	f.Add(frame(ack(map[uint8]string{1: "\xff\xff\xff\x00", 3: "abcd", 6: "abcd", 15: "a.b", 52: "\x03", 58: "\x00\x00\x00\x01", 121: "\x08\x0aabcd"}).ToBytes()))
	f.Fuzz(func(t *testing.T, packet []byte) {
		m := unframe(packet)
		if m == nil {
			return
		}
		l, err := newLease(m, 0)
		if err == nil && (!l.Addr.IsValid() || l.renew <= 0 || l.renew > l.rebind || l.rebind > l.expiry || strings.ContainsAny(l.Domain, " \n") ||
			slices.ContainsFunc(l.Routes, func(r nic.Route) bool { return !r.Dest.IsValid() })) {
			t.Errorf("accepted %+v", l)
		}
	})
}
