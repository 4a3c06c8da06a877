package store

import (
	"context"
	"encoding/hex"
	"net"
	"slices"
	"strings"
	"unicode"

	"fleetidentity/internal/protocol"
)

// A term is a kind and a value. The index holds one entry for each term of each
// host, in the order of the hosts' names, and all kinds but words are counted.
const (
	termAll   = "a:"
	termState = "s:"
	termFlag  = "f:"
	termImage = "i:"
	termLabel = "l:"
	termProof = "p:"
	termWord  = "w:"

	termInvitation      = "A:"
	termInvitationState = "S:"
	termInvitationWord  = "W:"
)

func isWord(term string) bool { return strings.EqualFold(term[:2], termWord) }

// The values of [HostQuery.Flag]. Only active hosts have them.
const (
	FlagOnline   = "online"
	FlagOffline  = "offline"
	FlagAlerting = "alerting"
)

// HostQuery selects hosts that meet all of its conditions.
type HostQuery struct {
	// Search holds words. Each must begin a word of the host's name, ID, asset tag,
	// location, MAC, serial number, model, switch or port.
	Search string
	State  string // protocol.StateActive, ...
	Flag   string
	Image  string // the one it runs
	Proof  protocol.Proof
	Labels Labels
	After  string // HostPage.Next of the page before
	Limit  int    // 50 if 0
	// Glance bounds the cost when many hosts meet each condition and few meet all:
	// the page may then be short, or empty, and still have a next.
	Glance bool
}

// HostPage is one page of hosts, by name; with a search, by matching word first.
type HostPage struct {
	Hosts []*Host
	Next  string // empty on the last page
}

// Counts are the fleet's totals. All but Hosts and ByState count active hosts.
type Counts struct {
	Hosts, Online, Offline, Alerting int
	Alerts                           int // open alerts
	ByState, ByImage                 map[string]int
}

// Counts returns the fleet's totals.
func (s *Store) Counts(ctx context.Context) (Counts, error) {
	t := s.read(ctx)
	flags := t.tally(termFlag)
	c := Counts{
		Hosts: t.tally(termAll)[""], Online: flags[FlagOnline], Offline: flags[FlagOffline], Alerting: flags[FlagAlerting],
		Alerts: int(t.count(openAlerts)), ByState: t.tally(termState), ByImage: t.tally(termImage),
	}
	return c, t.err
}

// LabelCounts returns how many hosts carry each "key=value".
func (s *Store) LabelCounts(ctx context.Context) (map[string]int, error) {
	t := s.read(ctx)
	counts := t.tally(termLabel)
	return counts, t.err
}

// words splits text for searching. A MAC in pairs of digits is one word. The stored
// index holds these words, so a change here needs a migration that rebuilds it.
func words(text string) []string {
	var all []string
	for field := range strings.FieldsSeq(strings.ToLower(text)) {
		parts := strings.FieldsFunc(field, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsNumber(r) })
		notHex := func(part string) bool { return len(part) > 2 || strings.Trim(part, "0123456789abcdef") != "" }
		if len(parts) > 1 && len(parts[0]) == 2 && !slices.ContainsFunc(parts, notHex) {
			parts = []string{strings.Join(parts, "")}
		}
		all = append(all, parts...)
	}
	return all
}

func (h *Host) terms() []string {
	if h.ID == "" {
		return nil
	}
	terms := []string{termAll, termState + h.State, termProof + string(h.Attestation.Proof)}
	if h.State == protocol.StateActive {
		terms = append(terms, termFlag+map[bool]string{true: FlagOnline, false: FlagOffline}[h.Online])
		if len(h.Alerts) > 0 {
			terms = append(terms, termFlag+FlagAlerting)
		}
		if h.Status.Image != "" {
			terms = append(terms, termImage+h.Status.Image)
		}
	}
	for key, value := range h.Labels {
		terms = append(terms, termLabel+key+"="+value)
	}
	c := h.Context
	for _, word := range words(strings.Join([]string{h.Name, h.ID, h.AssetTag, h.Location, c.MAC, c.Serial, c.Model, c.Switch, c.Port}, " ")) {
		terms = append(terms, termWord+word)
	}
	slices.Sort(terms)
	return slices.Compact(terms)
}

func (h *Host) entries() []string { return entries(h.terms(), h.Name, h.ID) }

// undotMAC gives colons to a MAC that has dots, as many switches print it. An asset
// tag can look the same, so the text stays as it is unless some host has that MAC.
func (t *txn) undotMAC(text string) string {
	if mac, err := net.ParseMAC(text); err == nil && strings.Contains(text, ".") {
		from, to := span(termWord + hex.EncodeToString(mac))
		if len(t.column[int](`SELECT 1 FROM entries WHERE entry > $1 AND entry < $2 LIMIT 1`, from, to)) > 0 {
			return mac.String()
		}
	}
	return text
}

// prefixes returns how an entry begins for each condition, in a fixed order.
func (t *txn) prefixes(q HostQuery) []string {
	var all []string
	for field := range strings.FieldsSeq(protocol.Clean(q.Search)) {
		for _, word := range words(t.undotMAC(field)) {
			all = append(all, termWord+word)
		}
	}
	exact := []string{termState + q.State, termFlag + q.Flag, termImage + q.Image, termProof + string(q.Proof)}
	for key, value := range q.Labels {
		exact = append(exact, termLabel+key+"="+value)
	}
	slices.Sort(exact)
	for _, term := range exact {
		if len(term) > 2 {
			all = append(all, protocol.Clean(term)+"\x00")
		}
	}
	if all == nil {
		return []string{termAll + "\x00"}
	}
	return all
}

// Hosts returns one page of the hosts that q selects.
func (s *Store) Hosts(ctx context.Context, q HostQuery) (HostPage, error) {
	t := s.read(ctx)
	page := t.hosts(q)
	return page, t.err
}

func (t *txn) hosts(q HostQuery) (page HostPage) {
	page.Hosts, page.Next = t.search[Host]("hosts", t.prefixes(q), q.After, q.Limit, q.Glance)
	return page
}
