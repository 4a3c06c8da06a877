// Package people keeps the console's admins, their passkeys and their sessions.
//
// Call [New] on the manager's store. A person gets a passkey only
// through a one-time link ([People.FirstLink], [People.Invite], [People.Link],
// [People.DeviceLink]). [Passkeys] runs the two WebAuthn ceremonies, each of which
// ends in a token for [People.Session]. All state is in the database, so replicas
// share it, and nothing is stored for a visitor who has proved nothing.
//
// A refusal that the person should read is a [*protocol.Error].
package people

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store"
)

const maxName = 64

// CommandLine ends the audit trail's name for whoever runs a command. No admin's name has it.
const CommandLine = "(command line)"

// People is the set of admins.
type People struct {
	// Now is the clock. Replace it before the first use.
	Now func() time.Time

	db    *sql.DB
	write func(context.Context, func(*sql.Tx) error) error
}

// Person is an admin. One with no passkey has been invited and cannot sign in yet.
type Person struct {
	Name     string    `json:"name"`
	AddedBy  string    `json:"added_by"`
	AddedAt  time.Time `json:"added_at"`
	Passkeys []Passkey `json:"passkeys"`
}

// Passkey describes one of a person's credentials.
type Passkey struct {
	ID      string    `json:"id"`
	Label   string    `json:"label"`
	AddedAt time.Time `json:"added_at"`
	UsedAt  time.Time `json:"used_at"`
}

// New returns the admins in st.
func New(st *store.Store) *People { return &People{Now: time.Now, db: st.DB, write: st.Tx} }

// List returns everyone, by name.
func (p *People) List(ctx context.Context) ([]Person, error) {
	rows, err := p.db.QueryContext(ctx, `SELECT p.name, p.added_by, p.added_at,
		COALESCE(k.id, ''), COALESCE(k.label, ''), COALESCE(k.added_at, 0), COALESCE(k.used_at, 0)
		FROM people p LEFT JOIN people_passkeys k ON k.person = p.id ORDER BY p.folded, k.added_at, k.id`)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	list := []Person{}
	for rows.Next() {
		person, key := Person{Passkeys: []Passkey{}}, Passkey{}
		var added, keyAdded, keyUsed int64
		if err := rows.Scan(&person.Name, &person.AddedBy, &added, &key.ID, &key.Label, &keyAdded, &keyUsed); err != nil {
			return nil, err
		}
		person.AddedAt, key.AddedAt, key.UsedAt = time.Unix(added, 0), time.Unix(keyAdded, 0), time.Unix(keyUsed, 0)
		if len(list) == 0 || list[len(list)-1].Name != person.Name {
			list = append(list, person)
		}
		if last := &list[len(list)-1]; key.ID != "" {
			last.Passkeys = append(last.Passkeys, key)
		}
	}
	return list, rows.Err()
}

// Remove ends a person's access at once, with their sessions and the unused links that they made.
// by is zero on the command line.
func (p *People) Remove(ctx context.Context, by Session, name string) error {
	if by.Name != "" && fold(by.Name) == fold(name) {
		return protocol.Errorf(protocol.CodeConflict, "you cannot remove yourself: ask another admin")
	}
	return p.write(ctx, func(tx *sql.Tx) error {
		var id string
		err := tx.QueryRowContext(ctx, `DELETE FROM people WHERE folded = $1 RETURNING id`, fold(name)).Scan(&id)
		if err != nil {
			return orRefusal(err, protocol.Errorf(protocol.CodeNotFound, "no admin is called %q", name))
		}
		return dropAccess(ctx, tx, id)
	})
}

// RemovePasskey removes another passkey of the session's person, with the sessions
// and links that came from it. The one in use stays, so nobody locks themselves out.
func (p *People) RemovePasskey(ctx context.Context, s Session, id string) (label string, err error) {
	err = p.db.QueryRowContext(ctx, `DELETE FROM people_passkeys WHERE id = $1 AND person = $2 AND id <> $3 RETURNING label`,
		id, s.person, s.Passkey).Scan(&label)
	return label, orRefusal(err, protocol.Errorf(protocol.CodeConflict, "you can remove only your own passkeys, and not the one that you signed in with"))
}

// dropAccess removes a person's links and passkeys. Sessions, and links made in
// them, count only while their passkey exists.
func dropAccess(ctx context.Context, tx *sql.Tx, person string) error {
	return execAll(ctx, tx, person, `DELETE FROM people_links WHERE person = $1`, `DELETE FROM people_passkeys WHERE person = $1`)
}

// sweep deletes what has expired or lost its passkey.
func (p *People) sweep(ctx context.Context, tx *sql.Tx) error {
	// The margin keeps a challenge spent for a replica whose clock is behind.
	return execAll(ctx, tx, p.Now().Add(-time.Hour).Unix(),
		`DELETE FROM people_challenges WHERE expires_at < $1`,
		`DELETE FROM people_sessions WHERE expires_at < $1 OR passkey NOT IN (SELECT id FROM people_passkeys)`,
		`DELETE FROM people_links WHERE expires_at < $1 OR NOT `+makerRemains)
}

func execAll(ctx context.Context, tx *sql.Tx, arg any, statements ...string) error {
	for _, statement := range statements {
		if _, err := tx.ExecContext(ctx, statement, arg); err != nil {
			return err
		}
	}
	return nil
}

// change runs a statement, and returns refusal if it changed no row.
func change(ctx context.Context, tx *sql.Tx, refusal error, statement string, args ...any) error {
	return orRefusal(tx.QueryRowContext(ctx, statement+` RETURNING 1`, args...).Scan(new(int)), refusal)
}

func orRefusal(err, refusal error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return refusal
	}
	return err
}

func cleanName(typed string) (string, error) {
	name := protocol.Clean(typed)
	// The audit trail puts actors that are not people in brackets.
	if first, _ := utf8.DecodeRuneInString(name); !unicode.In(first, unicode.L, unicode.N) || utf8.RuneCountInString(name) > maxName {
		return "", protocol.Errorf(protocol.CodeBadRequest, "an admin's name begins with a letter or digit, and has at most %d characters", maxName)
	}
	if strings.Contains(fold(name), CommandLine) {
		return "", protocol.Errorf(protocol.CodeBadRequest, "%s is kept for the acts of commands", CommandLine)
	}
	return name, nil
}

func fold(name string) string { return strings.ToLower(protocol.Clean(name)) }

func hash(token string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(token))) }
