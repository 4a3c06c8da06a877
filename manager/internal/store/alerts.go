package store

import (
	"context"
	"slices"
	"strconv"
	"time"

	"fleetidentity/internal/protocol"
)

// The kinds of alert: first a host's, then the fleet's.
const (
	AlertCannotAuthenticate = "cannot-authenticate"
	AlertNearExpiry         = "near-expiry"
	AlertSilent             = "silent"
	AlertRevocationLost     = "revocation-lost"

	AlertCA            = "ca-expiring"
	AlertCRL           = "crl-expiring"
	AlertBroker        = "broker"
	AlertCertificate   = "manager-certificate"
	AlertInflux        = "influxdb"
	AlertAuditLog      = "audit-log"
	AlertWebhook       = "webhook"
	AlertFeed          = "feed"
	AlertImageMap      = "image-map"
	AlertRolloutHalted = "rollout-halted"
)

// Alert is a fault that lasts. It goes when its cause does; the events remain.
type Alert struct {
	ID       int64     `json:"id"` // of the event that raised it
	Kind     string    `json:"kind"`
	HostID   string    `json:"host_id,omitempty"`
	HostName string    `json:"host_name,omitempty"`
	Message  string    `json:"message"`
	Since    time.Time `json:"since"`
	Replica  string    `json:"replica,omitempty"` // the one that has the fault, if it is not the fleet's
}

// Alerts returns a page of open alerts, newest first, and the start of the next or 0.
func (s *Store) Alerts(ctx context.Context, beforeID int64, limit int) (alerts []*Alert, next int64, err error) {
	t := s.read(ctx)
	alerts, next = t.newestFirst(limit, func(a *Alert) int64 { return a.ID }, `SELECT doc FROM alerts WHERE id < $1`, before(beforeID))
	return alerts, next, t.err
}

// SetAlert raises an alert about the whole fleet, or resolves it if message is empty.
func (s *Store) SetAlert(ctx context.Context, kind, message string) error {
	return s.SetReplicaAlert(ctx, "", kind, message)
}

// SetReplicaAlert is SetAlert for a part that each replica has. While the replica
// that raised the alert lives, no other can change or resolve it.
func (s *Store) SetReplicaAlert(ctx context.Context, replica, kind, message string) error {
	return s.write(ctx, func(t *txn) { t.fleetAlert(Alert{Kind: kind, Message: message, Replica: replica}) })
}

func (t *txn) fleetAlert(a Alert) {
	open := first(t.docs[Alert](`SELECT doc FROM alerts WHERE host_id = '' AND kind = $1`, a.Kind))
	if open == nil || open.Replica == a.Replica || !t.lives(open.Replica) {
		t.setAlert(open, a)
	}
}

// setAlert moves from the open alert, if any, to a, and returns the one then open.
// New words for a standing fault are stored, but are no new event.
func (t *txn) setAlert(open *Alert, a Alert) *Alert {
	a.Message = protocol.Clean(a.Message)
	event := Event{Type: EventAlertRaised, Alert: a.Kind, HostID: a.HostID, HostName: a.HostName, Detail: a.Message}
	switch {
	case open == nil && a.Message == "":
		return nil
	case open == nil:
		a.ID, a.Since = t.audit(event), t.now
		t.exec(`INSERT INTO alerts VALUES ($1, $2, $3, $4)`, a.ID, a.Kind, a.HostID, t.encode(a))
		t.added[openAlerts]++
	case a.Message == "":
		event.Type, event.Detail = EventAlertResolved, open.Message
		t.audit(event)
		t.exec(`DELETE FROM alerts WHERE id = $1`, open.ID)
		t.added[openAlerts]--
		return nil
	default:
		if a.ID, a.Since = open.ID, open.Since; a != *open {
			t.exec(`UPDATE alerts SET doc = $2 WHERE id = $1`, a.ID, t.encode(a))
		}
	}
	return &a
}

// warnAt leaves a quarter of the certificate's life: renewal starts at a half.
func (h *Host) warnAt() time.Time { return h.NotAfter.Add(-h.NotAfter.Sub(h.IssuedAt) / 4) }

func (t *txn) reviewAlerts(h *Host) {
	const minute = "2006-01-02 15:04 MST"
	faults := map[string]string{}
	if h.State == protocol.StateActive {
		if h.Alert != nil {
			faults[AlertCannotAuthenticate] = h.Alert.Code + ": " + h.Alert.Message
		}
		if h.Silent {
			faults[AlertSilent] = "no word from its agent since " + h.LastSeen.UTC().Format(minute)
		}
		if h.Barred {
			faults[AlertRevocationLost] = "the restored broker has forgotten that this host was revoked or retired: do that again"
		}
		if h.Expiring != "" && h.Expiring == h.Serial {
			faults[AlertNearExpiry] = "its certificate has not been renewed, and ends on " + h.NotAfter.UTC().Format(minute)
		}
	}
	var alerts []Alert
	for _, kind := range []string{AlertRevocationLost, AlertCannotAuthenticate, AlertNearExpiry, AlertSilent} {
		var open *Alert
		if i := slices.IndexFunc(h.Alerts, func(a Alert) bool { return a.Kind == kind }); i >= 0 {
			open = &h.Alerts[i]
		}
		if a := t.setAlert(open, Alert{Kind: kind, HostID: h.ID, HostName: h.Name, Message: faults[kind]}); a != nil {
			alerts = append(alerts, *a)
		}
	}
	h.Alerts = alerts
}

// SweepExpiring raises the alerts of certificates that are near their end. Call it
// only when the feed has been read to its end, or renewals are yet to be seen.
func (s *Store) SweepExpiring(ctx context.Context) error {
	return s.sweep(ctx, func(h *Host) { h.Expiring = h.Serial }, `warn_at > 0 AND warn_at <= $1`, s.Now().UnixMilli())
}

// SweepSilent raises the alerts of hosts that have been offline for longer than after.
func (s *Store) SweepSilent(ctx context.Context, after time.Duration) error {
	return s.sweep(ctx, func(h *Host) { h.Silent = true }, `quiet_since > 0 AND quiet_since <= $1`, s.Now().Add(-after).UnixMilli())
}

// sweep edits the hosts that meet a condition, in short turns. edit must end it.
func (s *Store) sweep(ctx context.Context, edit func(*Host), where string, args ...any) (err error) {
	const batch = 200
	for n := batch; n == batch && err == nil; {
		err = s.write(ctx, func(t *txn) {
			hosts := t.docs[Host](`SELECT doc FROM hosts WHERE `+where+` LIMIT `+strconv.Itoa(batch), args...)
			for _, h := range hosts {
				t.change(h, func() { edit(h) })
			}
			n = len(hosts)
		})
	}
	return err
}
