package main

import (
	"context"
	"crypto/tls"
	"log/slog"
	"time"

	"fleetidentity/host/internal/agentstate"
	"fleetidentity/host/internal/identity"
	"fleetidentity/host/internal/status"
	"fleetidentity/host/internal/system"
	"fleetidentity/host/internal/tpm"
	"fleetidentity/internal/agentpb"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

// machine is the real host, as an [agent.Machine].
type machine struct {
	system.Systemd
	kernel system.Kernel
	tpm    tpm.TPM
	bundle *trust.Bundle
	log    *slog.Logger

	image, linkPath, statePath string
	busDown                    bool
	state, published           agentstate.State
}

func (m *machine) Certificate() (tls.Certificate, error) {
	id, err := identity.Read(&m.tpm, m.bundle)
	if err != nil {
		return tls.Certificate{}, err
	}
	pair, err := id.Pair()
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf := pair.Certificate
	m.state.Name, m.state.HostID, m.state.Serial, m.state.NotAfter = leaf.Subject.CommonName, pair.HostID, trust.Serial(leaf), leaf.NotAfter
	m.publish()
	return pair.TLS(), nil
}

func (m *machine) Status(ctx context.Context) (*agentpb.Status, time.Duration) {
	link, _ := status.Read(m.linkPath) // absent where fleet-link does not run
	now := &agentpb.Status{
		BootId: m.kernel.BootID(), ImageVersion: m.image, KernelVersion: m.kernel.Release(), SecureBoot: m.kernel.SecureBoot(),
		LinkState: string(link.State), Macsec: link.MACsec && link.State == status.Up,
		Capabilities: []string{agentpb.CapReboot, agentpb.CapCheckIn},
	}
	state, failed, err := m.Health(ctx)
	if err != nil {
		state = protocol.Clean("unknown: " + err.Error())
		if !m.busDown {
			m.log.Warn("cannot ask systemd, so this host can neither reboot nor count as healthy", "err", err)
		}
	}
	m.busDown = err != nil
	now.SystemState, now.FailedUnits = state, failed[:min(len(failed), agentpb.MaxUnits)]
	return now, m.kernel.Uptime()
}

func (m *machine) Sample() *agentpb.Sample {
	link, _ := status.Read(m.linkPath)
	return m.kernel.Sample(link.Interface)
}

func (m *machine) connection(err error) {
	session := &m.state.Manager
	if session.Connected != (err == nil) || session.Since.IsZero() {
		session.Connected, session.Since = err == nil, time.Now().UTC()
	}
	if session.Detail = ""; err != nil {
		session.Detail = protocol.Clean(err.Error())
	}
	m.publish()
}

func (m *machine) publish() {
	if m.statePath == "" || m.state == m.published {
		return
	}
	if err := agentstate.Write(m.statePath, m.state); err != nil {
		m.log.Warn("cannot write the state file", "err", err)
	}
	m.published = m.state
}
