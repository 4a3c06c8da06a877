// Package agentpb is the gRPC protocol between fleet-agent and fleet-manager.
// Edit agent.proto, then run `make proto`.
package agentpb

import "time"

// Limits that both ends keep to.
const (
	MaxMessage = 64 << 10
	MaxSamples = 120
	MaxUnits   = 20
	// PingInterval is how long an agent lets a connection be quiet before it probes it.
	PingInterval = 75 * time.Second
)

// Capabilities that an agent can declare.
const (
	CapReboot  = "reboot"
	CapCheckIn = "check-in"
)
