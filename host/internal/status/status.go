// Package status is the file in which fleet-link publishes the state of the link.
//
// Anyone may [Read] it at [Path]. It is replaced atomically and holds no secret.
// An error that matches fs.ErrNotExist means that fleet-link does not run here.
package status

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"fleetidentity/internal/atomicfile"
	"fleetidentity/internal/protocol"
)

// Path is the status file of a running host.
const Path = "/run/fleet/status.json"

const version = 1

// State is how far the link has come.
type State string

// The states, in the order of a healthy boot, and then the troubles.
const (
	Starting       State = "starting"
	NoCarrier      State = "no-carrier"
	Authenticating State = "authenticating"
	Securing       State = "securing" // 802.1X accepted; MACsec keys are being agreed
	Addressing     State = "addressing"
	Up             State = "up"
	Refused        State = "refused"
	Recovering     State = "recovering" // checking in over the pre-auth network
	Failed         State = "failed"     // no usable identity or settings
)

// Status describes the link.
type Status struct {
	Version int       `json:"version"`
	State   State     `json:"state"`
	Since   time.Time `json:"since"`            // when State was entered
	Detail  string    `json:"detail,omitempty"` // the sentence on the screen
	// Enrolling is set while the screen shows the words of a re-enrolment.
	Enrolling bool `json:"enrolling,omitempty"`
	// Dot1X and MACsec say what the image demands, and so what State Up means.
	Dot1X  bool `json:"dot1x"`
	MACsec bool `json:"macsec"`

	Port      string `json:"port,omitempty"`      // the physical interface
	Interface string `json:"interface,omitempty"` // the one that holds the address
	MAC       string `json:"mac,omitempty"`
	Address   string `json:"address,omitempty"` // with its prefix length

	DNS    []netip.Addr `json:"dns,omitempty"`
	Domain string       `json:"domain,omitempty"`

	Name    string `json:"name,omitempty"` // the certificate's common name
	HostID  string `json:"host_id,omitempty"`
	HostNQN string `json:"hostnqn,omitempty"`
	// Serial and NotAfter are those of the certificate that 802.1X last accepted.
	Serial   string    `json:"serial,omitempty"`
	NotAfter time.Time `json:"not_after,omitzero"`

	// Alert is a fault that still stands. A check-in repeats it, or would clear it.
	Alert *protocol.Alert `json:"alert,omitempty"`

	Authentications    int `json:"authentications"` // that succeeded
	Refusals           int `json:"refusals"`
	SupplicantRestarts int `json:"supplicant_restarts"`
	Leases             int `json:"leases"` // granted or renewed
}

// Read loads a status file.
func Read(path string) (Status, error) {
	var s Status
	data, err := os.ReadFile(path)
	if err != nil {
		return s, err
	}
	if err := json.Unmarshal(data, &s); err != nil {
		return Status{}, fmt.Errorf("read %s: %w", path, err)
	}
	if s.Version != version {
		return Status{}, fmt.Errorf("read %s: it has version %d, and this program knows version %d", path, s.Version, version)
	}
	return s, nil
}

// Write replaces a status file.
func Write(path string, s Status) error {
	s.Version = version
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, append(data, '\n'), 0o644)
}

// WakeSocket is the datagram socket on which fleet-link waits for [Wake].
const WakeSocket = "/run/fleet/link.sock"

// Wake tells fleet-link that the certificate or the key in the TPM has changed.
// It carries no data: fleet-link reads the TPM for itself.
func Wake() error {
	conn, err := net.Dial("unixgram", WakeSocket)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, err = conn.Write([]byte{1})
	return err
}
