package service_test

import (
	"cmp"
	"errors"
	"io"
	"math"
	"net"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"fleetidentity/broker/brokertest"
	"fleetidentity/internal/agentpb"
	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store"
	"fleetidentity/simtest/await"
	"fleetidentity/simtest/simhost"
)

func inventoryAndRevocation(s *site) {
	early := s.broker.Enrol("before-the-manager")
	one, two := s.start(s.config()), s.start(s.config())
	machine, off := s.powerOn(two, early)
	h := s.awaitHost("before-the-manager", "sampled", func(h *store.Host) bool { return h.SampleCount > 1 })
	if h.Approver == "" || h.Fingerprint == "" || h.Context.MAC != early.Context.MAC || h.Status.Image != simhost.DefaultImage || h.Status.CertSerial != h.Serial {
		s.Errorf("the inventory has %+v", h)
	}
	elsewhere := s.dial(one, s.known("elsewhere")).accepted()

	s.act("elsewhere", protocol.ActRetire)
	s.act(early.ID, protocol.ActRevoke)
	elsewhere.endsWith(codes.PermissionDenied)
	await.True(s, "the agent's refusal", func() bool { return machine.Refusal.Load() == "this host is revoked" })
	off() // or its own retries would displace these connections, which have the same key
	s.dial(one, early).endsWith(codes.PermissionDenied)
	s.dial(two, early).endsWith(codes.PermissionDenied)
	s.awaitHost(early.ID, "offline", func(h *store.Host) bool { return !h.Online })
}

func rotation(s *site) {
	m := s.start(s.config())
	old := s.known("ws")
	machine, _ := s.powerOn(m, old)
	s.act("ws", protocol.ActRotate) // nothing but the manager's word makes the host check in
	s.awaitHost("ws", "online with a new key", func(h *store.Host) bool { return h.Key != old.KeyID() && h.Status.CertSerial == h.Serial })

	sessions := machine.Sessions.Load()
	s.dial(m, old).endsWith(codes.PermissionDenied)
	renewing := *machine.Identity.Load()
	_, err := renewing.CheckIn(protocol.CheckIn{Force: true})
	s.must(err)
	if machine.Sessions.Load() != sessions {
		s.Error("the dead key displaced the live one")
	}
	before := s.awaitHost("ws", "renewed", func(h *store.Host) bool { return h.Status.CertSerial != h.Serial })
	machine.Identity.Store(&renewing)
	s.awaitHost("ws", "online with the renewed certificate", func(h *store.Host) bool { return h.Status.CertSerial == before.Serial })
}

func onlyItsOwnKeys(s *site) {
	m := s.start(s.config())
	s.dial(m, nil).endsWith(codes.Unavailable)
	s.dial(m, brokertest.Start(s.T, brokertest.Options{}).Enrol("of-another-fleet")).endsWith(codes.Unavailable)

	old, next := s.known("ws"), s.broker.NewHost()
	s.act("ws", protocol.ActRotate)
	answer, err := old.CheckIn(protocol.CheckIn{})
	s.must(err)
	_, err = old.Offer(answer.Rotate.ID, next)
	s.must(err)
	s.awaitHost("ws", "rotating", func(h *store.Host) bool { return len(h.Keys()) == 2 })
	first := s.dial(m, next).accepted()
	second := s.dial(m, old).accepted()
	first.endsWith(codes.Aborted)
	_, err = next.CheckIn(protocol.CheckIn{})
	s.must(err)
	second.endsWith(codes.PermissionDenied)

	third := s.dial(m, next).accepted()
	s.act("ws", protocol.ActReenrol)
	for order := ""; order == ""; {
		desired, err := third.Recv()
		s.must(err)
		order = desired.CheckIn
	}
}

func expiry(s *site) {
	m := s.start(s.config())
	s.broker.CertLifetime = 3 * time.Second
	s.broker.Restart()
	host := s.known("ws")
	c := s.dial(m, host)
	for c.err == nil {
		_, c.err = c.Recv()
	}
	if time.Now().Before(host.Leaf().NotAfter) || status.Code(c.err) == codes.DeadlineExceeded {
		s.Errorf("the session did not end with the certificate: %v", c.err)
	}
	time.Sleep(time.Second) // a certificate holds through its last second
	s.dial(m, host).endsWith(codes.Unavailable)
}

func limits(s *site) {
	m := s.start(s.config())
	host := s.known("ws")
	send := func(r *agentpb.Report) *session {
		c := s.dial(m, host).accepted()
		_ = c.Send(r) // a refusal comes from Recv
		return c
	}
	plain := &agentpb.Status{BootId: "boot"}
	send(&agentpb.Report{}).endsWith(codes.InvalidArgument)
	send(&agentpb.Report{Status: plain, Samples: make([]*agentpb.Sample, agentpb.MaxSamples+1)}).endsWith(codes.InvalidArgument)
	send(&agentpb.Report{Status: &agentpb.Status{BootId: strings.Repeat("x", agentpb.MaxMessage)}}).endsWith(codes.ResourceExhausted)

	c := send(&agentpb.Report{
		Status:        &agentpb.Status{BootId: "boot", ImageVersion: "a\x00\x1b[2J\nb", FailedUnits: slices.Repeat([]string{strings.Repeat("u", 500)}, 100)},
		Samples:       []*agentpb.Sample{{Cpu: math.NaN(), Memory: -1, Rx: math.Inf(1)}, {AgeMs: math.MaxUint64}},
		UptimeSeconds: math.MaxUint64,
	})
	h := s.awaitHost("ws", "heard", func(h *store.Host) bool { return h.Status.Image != "" })
	samples, err := s.st.Samples(s.Context(), h.ID)
	s.must(err)
	if h.Status.Image != "a [2J b" || len(h.Status.FailedUnits) != agentpb.MaxUnits || len(h.Status.FailedUnits[0]) != protocol.MaxText ||
		len(samples) != 1 || samples[0].CPU != 0 || samples[0].Memory != 0 || math.IsInf(samples[0].Rx, 0) {
		s.Errorf("stored %+v and %+v", h.Status, samples)
	}
	for c.Send(&agentpb.Report{Status: plain}) == nil {
		continue
	}
	c.endsWith(codes.ResourceExhausted)
}

// strangersFillTheLobby has more silent connections than the listener keeps. None is from
// 127.0.0.1, where it could take the port on which another test is about to restart its broker.
func strangersFillTheLobby(s *site) {
	m, host := s.start(s.config()), s.known("ws")
	var oldest net.Conn
	for i := range 4400 {
		from := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, byte(2+i%4))}}
		conn, err := from.Dial("tcp", m.Agents.String())
		s.must(err)
		defer conn.Close()
		oldest = cmp.Or(oldest, conn)
	}
	s.dial(m, host).accepted()
	s.must(oldest.SetReadDeadline(time.Now().Add(3 * time.Second))) // sooner than the handshake's own limit
	if _, err := oldest.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		s.Errorf("the oldest stranger was not closed: %v", err)
	}
}
