package people

import (
	"context"
	"crypto/rand"
	"database/sql"
	"time"

	"fleetidentity/internal/protocol"
)

const (
	// SessionLifetime is how long a sign-in lasts, busy or idle.
	SessionLifetime = 12 * time.Hour
	// FreshFor is how long after signing in a person may change who has access.
	FreshFor = 15 * time.Minute
)

// ErrSignedOut reports a token that belongs to no live session.
var ErrSignedOut = protocol.Errorf(protocol.CodeForbidden, "you are signed out")

// Session is a signed-in person.
type Session struct {
	Name    string
	Passkey string // the ID of the one that signed in
	Fresh   bool   // see FreshFor

	person string
}

// Session returns the session that token belongs to.
func (p *People) Session(ctx context.Context, token string) (s Session, err error) {
	now := p.Now()
	err = p.db.QueryRowContext(ctx, `SELECT p.id, p.name, k.id, s.started_at > $3 FROM people_sessions s
		JOIN people_passkeys k ON k.id = s.passkey JOIN people p ON p.id = k.person WHERE s.hash = $1 AND s.expires_at > $2`,
		hash(token), now.Unix(), now.Add(-FreshFor).Unix()).Scan(&s.person, &s.Name, &s.Passkey, &s.Fresh)
	return s, orRefusal(err, ErrSignedOut)
}

// SignOut ends the session that token belongs to, if any.
func (p *People) SignOut(ctx context.Context, token string) error {
	_, err := p.db.ExecContext(ctx, `DELETE FROM people_sessions WHERE hash = $1`, hash(token))
	return err
}

// conclude spends a ceremony's challenge, runs f and starts a session, all or nothing.
func (p *People) conclude(ctx context.Context, c ceremony, passkey string, f func(*sql.Tx) error) (string, error) {
	token, now := rand.Text(), p.Now()
	err := p.write(ctx, func(tx *sql.Tx) error {
		err := change(ctx, tx, errCeremony, `INSERT INTO people_challenges VALUES ($1, $2) ON CONFLICT DO NOTHING`, c.Data.Challenge, c.Expires)
		if err != nil {
			return err
		}
		// Before f, so that a passkey registered again does not revive its old sessions.
		if err := p.sweep(ctx, tx); err != nil {
			return err
		}
		if err := f(tx); err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `INSERT INTO people_sessions VALUES ($1, $2, $3, $4)`, hash(token), passkey, now.Unix(), now.Add(SessionLifetime).Unix())
		return err
	})
	return token, err
}
