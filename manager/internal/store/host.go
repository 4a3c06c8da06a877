package store

import (
	"context"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"fleetidentity/internal/protocol"
)

// Host is the broker's record of a machine and all that the manager adds. Labels
// are the manager's own, seeded by the broker's, and LastSeen is the agent's.
type Host struct {
	protocol.Host
	Online bool    `json:"online"`
	Status Status  `json:"status,omitzero"`
	Want   Want    `json:"want,omitzero"`
	Alerts []Alert `json:"alerts,omitempty"`

	// Barred is set by a revocation, and stays even if a restored broker forgets it.
	Barred       bool              `json:"barred,omitempty"`
	BrokerLabels map[string]string `json:"broker_labels,omitempty"`
	Replica      string            `json:"replica,omitempty"`
	ConnectedAt  time.Time         `json:"connected_at,omitzero"`
	Silent       bool              `json:"silent,omitempty"`
	Expiring     string            `json:"expiring,omitempty"` // the serial that was found near its end
	SampleCount  int64             `json:"sample_count,omitempty"`
	BootDay      string            `json:"boot_day,omitempty"` // the date on which BootsThatDay were reported
	BootsThatDay int               `json:"boots_that_day,omitempty"`
	Revision     int64             `json:"revision"`
}

// Status is what the agent last reported. It is untrusted text.
type Status struct {
	AgentVersion string    `json:"agent_version"`
	Capabilities []string  `json:"capabilities"`
	BootID       string    `json:"boot_id"`
	BootedAt     time.Time `json:"booted_at"`
	Image        string    `json:"image"`
	Kernel       string    `json:"kernel"`
	SecureBoot   bool      `json:"secure_boot"`
	SystemState  string    `json:"system_state"` // systemd's: starting, running, degraded, ...
	FailedUnits  []string  `json:"failed_units"`
	Link         string    `json:"link"`
	MACsec       bool      `json:"macsec"`
	Address      string    `json:"address"` // where the stream came from
	CertSerial   string    `json:"cert_serial"`
	CertNotAfter time.Time `json:"cert_not_after"`
	Applied      int64     `json:"applied_generation"`
	Note         string    `json:"note,omitempty"` // why the desired state is not reached
}

// Want is a host's desired state.
type Want struct {
	Generation int64  `json:"generation"`
	Image      string `json:"image,omitempty"` // in the boot server's map; empty for its default
	// RebootFrom is the ID of the one boot that is asked to end, before RebootBy.
	RebootFrom string    `json:"reboot_from,omitempty"`
	RebootBy   time.Time `json:"reboot_by,omitzero"`
	CheckIn    string    `json:"check_in,omitempty"` // the broker's order that waits for a check-in
}

// Keys returns the keys that may speak for h: none unless it is active.
func (h *Host) Keys() []string {
	switch {
	case h.State != protocol.StateActive || h.Barred:
		return nil
	case h.NextKey() != "":
		return []string{h.Key, h.NextKey()}
	}
	return []string{h.Key}
}

// MAC returns the address that the host gave at its approval, in canonical form,
// or "" if that is no unicast Ethernet address or the host is not active.
func (h *Host) MAC() string {
	mac, err := net.ParseMAC(h.Context.MAC)
	if err != nil || len(mac) != 6 || mac[0]&1 != 0 || h.Keys() == nil {
		return ""
	}
	return mac.String()
}

// sharesMAC reports whether another active host has h's address. Nothing shows which
// of them owns it, so neither may change its place in the image map.
func (t *txn) sharesMAC(h *Host) bool {
	return h.MAC() != "" && len(t.column[int](`SELECT 1 FROM hosts WHERE mac = $1 AND id <> $2 LIMIT 1`, h.MAC(), h.ID)) > 0
}

// Host returns the host with this ID or name. Of several with one name, the
// active one wins.
func (s *Store) Host(ctx context.Context, idOrName string) (*Host, error) {
	t := s.read(ctx)
	h := t.find(idOrName)
	return h, t.err
}

func (t *txn) find(idOrName string) *Host {
	idOrName = strings.ToLower(protocol.Clean(idOrName))
	h := t.host(idOrName)
	if h == nil {
		from, to := span(termAll + "\x00" + idOrName + "\x00")
		for _, named := range t.docs[Host](`SELECT doc FROM entries JOIN hosts ON id = owner WHERE entry >= $1 AND entry < $2`, from, to) {
			if h == nil || named.State == protocol.StateActive {
				h = named
			}
		}
	}
	t.need(h != nil, "host", idOrName)
	return h
}

func (t *txn) host(id string) *Host {
	return first(t.docs[Host](`SELECT doc FROM hosts WHERE id = $1`, id))
}

// change is the only way in which a host is written. It lets edit alter h, which
// is empty for a new host, then brings all that derives from it into line.
func (t *txn) change(h *Host, edit func()) {
	old, oldIndex := *h, h.entries()
	oldKeys, oldMAC := h.Keys(), h.MAC()
	old.Labels = maps.Clone(h.Labels)
	edit()

	// A host that comes to claim another's address must not bring its image along.
	if h.Want.Image != "" && h.MAC() != oldMAC && t.sharesMAC(h) {
		h.Want.Image, h.Want.RebootFrom, h.Want.RebootBy = "", "", time.Time{}
	}
	if h.Want != old.Want {
		h.Want.Generation = old.Want.Generation + 1
	}
	if h.Want != old.Want || !slices.Equal(h.Keys(), oldKeys) {
		h.Revision = t.next(revisionSequence)
	}
	if h.Want.Image != old.Want.Image || h.Want.Image != "" && h.MAC() != oldMAC {
		t.next(mapSequence)
	}
	if h.Keys() == nil {
		h.Replica = ""
	}
	h.Online = h.Replica != ""
	t.reviewAlerts(h)
	t.reindex(h.ID, oldIndex, h.entries())

	var warnAt, quietSince int64
	if h.Keys() != nil && h.Expiring != h.Serial {
		warnAt = h.warnAt().UnixMilli()
	}
	if h.Keys() != nil && !h.Online && !h.Silent && !h.LastSeen.IsZero() {
		quietSince = h.LastSeen.UnixMilli()
	}
	doc, terms := t.encode(h), joinTerms(h.terms())
	t.exec(`INSERT INTO hosts VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT (id) DO UPDATE SET
		doc = $2, terms = $3, revision = $4, replica = $5, warn_at = $6, quiet_since = $7, mac = $8, want_image = $9`,
		h.ID, doc, terms, h.Revision, h.Replica, warnAt, quietSince, h.MAC(), h.Want.Image)

	if h.Keys() != nil && (oldKeys == nil || !maps.Equal(h.Labels, old.Labels)) {
		t.adopt(h)
	}
}

// Changed returns, in order, some of the hosts whose keys or desired state changed
// after a revision. Ask again from the last one's Revision until none come.
func (s *Store) Changed(ctx context.Context, after int64) ([]*Host, error) {
	t := s.read(ctx)
	hosts := t.docs[Host](`SELECT doc FROM hosts WHERE revision > $1 ORDER BY revision LIMIT 500`, after)
	return hosts, t.err
}

// Revision returns the newest revision of any host.
func (s *Store) Revision(ctx context.Context) (int64, error) {
	t := s.read(ctx)
	n := t.count(revisionSequence)
	return n, t.err
}
