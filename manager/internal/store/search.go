package store

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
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
	termWord  = "w:"
)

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
	Labels Labels
	After  string // HostPage.Next of the page before
	Limit  int    // 50 if 0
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

// words splits text for searching. A MAC is one word, however it is punctuated.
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
	terms := []string{termAll, termState + h.State}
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

func (h *Host) entries() []string {
	entries, suffix := h.terms(), "\x00"+strings.ToLower(h.Name)+"\x00"+h.ID
	for i := range entries {
		entries[i] += suffix
	}
	return entries
}

func (t *txn) reindex(id string, before, after []string) {
	apply := func(entries, except []string, delta int64, query string) {
		for _, entry := range entries {
			if slices.Contains(except, entry) {
				continue
			}
			t.exec(query, []byte(entry), id)
			if term, _, _ := strings.Cut(entry, "\x00"); term[:2] != termWord {
				t.added[counter{term[:2], term[2:]}] += delta
			}
		}
	}
	apply(before, after, -1, `DELETE FROM host_index WHERE entry = $1 AND host_id = $2`)
	apply(after, before, +1, `INSERT INTO host_index VALUES ($1, $2)`)
}

// span returns the bounds of the entries that begin with prefix. UTF-8 has no 0xff.
func span(prefix string) (from, to []byte) { return []byte(prefix), []byte(prefix + "\xff") }

// prefixes returns how an entry begins for each condition, in a fixed order.
func (q HostQuery) prefixes() []string {
	var all []string
	for _, word := range words(protocol.Clean(q.Search)) {
		all = append(all, termWord+word)
	}
	exact := []string{termState + q.State, termFlag + q.Flag, termImage + q.Image}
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

// hosts walks the entries of the rarest condition, and tests the others on each row.
func (t *txn) hosts(q HostQuery) HostPage {
	page, limit, prefixes := HostPage{Hosts: []*Host{}}, pageSize(q.Limit), q.prefixes()
	var walk int
	var after []byte
	if q.After == "" {
		walk = t.rarest(prefixes)
	} else if cursor, err := base64.RawURLEncoding.DecodeString(q.After); err == nil && len(cursor) > 1 &&
		int(cursor[0]) < len(prefixes) && bytes.HasPrefix(cursor[1:], []byte(prefixes[cursor[0]])) {
		walk, after = int(cursor[0]), cursor[1:]
	} else {
		t.ok(refuse("this page does not belong to this search: start from the first page"))
		return page
	}
	from, to := span(prefixes[walk])
	if after != nil {
		from = after
	}
	query := `SELECT entry, doc FROM host_index CROSS JOIN hosts WHERE id = host_id AND entry > $1 AND entry < $2`
	args := []any{from, to}
	for _, prefix := range slices.Delete(slices.Clone(prefixes), walk, walk+1) {
		args = append(args, "\x01"+strings.ReplaceAll(prefix, "\x00", "\x01"))
		query += fmt.Sprintf(` AND replace(terms, $%d, '') <> terms`, len(args)) // "contains", in both databases
	}
	query += fmt.Sprintf(` ORDER BY entry LIMIT %d`, limit+1)

	var entry, doc, last []byte
	for rows := limit + 1; rows > limit && page.Next == ""; args[0] = entry {
		rows = 0
		t.each(query, args, []any{&entry, &doc}, func() {
			rows++
			h := decode[Host](t, doc)
			switch {
			case !firstMatch(h, prefixes[walk], entry):
			case len(page.Hosts) < limit:
				page.Hosts, last = append(page.Hosts, h), entry
			default:
				page.Next = base64.RawURLEncoding.EncodeToString(append([]byte{byte(walk)}, last...))
			}
		})
	}
	return page
}

// firstMatch keeps a host from being listed for each of its words that match.
func firstMatch(h *Host, prefix string, entry []byte) bool {
	if !strings.HasPrefix(prefix, termWord) {
		return true
	}
	terms := h.terms()
	i, _ := slices.BinarySearch(terms, prefix)
	return i < len(terms) && bytes.HasPrefix(entry, []byte(terms[i]+"\x00"))
}

func (t *txn) rarest(prefixes []string) int {
	if len(prefixes) == 1 {
		return 0
	}
	sizes := make([]int64, len(prefixes))
	for i, prefix := range prefixes {
		if term, exact := strings.CutSuffix(prefix, "\x00"); exact {
			sizes[i] = t.count(counter{term[:2], term[2:]})
			continue
		}
		from, to := span(prefix)
		sizes[i] = first(column[int64](t, `SELECT count(*) FROM (SELECT 1 FROM host_index WHERE entry > $1 AND entry < $2 LIMIT 1000) AS probe`, from, to))
	}
	return slices.Index(sizes, slices.Min(sizes))
}
