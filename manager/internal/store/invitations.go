package store

import (
	"cmp"
	"context"
	"slices"

	"fleetidentity/internal/protocol"
)

// InvitationQuery selects invitations, as [HostQuery] does hosts.
type InvitationQuery struct {
	Search string // words of its name, asset tag, location or EK hash
	State  string // protocol.InvitationOpen, ...
	After  string
	Limit  int
	Glance bool
}

// Invitations returns a page of the invitations in the feed, and the start of the next or "".
func (s *Store) Invitations(ctx context.Context, q InvitationQuery) (invitations []*protocol.Invitation, next string, err error) {
	prefixes := []string{termInvitation + "\x00"}
	if q.State != "" {
		prefixes[0] = termInvitationState + protocol.Clean(q.State) + "\x00"
	}
	for _, word := range words(protocol.Clean(q.Search)) {
		prefixes = slices.Insert(prefixes, 0, termInvitationWord+word)
	}
	t := s.read(ctx)
	invitations, next = t.search[protocol.Invitation]("invitations", prefixes, q.After, q.Limit, q.Glance)
	return invitations, next, t.err
}

// InvitationCounts returns how many invitations are in each state.
func (s *Store) InvitationCounts(ctx context.Context) (map[string]int, error) {
	t := s.read(ctx)
	counts := t.tally(termInvitationState)
	return counts, t.err
}

func invitationIndex(v *protocol.Invitation) (terms, all []string) {
	if v == nil {
		return nil, nil
	}
	terms = []string{termInvitation, termInvitationState + v.State}
	for _, word := range words(v.Name + " " + v.AssetTag + " " + v.Location + " " + v.EKHash) {
		terms = append(terms, termInvitationWord+word)
	}
	slices.Sort(terms)
	terms = slices.Compact(terms)
	return terms, entries(terms, cmp.Or(v.Name, v.AssetTag), v.EKHash)
}

func (t *txn) putInvitations(invitations []protocol.Invitation) {
	for _, v := range invitations {
		var openUntil int64
		if v.State == protocol.InvitationOpen && t.now.Before(v.ExpiresAt) {
			openUntil = v.ExpiresAt.UnixMilli() + 1
		} else if v.State == protocol.InvitationOpen {
			v.State = protocol.InvitationExpired
		}
		_, before := invitationIndex(first(t.docs[protocol.Invitation](`SELECT doc FROM invitations WHERE id = $1`, v.EKHash)))
		terms, after := invitationIndex(&v)
		t.reindex(v.EKHash, before, after)
		t.exec(`INSERT INTO invitations VALUES ($1, $2, $3, $4) ON CONFLICT (id) DO UPDATE SET doc = $2, terms = $3, open_until = $4`,
			v.EKHash, t.encode(v), joinTerms(terms), openUntil)
	}
}

// SweepInvitations marks some of the invitations that have run out.
func (s *Store) SweepInvitations(ctx context.Context) error {
	return s.write(ctx, func(t *txn) {
		for _, v := range t.docs[protocol.Invitation](`SELECT doc FROM invitations WHERE open_until > 0 AND open_until <= $1 LIMIT 2000`, t.now.UnixMilli()) {
			t.putInvitations([]protocol.Invitation{*v})
		}
	})
}

// A long list of invitations would hold up the revocations behind it, so it and
// all later invitations wait in the stored feed for [Store.StoreInvitations].
var (
	backlogLine = counter{"backlog", "line"} // the first that waits, or 0
	backlogRow  = counter{"backlog", "row"}  // invitations stored, counted from that line
)

func (t *txn) takeInvitations(e *protocol.Event) {
	switch {
	case len(e.Invitations) == 0 || t.count(backlogLine) > 0:
	case len(e.Invitations) > turnSize:
		t.set(backlogLine, int64(e.Seq))
	default:
		t.putInvitations(e.Invitations)
	}
}

// StoreInvitations works off the invitations that wait in the feed, in short turns.
func (s *Store) StoreInvitations(ctx context.Context) error {
	for {
		t := s.read(ctx)
		line, row := t.count(backlogLine), t.count(backlogRow)
		if line == 0 {
			return t.err
		}
		var list []protocol.Invitation
		lines := t.docs[sealed](`SELECT line FROM feed WHERE seq >= $1 ORDER BY seq LIMIT $2`, line, turnSize)
		for _, l := range lines {
			list = append(list, l.Event.Invitations...)
		}
		for more := true; more && t.err == nil; row += turnSize {
			t.ok(s.write(ctx, func(t *txn) {
				// Another replica, or a rewind, may have moved the backlog.
				if more = t.count(backlogLine) == line && t.count(backlogRow) == row && row <= int64(len(list)); more {
					more = t.storeTurn(list[row:], line+int64(len(lines)))
				}
			}))
		}
		if t.err != nil {
			return t.err
		}
	}
}

// storeTurn stores the first of the invitations that lie before the line next, and reports whether any are left.
func (t *txn) storeTurn(list []protocol.Invitation, next int64) (more bool) {
	if t.putInvitations(list[:min(len(list), turnSize)]); len(list) > turnSize {
		t.added[backlogRow] += turnSize
		return true
	}
	if next > int64(t.cursor().Seq) {
		next = 0
	}
	t.set(backlogLine, next)
	t.set(backlogRow, 0)
	return false
}

// forgetInvitations has them all read again from the stored feed.
func (t *txn) forgetInvitations() {
	for _, v := range t.docs[protocol.Invitation](`SELECT doc FROM invitations`) {
		_, before := invitationIndex(v)
		t.reindex(v.EKHash, before, nil)
	}
	t.exec(`DELETE FROM invitations`)
	t.set(backlogLine, 1)
	t.set(backlogRow, 0)
}
