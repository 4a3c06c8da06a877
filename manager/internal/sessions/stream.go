package sessions

import (
	"context"
	"crypto/x509"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"fleetidentity/internal/agentpb"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
	"fleetidentity/manager/internal/store"
)

// firstWord is how long a new stream may take to report.
const firstWord = 30 * time.Second

var (
	errExpired = status.Error(codes.Unauthenticated, "this host's certificate has expired")
	errQuiet   = status.Error(codes.DeadlineExceeded, "this host has stopped reporting")
)

// A stream is one session. Who it speaks for comes from its certificate alone.
type stream struct {
	hostID, key, name, serial, address string
	openedAt, notAfter                 time.Time
	end                                context.CancelCauseFunc
	limiter                            *rate.Limiter

	want    atomic.Pointer[store.Want]
	changed chan struct{}

	// Under the hub's lock.
	revision int64
	heardAt  time.Time
}

func newStream(leaf *x509.Certificate, address string, end context.CancelCauseFunc) *stream {
	return &stream{
		hostID: trust.HostID(leaf), key: trust.KeyID(leaf.RawSubjectPublicKeyInfo), serial: trust.Serial(leaf), notAfter: leaf.NotAfter,
		address: address, openedAt: time.Now(), end: end, changed: make(chan struct{}, 1), revision: -1,
	}
}

func (s *stream) refusal(host *store.Host) error {
	switch {
	case slices.Contains(host.Keys(), s.key):
		return nil
	case host.Barred && host.State == protocol.StateActive:
		return status.Error(codes.PermissionDenied, "this host is revoked")
	case host.Keys() == nil:
		return status.Error(codes.PermissionDenied, "this host is "+host.State)
	}
	return status.Error(codes.PermissionDenied, "this key is no longer the host's")
}

// update never blocks: a host that does not read cannot hold up the others.
func (s *stream) update(host *store.Host) {
	if host.Revision <= s.revision {
		return
	}
	s.revision = host.Revision
	if err := s.refusal(host); err != nil {
		s.end(err)
		return
	}
	s.want.Store(new(host.Want))
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// Session implements the gRPC service.
func (h *Hub) Session(wire agentpb.FleetAgent_SessionServer) error {
	from, _ := peer.FromContext(wire.Context())
	client := from.AuthInfo.(*client)
	if client.used.Swap(true) {
		return status.Error(codes.FailedPrecondition, "a connection carries one session")
	}
	defer client.hangUp()
	ctx, end := context.WithCancelCause(wire.Context())
	defer end(nil)
	s := newStream(client.leaf, from.Addr.String(), end)
	defer h.leave(s)
	if err := h.admit(ctx, s); err != nil {
		return err
	}
	// Send blocks for as long as the host does not read, so the end comes from outside.
	defer context.AfterFunc(ctx, client.hangUp)()
	defer time.AfterFunc(time.Until(s.notAfter), func() { end(errExpired) }).Stop()
	go func() { end(h.receive(ctx, s, wire)) }()
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-s.changed:
			if err := wire.Send(h.desired(s.want.Load())); err != nil {
				return err
			}
		}
	}
}

func (h *Hub) desired(want *store.Want) *agentpb.DesiredState {
	d := &agentpb.DesiredState{
		Generation: want.Generation, ImageVersion: want.Image, CheckIn: want.CheckIn, ReportIntervalMs: uint32(h.Interval.Milliseconds()),
	}
	if want.RebootFrom != "" {
		d.Reboot = &agentpb.Reboot{BootId: want.RebootFrom, WithinMs: uint64(max(0, time.Until(want.RebootBy).Milliseconds()))}
	}
	return d
}

func (h *Hub) receive(ctx context.Context, s *stream, wire agentpb.FleetAgent_SessionServer) error {
	quiet := time.AfterFunc(firstWord, func() { s.end(errQuiet) })
	defer quiet.Stop()
	for {
		message, err := wire.Recv()
		switch {
		case err != nil || ctx.Err() != nil:
			return err
		case !s.limiter.Allow():
			return errTooFast
		case message.GetStatus().GetBootId() == "" || len(message.Samples) > agentpb.MaxSamples:
			return status.Errorf(codes.InvalidArgument, "a report needs a boot ID, and may hold %d samples", agentpb.MaxSamples)
		}
		quiet.Reset(2*h.Interval + firstWord)
		report := s.clean(message, time.Now())
		h.OnSamples(s.hostID, s.name, report.Samples)
		h.report(s, report)
	}
}

// clean bounds every field of a message: all of it is the host's own word.
func (s *stream) clean(message *agentpb.Report, now time.Time) *store.Report {
	const year = 365 * 24 * 3600
	in := message.GetStatus()
	report := &store.Report{HostID: s.hostID, ConnectedAt: s.openedAt, At: now, Status: &store.Status{
		AgentVersion: protocol.Clean(in.GetAgentVersion()), Capabilities: cleanList(in.GetCapabilities()),
		BootID: protocol.Clean(in.GetBootId()), BootedAt: now.Add(-time.Duration(min(message.UptimeSeconds, 20*year)) * time.Second).UTC().Truncate(time.Second),
		Image: protocol.Clean(in.GetImageVersion()), Kernel: protocol.Clean(in.GetKernelVersion()), SecureBoot: in.GetSecureBoot(),
		SystemState: protocol.Clean(in.GetSystemState()), FailedUnits: cleanList(in.GetFailedUnits()),
		Link: protocol.Clean(in.GetLinkState()), MACsec: in.GetMacsec(), Applied: in.GetAppliedGeneration(), Note: protocol.Clean(in.GetNote()),
		Address: s.address, CertSerial: s.serial, CertNotAfter: s.notAfter,
	}}
	for _, m := range message.Samples {
		if m.AgeMs < 1000*year {
			report.Samples = append(report.Samples, store.Sample{
				Time: now.Add(-time.Duration(m.AgeMs) * time.Millisecond),
				CPU:  bound(m.Cpu, 1), Memory: bound(m.Memory, 1), Rx: bound(m.Rx, 1e12), Tx: bound(m.Tx, 1e12),
			})
		}
	}
	return report
}

func cleanList(texts []string) (clean []string) {
	for _, text := range texts[:min(len(texts), agentpb.MaxUnits)] {
		clean = append(clean, protocol.Clean(text))
	}
	return clean
}

func bound(x, limit float64) float64 {
	if math.IsNaN(x) {
		return 0
	}
	return min(max(x, 0), limit)
}
