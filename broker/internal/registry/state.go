package registry

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
	"unique"

	"fleetidentity/internal/protocol"
)

// state is what the journal adds up to. Its size follows the number of hosts.
type state struct {
	hosts        map[string]*entry
	byKey        map[string]*entry // the current key, and a rotation's next
	byName       map[string]*entry // folded; a retired host gives up its name
	byEK         map[string]*entry // proved EKs only
	deadKeys     map[string]bool
	revoked      map[string]revocation // by serial, until they expire
	revocations  int                   // counts changes to revoked
	denied       map[string]time.Time  // by key, until when
	invitations  map[string]*protocol.Invitation
	invitedNames map[string]string // folded name to EK hash
	admins       map[string]protocol.Admin
	gapAt        time.Time // when an admin last accepted one
	lastEvent    time.Time
	// strays wait to be adopted, by key. No event adds one; any that places its key removes it.
	strays map[string]*protocol.Host
}

// entry is a host, and what is known of it without being journalled.
type entry struct {
	*protocol.Host // replaced, never changed, so it can be read outside the lock
	seen           int64
	challenge      int64 // the latest that it used
	reportDay      int64
	reports        int // in reportDay
}

type revocation struct {
	protocol.Cert
	at time.Time
}

func newState() state {
	return state{
		hosts: map[string]*entry{}, byKey: map[string]*entry{}, byName: map[string]*entry{}, byEK: map[string]*entry{},
		deadKeys: map[string]bool{}, revoked: map[string]revocation{}, denied: map[string]time.Time{},
		invitations: map[string]*protocol.Invitation{}, invitedNames: map[string]string{}, admins: map[string]protocol.Admin{},
		strays: map[string]*protocol.Host{},
	}
}

func fold(name string) string { return strings.ToLower(name) }

func (s *state) decode(data []byte) (*protocol.Event, error) {
	var e protocol.Event
	if err := json.Unmarshal(data, &e); err != nil {
		return nil, err
	}
	if e.Version != protocol.JournalVersion {
		return nil, fmt.Errorf("it has format version %d, and this broker reads version %d", e.Version, protocol.JournalVersion)
	}
	if e.Renewal != nil && s.hosts[e.HostID] == nil {
		return nil, fmt.Errorf("it renews the unknown host %.32q", e.HostID)
	}
	return &e, nil
}

func (s *state) apply(e *protocol.Event) {
	s.lastEvent = e.Time
	if e.Gap {
		s.gapAt = e.Time
	}
	if e.Host != nil {
		s.put(e.Host)
	}
	if e.Renewal != nil {
		host := s.hosts[e.HostID]
		renewed := host.Renewed(*e.Renewal)
		intern(&renewed.CA)
		host.Host = &renewed
	}
	if host := s.hosts[e.HostID]; host != nil && e.Actor == "" {
		host.seen = max(host.seen, e.Time.Unix())
	}
	for _, cert := range e.Revoked {
		if _, known := s.revoked[cert.Serial]; !known {
			s.revoked[cert.Serial] = revocation{cert, e.Time}
			s.revocations++
		}
	}
	for _, key := range e.DeadKeys {
		s.deadKeys[key] = true
		delete(s.strays, key)
	}
	for _, p := range e.Denied {
		s.denied[p.ID] = p.ExpiresAt
	}
	for _, inv := range e.Invitations {
		s.invitations[inv.EKHash] = &inv
		if inv.State == protocol.InvitationOpen && inv.Name != "" {
			s.invitedNames[fold(inv.Name)] = inv.EKHash
		}
	}
	for _, admin := range e.Admins {
		s.admins[admin.Key] = admin
	}
}

func (s *state) put(h *protocol.Host) {
	intern(&h.State, &h.CA, &h.Approver, &h.Location, &h.Context.Vendor, &h.Context.Model, &h.Context.Switch,
		&h.Context.Port, &h.Attestation.Note, (*string)(&h.Attestation.Proof))
	for i := range h.Earlier {
		intern(&h.Earlier[i].CA)
	}
	if slices.Equal(h.Capabilities, capabilities) {
		h.Capabilities = capabilities
	}
	if h.Context.EKHash == h.Attestation.EKHash {
		h.Context.EKHash = h.Attestation.EKHash // one copy
	}
	e := s.hosts[h.ID]
	if e == nil {
		e = &entry{seen: h.ApprovedAt.Unix()}
		s.hosts[h.ID] = e
	} else {
		delete(s.byKey, e.Key)
		delete(s.byKey, e.NextKey())
		if s.byName[fold(e.Name)] == e {
			delete(s.byName, fold(e.Name))
		}
	}
	e.Host, s.byKey[h.Key] = h, e
	delete(s.strays, h.Key)
	if next := h.NextKey(); next != "" {
		s.byKey[next] = e
		delete(s.strays, next)
	}
	if h.State != protocol.StateRetired {
		s.byName[fold(h.Name)] = e
	}
	// An EK points at the host that has it now, or else at the latest that had it.
	for _, ek := range eks(h) {
		other := s.byEK[ek]
		if mine, theirs := ek == h.Attestation.EKHash, other != nil && ek == other.Attestation.EKHash; other == nil ||
			(mine && !theirs) || (mine == theirs && !other.ApprovedAt.After(h.ApprovedAt)) {
			s.byEK[ek] = e
		}
	}
}

// eks lists every EK that a host has proved.
func eks(h *protocol.Host) []string {
	if h.Attestation.EKHash == "" {
		return h.FormerEKs
	}
	return append(slices.Clone(h.FormerEKs), h.Attestation.EKHash)
}

// intern lets hosts share the text that most of them repeat.
func intern(fields ...*string) {
	for _, field := range fields {
		*field = unique.Make(*field).Value()
	}
}
