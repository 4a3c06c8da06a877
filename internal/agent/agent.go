// Package agent holds a host's session with the manager: it reports, and brings
// about the desired state. Fill in an [Agent] and call [Agent.Run]. All that
// touches the machine is behind [Machine].
package agent

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"fleetidentity/internal/agentpb"
	"fleetidentity/internal/buildinfo"
)

// Machine is the host, as the agent sees it. Calls never overlap.
type Machine interface {
	// Certificate returns the identity as it is now, with Leaf set.
	Certificate() (tls.Certificate, error)
	Status(context.Context) (status *agentpb.Status, uptime time.Duration)
	// Sample returns the load since the last call, or nil.
	Sample() *agentpb.Sample
	Reboot(context.Context) error
	CheckIn(context.Context) error
}

// Agent is one host's agent.
type Agent struct {
	Manager string // HOST:PORT
	Roots   *x509.CertPool
	Machine Machine
	Log     *slog.Logger
	// Poll is how often the machine is looked at; 10 s if 0. Pauses between
	// connections and looks at the certificate scale with it.
	Poll time.Duration
	// OnConnection, if set, hears nil when the manager accepts a session, and why each ended.
	OnConnection func(error)

	interval  time.Duration // between samples
	queue     []queued
	sampledAt time.Time
	orders    orders
}

type queued struct {
	at     time.Time
	sample *agentpb.Sample
}

var errNewCertificate = errors.New("the host has a new certificate")

// Run keeps a session open until ctx ends.
func (a *Agent) Run(ctx context.Context) {
	a.Poll = cmp.Or(a.Poll, 10*time.Second)
	a.interval = 6 * a.Poll
	var said string
	for ceiling := a.Poll; ; ceiling = min(2*ceiling, 3*a.Poll) {
		began := time.Now()
		err := a.session(ctx)
		if ctx.Err() != nil {
			return
		}
		why := status.Convert(err).Message()
		a.tell(errors.New(why))
		if time.Since(began) > 3*a.Poll {
			ceiling, said = a.Poll, ""
		}
		if why != said {
			a.Log.Warn("no session with the manager", "why", why)
			said = why
		}
		// The whole pause is random, so that a fleet does not return in step.
		select {
		case <-ctx.Done():
			return
		case <-time.After(rand.N(ceiling)):
			a.sample()
		}
	}
}

func (a *Agent) tell(err error) {
	if a.OnConnection != nil {
		a.OnConnection(err)
	}
}

// sample queues the load if that is due. The oldest goes when the queue is full.
func (a *Agent) sample() (due bool) {
	if time.Since(a.sampledAt) < a.interval-min(a.Poll, a.interval)/2 {
		return false
	}
	a.sampledAt = time.Now()
	if s := a.Machine.Sample(); s != nil {
		a.queue = append(a.queue[max(0, len(a.queue)+1-agentpb.MaxSamples):], queued{a.sampledAt, s})
	}
	return true
}

func (a *Agent) session(ctx context.Context) error {
	cert, err := a.Machine.Certificate()
	if err != nil {
		return err
	}
	// passthrough leaves the name to the dialer, which tries each of its addresses.
	conn, err := grpc.NewClient("passthrough:///"+a.Manager,
		grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{MinVersion: tls.VersionTLS13, RootCAs: a.Roots, Certificates: []tls.Certificate{cert}})),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: agentpb.PingInterval, Timeout: 20 * time.Second}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(agentpb.MaxMessage)),
		grpc.WithNoProxy(), grpc.WithDisableRetry(), grpc.WithReadBufferSize(0), grpc.WithWriteBufferSize(4<<10), grpc.WithStaticStreamWindowSize(64<<10))
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	stream, err := agentpb.NewFleetAgentClient(conn).Session(ctx)
	if err != nil {
		return err
	}
	received := make(chan *agentpb.DesiredState)
	go func() {
		for {
			desired, err := stream.Recv()
			if err != nil {
				end(err)
				return
			}
			select {
			case received <- desired:
			case <-ctx.Done():
			}
		}
	}()

	// An order lasts only as long as its session: the manager may have withdrawn it since.
	var desired *agentpb.DesiredState
	var sent *agentpb.Status
	var receivedAt time.Time
	certReadAt := time.Now()
	for ctx.Err() == nil {
		now, uptime := a.Machine.Status(ctx)
		now.AgentVersion = buildinfo.Version
		a.orders.apply(ctx, a.Machine, desired, time.Since(receivedAt), uptime, now)
		// Samples wait for the manager's first word, so that a refusal does not lose them.
		if due := a.sample(); due || !proto.Equal(now, sent) || desired != nil && len(a.queue) > 0 {
			report := &agentpb.Report{Status: now, UptimeSeconds: uint64(uptime.Seconds())}
			if desired != nil {
				report.Samples = a.drain()
			}
			_ = stream.Send(report) // the reason for a failure comes from Recv
			sent = now
		}
		if time.Since(certReadAt) > 30*a.Poll {
			certReadAt = time.Now()
			if fresh, err := a.Machine.Certificate(); err == nil && !fresh.Leaf.Equal(cert.Leaf) {
				return errNewCertificate
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(min(a.Poll, a.interval)):
		case next := <-received:
			if desired == nil {
				a.Log.Info("connected", "manager", a.Manager)
				a.tell(nil)
			}
			desired, receivedAt = next, time.Now()
			a.interval = max(time.Duration(desired.ReportIntervalMs)*time.Millisecond, 100*time.Millisecond)
		}
	}
	return context.Cause(ctx)
}

func (a *Agent) drain() (samples []*agentpb.Sample) {
	for _, q := range a.queue {
		q.sample.AgeMs = uint64(time.Since(q.at).Milliseconds())
		samples = append(samples, q.sample)
	}
	a.queue = nil
	return samples
}
