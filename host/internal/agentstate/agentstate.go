// Package agentstate is the file in which fleet-agent tells fleet-hostapi who the
// host is and how its session stands. So the program that browsers talk to needs
// no access to the TPM. The file is gone while the agent does not run.
package agentstate

import (
	"encoding/json"
	"os"
	"time"

	"fleetidentity/internal/atomicfile"
)

// Path is where the agent's unit puts the file.
const Path = "/run/fleet-agent/state.json"

// State is the file's content.
type State struct {
	Version  int       `json:"version"`
	Name     string    `json:"name"`
	HostID   string    `json:"host_id"`
	Serial   string    `json:"serial"`
	NotAfter time.Time `json:"not_after"`
	Manager  Manager   `json:"manager"`
}

// Manager is how the session stands.
type Manager struct {
	Address   string    `json:"address,omitempty"`
	Connected bool      `json:"connected"`
	Since     time.Time `json:"since,omitzero"`
	Detail    string    `json:"detail,omitempty"` // why it is not connected
}

// Write replaces the file.
func Write(path string, s State) error {
	s.Version = 1
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, data, 0o644)
}

// Read loads the file.
func Read(path string) (s State, err error) {
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &s)
	}
	return s, err
}
