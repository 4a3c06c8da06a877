package people

import (
	"context"
	"crypto/rand"
	"database/sql"
	"net/url"
	"time"

	"fleetidentity/internal/protocol"
)

// How long a link lasts. Each works once, and replaces its person's earlier link.
const (
	LinkLifetime       = 24 * time.Hour
	DeviceLinkLifetime = 15 * time.Minute
)

// makerRemains is true of a link unless the passkey behind it has been removed.
const makerRemains = `(made_by = '' OR made_by IN (SELECT id FROM people_passkeys))`

var errLink = protocol.Errorf(protocol.CodeForbidden, "this link has been used, has expired or was withdrawn: ask an admin for a new one")

// URL returns the link of a token, which is in the fragment: a browser sends that to no server or proxy.
func URL(origin *url.URL, token string) string { return origin.String() + "/register#" + token }

// FirstLink returns a token with which the first admin names themselves, or ""
// if there is an admin. All such tokens die when there is one.
func (p *People) FirstLink(ctx context.Context) (token string, err error) {
	var taken bool
	if err := p.db.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM people)`).Scan(&taken); err != nil || taken {
		return "", err
	}
	err = p.write(ctx, func(tx *sql.Tx) error {
		token, err = p.addLink(ctx, tx, "", "", LinkLifetime)
		return err
	})
	return token, err
}

// Link returns a token that gives name a passkey, and adds the person if need be.
// With reset, their passkeys and sessions end first. It is for the command line:
// whoever holds the token can act under that name.
func (p *People) Link(ctx context.Context, name string, reset bool) (string, error) {
	return p.linkFor(ctx, name, Session{}, func(tx *sql.Tx, person string) error {
		if reset {
			return dropAccess(ctx, tx, person)
		}
		return nil
	})
}

// Invite returns a token for a new admin. It refuses the name of anyone who has a
// passkey, or one admin could approve hosts as another.
func (p *People) Invite(ctx context.Context, by Session, name string) (string, error) {
	return p.linkFor(ctx, name, by, func(tx *sql.Tx, person string) error {
		var taken bool
		err := tx.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM people_passkeys WHERE person = $1)`, person).Scan(&taken)
		if taken {
			return protocol.Errorf(protocol.CodeConflict, "%s is an admin already", protocol.Clean(name))
		}
		return err
	})
}

// DeviceLink returns a token that gives the session's person one more passkey.
func (p *People) DeviceLink(ctx context.Context, s Session) (token string, err error) {
	err = p.write(ctx, func(tx *sql.Tx) error {
		token, err = p.addLink(ctx, tx, s.person, s.Passkey, DeviceLinkLifetime)
		return err
	})
	return token, err
}

func (p *People) linkFor(ctx context.Context, name string, by Session, prepare func(*sql.Tx, string) error) (token string, err error) {
	if name, err = cleanName(name); err != nil {
		return "", err
	}
	err = p.write(ctx, func(tx *sql.Tx) error {
		var person string
		err := tx.QueryRowContext(ctx, `INSERT INTO people VALUES ($1, $2, $3, $4, $5)
			ON CONFLICT (folded) DO UPDATE SET folded = excluded.folded RETURNING id`,
			rand.Text(), name, fold(name), by.Name, p.Now().Unix()).Scan(&person)
		if err != nil {
			return err
		}
		if err := dropLinks(ctx, tx, ""); err != nil {
			return err
		}
		if err := prepare(tx, person); err != nil {
			return err
		}
		token, err = p.addLink(ctx, tx, person, by.Passkey, LinkLifetime)
		return err
	})
	return token, err
}

func (p *People) addLink(ctx context.Context, tx *sql.Tx, person, madeBy string, lifetime time.Duration) (string, error) {
	// First links add up, because each replica prints its own.
	if err := execAll(ctx, tx, person, `DELETE FROM people_links WHERE person = $1 AND person <> ''`); err != nil {
		return "", err
	}
	token := rand.Text()
	_, err := tx.ExecContext(ctx, `INSERT INTO people_links VALUES ($1, $2, $3, $4)`, hash(token), person, madeBy, p.Now().Add(lifetime).Unix())
	return token, err
}

// Invitee returns the name that a link is for, or "" for the first admin's link.
func (p *People) Invitee(ctx context.Context, token string) (string, error) {
	who, err := p.invitee(ctx, token)
	return who.name, err
}

func (p *People) invitee(ctx context.Context, token string) (who user, err error) {
	err = p.db.QueryRowContext(ctx, `SELECT l.person, COALESCE(p.name, '') FROM people_links l LEFT JOIN people p ON p.id = l.person
		WHERE hash = $1 AND expires_at > $2 AND `+makerRemains, hash(token), p.Now().Unix()).Scan(&who.id, &who.name)
	return who, orRefusal(err, errLink)
}

// spendLink uses a link up and, if it is a first link, adds its person.
func (p *People) spendLink(ctx context.Context, tx *sql.Tx, c ceremony) error {
	now, person := p.Now().Unix(), string(c.Data.UserID)
	if c.First {
		person = ""
	}
	err := change(ctx, tx, errLink, `DELETE FROM people_links WHERE hash = $1 AND person = $2 AND expires_at > $3 AND `+makerRemains, hash(c.Link), person, now)
	if err != nil || !c.First {
		return err
	}
	if err := dropLinks(ctx, tx, ""); err != nil {
		return err
	}
	return change(ctx, tx, errLink, `INSERT INTO people SELECT $1, $2, $3, '', CAST($4 AS BIGINT) WHERE NOT EXISTS (SELECT 1 FROM people)`,
		string(c.Data.UserID), c.Name, fold(c.Name), now)
}

func dropLinks(ctx context.Context, tx *sql.Tx, person string) error {
	return execAll(ctx, tx, person, `DELETE FROM people_links WHERE person = $1`)
}
