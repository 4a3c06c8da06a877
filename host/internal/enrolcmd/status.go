package enrolcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"fleetidentity/host/internal/identity"
	"fleetidentity/host/internal/nqn"
	"fleetidentity/host/internal/tpm"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

// report is the JSON of fleet-enrol status.
type report struct {
	State    string `json:"state"`
	Detail   string `json:"detail,omitempty"` // why there is no identity
	HostID   string `json:"host_id"`
	Name     string `json:"name"`
	HostNQN  string `json:"hostnqn"`
	HostUUID string `json:"hostid"`
	Serial   string `json:"serial"`
	NotAfter string `json:"not_after"`
	Key      string `json:"key"`
	Copies   int    `json:"copies"`
	NextKey  bool   `json:"next_key"`
	Layout   int    `json:"layout"`
}

func (c *command) status(context.Context) error {
	bundle, err := c.BundleIfAny()
	if err != nil {
		return err
	}
	id, err := identity.Read(&c.TPM, bundle)
	if err != nil {
		return err
	}
	r, err := describe(id, cmp.Or(c.Kernel.NQNPrefix, nqn.DefaultPrefix), time.Now())
	if err != nil {
		return err
	}
	if c.json {
		return c.printJSON(r)
	}
	fields := [][2]string{
		{"state", r.State}, {"detail", r.Detail}, {"name", r.Name}, {"host ID", r.HostID}, {"hostnqn", r.HostNQN},
		{"hostid", r.HostUUID}, {"serial", r.Serial}, {"not after", r.NotAfter}, {"key", r.Key},
	}
	if r.HostID != "" {
		fields = append(fields, [2]string{"copies", fmt.Sprintf("%d of 2", r.Copies)})
	}
	if r.NextKey {
		fields = append(fields, [2]string{"next key", "a rotation or re-enrolment is under way"})
	}
	c.printFields(fields)
	return nil
}

func describe(id identity.Identity, prefix string, now time.Time) (report, error) {
	r := report{Layout: tpm.LayoutVersion, NextKey: id.Changing()}
	pair, err := id.Pair()
	switch {
	case errors.Is(err, identity.ErrNotEnrolled):
		r.State = "empty"
	case errors.Is(err, identity.ErrNoCertificate):
		r.State = "no-certificate"
	case errors.Is(err, identity.ErrKeyLost):
		r.State = "no-key"
	case err != nil:
		return r, err
	case pair.ValidAt(now):
		r.State = "enrolled"
	case now.After(pair.NotAfter):
		r.State = "expired"
	default:
		r.State = "not-yet-valid"
	}
	if pair == nil {
		r.Detail = err.Error()
		return r, nil
	}
	r.HostID, r.HostNQN, r.HostUUID = pair.HostID, nqn.Host(prefix, pair.HostID), nqn.HostID(pair.HostID)
	r.Name, r.Serial = protocol.Clean(pair.Certificate.Subject.CommonName), trust.Serial(pair.Certificate)
	r.NotAfter, r.Key, r.Copies = pair.NotAfter.UTC().Format(time.RFC3339), pair.Key.ID(), id.Copies(pair)
	return r, nil
}
