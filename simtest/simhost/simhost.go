// Package simhost is a machine in memory that runs the real agent, for tests, the
// demo and benchmarks. Wrap an enrolled brokertest.Host with [New], and [Host.Run] it.
//
// It boots what the manager's nginx map names. An image whose version holds
// "broken" has a failed unit, and one that holds "dead" never comes up.
package simhost

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"log/slog"
	"math"
	random "math/rand/v2"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/internal/agent"
	"fleetidentity/internal/agentpb"
	"fleetidentity/internal/protocol"
)

// DefaultImage is what a host boots if the map does not name it.
const DefaultImage = "1.0"

// Host is one machine. Set its fields before Run.
type Host struct {
	Manager  string
	MapFile  string
	Poll     time.Duration // the agent's
	BootTime time.Duration

	Inhibited, Connected atomic.Bool
	Boots, Sessions      atomic.Int64
	Refusal              atomic.Value // a string: why the last session ended
	Identity             atomic.Pointer[brokertest.Host]

	broker        *brokertest.Client
	bootID, image string
	bootedAt      time.Time
	shutDown      func()
	load          float64
}

// New returns a machine that is off.
func New(broker *brokertest.Client, identity *brokertest.Host, manager string) *Host {
	h := &Host{Manager: manager, broker: broker, load: random.Float64()}
	h.Identity.Store(identity)
	h.Refusal.Store("")
	return h
}

// Run keeps the machine on until ctx ends.
func (h *Host) Run(ctx context.Context) {
	for ctx.Err() == nil {
		h.bootID, h.image, h.bootedAt = rand.Text(), DefaultImage, time.Now()
		text, _ := os.ReadFile(h.MapFile)
		if _, rest, named := strings.Cut(string(text), `"`+h.Identity.Load().Context.MAC+`" "`); named {
			h.image, _, _ = strings.Cut(rest, `"`)
		}
		h.Boots.Add(1)
		if strings.Contains(h.image, "dead") {
			return
		}
		var up context.Context
		up, h.shutDown = context.WithCancel(ctx)
		(&agent.Agent{
			Manager: h.Manager, Roots: h.broker.Bundle.Roots, Machine: h, Poll: h.Poll, Log: slog.New(slog.DiscardHandler), OnConnection: h.connection,
		}).Run(up)
		h.shutDown()
		if h.Connected.Store(false); ctx.Err() == nil {
			time.Sleep(h.BootTime)
		}
	}
}

func (h *Host) connection(err error) {
	if h.Connected.Store(err == nil); err == nil {
		h.Sessions.Add(1)
	} else {
		h.Refusal.Store(err.Error())
	}
}

// Certificate implements agent.Machine, as do the methods below.
func (h *Host) Certificate() (tls.Certificate, error) {
	id := h.Identity.Load()
	return tls.Certificate{Certificate: [][]byte{id.Cert}, PrivateKey: id.Key, Leaf: id.Leaf()}, nil
}

// Status is that of a healthy machine, unless the image is broken.
func (h *Host) Status(context.Context) (*agentpb.Status, time.Duration) {
	s := &agentpb.Status{
		BootId: h.bootID, ImageVersion: h.image, KernelVersion: "6.12.0", SecureBoot: true, SystemState: "running",
		LinkState: "up", Macsec: true, Capabilities: []string{agentpb.CapReboot, agentpb.CapCheckIn},
	}
	if strings.Contains(h.image, "broken") {
		s.SystemState, s.FailedUnits = "degraded", []string{"kiosk.service"}
	}
	return s, time.Since(h.bootedAt)
}

// Sample is a random walk.
func (h *Host) Sample() *agentpb.Sample {
	h.load = math.Abs(math.Remainder(h.load+random.NormFloat64()/15, 2))
	return &agentpb.Sample{Cpu: h.load, Memory: 0.3 + h.load/4, Rx: 4e6 * h.load * random.Float64(), Tx: 5e5 * h.load * random.Float64()}
}

// Reboot starts the machine again, unless it is inhibited.
func (h *Host) Reboot(context.Context) error {
	if h.Inhibited.Load() {
		return errors.New("render holds an inhibitor")
	}
	h.shutDown()
	return nil
}

// CheckIn does fleet-renew's work: it carries out a rotation, if one is ordered.
func (h *Host) CheckIn(context.Context) error {
	old := *h.Identity.Load()
	answer, err := old.CheckIn(protocol.CheckIn{})
	if err != nil || answer.Rotate == nil {
		return err
	}
	next := h.broker.NewHost()
	next.Context = old.Context
	if _, err := old.Offer(answer.Rotate.ID, next); err != nil {
		return err
	}
	if _, err := next.CheckIn(protocol.CheckIn{}); err != nil {
		return err
	}
	h.Identity.Store(next)
	return nil
}
