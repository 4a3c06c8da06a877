package console

import "strconv"

// searchRows is the length of a full page of search results.
const searchRows = 50

// pager holds the links under a list that is paged by a cursor.
type pager struct {
	First, Next string
	Unfinished  bool // the page is short, but the search has not reached its end
}

// pager keeps the query's filters. next is the cursor of the next page, or "".
func (v *visit) pager(next string) (p pager) {
	query := v.r.URL.Query()
	if query.Has("from") {
		query.Del("from")
		p.First = v.r.URL.Path + "?" + query.Encode()
	}
	if next != "" {
		query.Set("from", next)
		p.Next = v.r.URL.Path + "?" + query.Encode()
	}
	return p
}

// searchPager is pager for a search that found so many rows. The store examines
// a bounded number for a page, so a short or empty one may not be the last.
func (v *visit) searchPager(found int, next string) pager {
	p := v.pager(next)
	p.Unfinished = next != "" && found < searchRows
	return p
}

// idPager is pager for a list whose cursor is a number, 0 at the end.
func (v *visit) idPager(next int64) pager {
	if next == 0 {
		return v.pager("")
	}
	return v.pager(strconv.FormatInt(next, 10))
}

// fromID returns the cursor of such a list: 0, the first page, unless the query has one.
func (v *visit) fromID() int64 {
	id, _ := strconv.ParseInt(v.field("from"), 10, 64)
	return id
}
