package store

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
)

// entries returns the index entries of a record with these terms.
func entries(terms []string, name, id string) []string {
	all := make([]string, len(terms))
	for i, term := range terms {
		all[i] = term + "\x00" + strings.ToLower(name) + "\x00" + id
	}
	return all
}

// joinTerms returns the terms column of a record.
func joinTerms(terms []string) string { return "\x01" + strings.Join(terms, "\x01") + "\x01" }

func (t *txn) reindex(id string, before, after []string) {
	apply := func(entries, except []string, delta int64, query string) {
		for _, entry := range entries {
			if slices.Contains(except, entry) {
				continue
			}
			t.exec(query, []byte(entry), id)
			if term, _, _ := strings.Cut(entry, "\x00"); !isWord(term) {
				t.added[counter{term[:2], term[2:]}] += delta
			}
		}
	}
	apply(before, after, -1, `DELETE FROM entries WHERE entry = $1 AND owner = $2`)
	apply(after, before, +1, `INSERT INTO entries VALUES ($1, $2)`)
}

// span returns the bounds of the entries that begin with prefix. UTF-8 has no 0xff.
func span(prefix string) (from, to []byte) { return []byte(prefix), []byte(prefix + "\xff") }

// inTerms returns what the terms column holds if the record has an entry with prefix.
func inTerms(prefix string) string { return "\x01" + strings.ReplaceAll(prefix, "\x00", "\x01") }

// matching returns a query that walks the entries of one prefix, from $1, and tests
// the other prefixes on each row.
func matching(table string, prefixes []string, walk int) (string, []any) {
	from, to := span(prefixes[walk])
	query := `SELECT entry, terms, doc FROM entries CROSS JOIN ` + table + ` WHERE id = owner AND entry > $1 AND entry < $2`
	args := []any{from, to}
	for _, prefix := range slices.Delete(slices.Clone(prefixes), walk, walk+1) {
		args = append(args, inTerms(prefix))
		query += fmt.Sprintf(` AND replace(terms, $%d, '') <> terms`, len(args)) // "contains", in both databases
	}
	return query, args
}

// maxMisses bounds the entries that a glance examines beyond its own length.
const maxMisses = 600

// search returns a page of the records that have an entry with each prefix. It
// walks the rarest prefix, which the cursor then names. With several prefixes a
// glance gives up after maxMisses.
func (t *txn) search[T any](table string, prefixes []string, after string, limit int, glance bool) (page []*T, next string) {
	page, limit = []*T{}, pageSize(limit)
	cursor, err := base64.RawURLEncoding.DecodeString(after)
	if after == "" {
		walk := t.rarest(table, prefixes)
		cursor = append([]byte{byte(walk)}, prefixes[walk]...)
	}
	if err != nil || len(cursor) == 0 || int(cursor[0]) >= len(prefixes) || !bytes.HasPrefix(cursor[1:], []byte(prefixes[cursor[0]])) {
		t.ok(refuse("this page does not belong to this search: start from the first page"))
		return page, ""
	}
	walked := prefixes[cursor[0]]
	cursorAt := func(entry []byte) string {
		return base64.RawURLEncoding.EncodeToString(slices.Concat(cursor[:1], entry))
	}
	query, args := matching(table, prefixes, int(cursor[0]))
	query += fmt.Sprintf(` ORDER BY entry LIMIT %d`, limit+1)

	var further string // where the next page starts if this one does not fill
	if glance && len(prefixes) > 1 {
		edge := t.column[[]byte](`SELECT entry FROM entries WHERE entry > $1 AND entry < $2 ORDER BY entry LIMIT 2 OFFSET $3`, cursor[1:], args[1], limit+maxMisses-1)
		if len(edge) == 2 {
			further, args[1] = cursorAt(edge[0]), edge[1]
		}
	}

	var last, doc []byte
	var terms string
	for entry, rows := cursor[1:], limit+1; rows > limit && next == ""; {
		args[0], rows = entry, 0
		t.each(query, args, []any{&entry, &terms, &doc}, func() {
			switch rows++; {
			case isWord(walked) && !firstMatch(terms, walked, entry):
			case len(page) < limit:
				page, last = append(page, t.decode[T](doc)), entry
			default:
				next = cursorAt(last)
			}
		})
	}
	return page, cmp.Or(next, further)
}

// firstMatch keeps a record from being listed for each of its words that match.
func firstMatch(terms, prefix string, entry []byte) bool {
	_, rest, _ := strings.Cut(terms, "\x01"+prefix)
	rest, _, _ = strings.Cut(rest, "\x01")
	return bytes.HasPrefix(entry, []byte(prefix+rest+"\x00"))
}

// rarest guesses which prefix has the fewest entries, at a cost that does not grow
// with the table. IDs are random, so the first records are a fair sample; prefixes
// too rare to show in it are counted.
func (t *txn) rarest(table string, prefixes []string) int {
	if len(prefixes) == 1 {
		return 0
	}
	sample := strings.Join(t.column[string](`SELECT terms FROM `+table+` ORDER BY id LIMIT 64`), "")
	sizes := make([]int, len(prefixes))
	var unseen []int
	for i, prefix := range prefixes {
		if sizes[i] = probeLimit * strings.Count(sample, inTerms(prefix)); sizes[i] == 0 {
			unseen = append(unseen, i)
		}
	}
	if len(unseen) > 1 {
		for _, i := range unseen {
			from, to := span(prefixes[i])
			sizes[i] = first(t.column[int](`SELECT count(*) FROM (SELECT 1 FROM entries WHERE entry > $1 AND entry < $2 LIMIT $3) AS probe`, from, to, probeLimit-1))
		}
	}
	return slices.Index(sizes, slices.Min(sizes))
}

const probeLimit = 500
