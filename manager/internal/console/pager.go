package console

import "strconv"

// searchRows is the length of a full page of search results.
const searchRows = 50

// pager holds the links under a list that is paged by a cursor.
type pager struct {
	First, Next string
	Whole       string // the same page, if a glance did not fill it
}

// pager keeps the query's filters. next is the cursor of the next page, or "".
func (v *visit) pager(next string) (p pager) {
	query := v.r.URL.Query()
	query.Del("whole")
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

// glances reports whether a search should answer at once with what it has. The
// script then asks for the whole page, which can take a walk through the fleet.
func (v *visit) glances() bool { return v.field("whole") == "" }

// searchPager is pager for a search that found so many rows.
func (v *visit) searchPager(found int, next string) pager {
	if next == "" || found == searchRows {
		return v.pager(next)
	}
	query := v.r.URL.Query()
	query.Set("whole", "1")
	return pager{Whole: v.r.URL.Path + "?" + query.Encode()}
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
