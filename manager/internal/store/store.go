// Package store is the manager's database: SQLite or PostgreSQL, under the same
// queries. [Open] it, read with [Store.Hosts], [Store.Host], [Store.Events] and
// their kin, and change it through the other methods.
//
// Writers take turns, across replicas too. So a transaction can read, decide and
// write without row locks, and numbers are handed out in the order of commit.
// Every list is paged by key and every total is a counter, so that a page's cost
// does not grow with the fleet; see [HostQuery.Glance] for the exception.
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"
	_ "modernc.org/sqlite" // the "sqlite" driver
)

//go:embed migrations/*.sql
var migrations embed.FS

// ErrNotFound reports a host or rollout that does not exist.
var ErrNotFound = errors.New("not found")

// InputError is a refusal whose text is meant for the person who asked.
type InputError string

func (e InputError) Error() string { return string(e) }

func refuse(format string, args ...any) error { return InputError(fmt.Sprintf(format, args...)) }

// Store is an open database.
type Store struct {
	// DB serves other packages' own tables. Placeholders are $1, $2, ...
	DB *sql.DB
	// Now is the clock. Replace it only before the first use.
	Now func() time.Time

	postgres bool
	turn     chan struct{}
	// When the last turn ended, and when the run of turns without a gap began. Both belong to the turn's holder.
	freedAt, runSince time.Time
}

// Open opens a postgres:// URL or the path of a SQLite file, and brings its
// format up to date.
func Open(ctx context.Context, source string) (*Store, error) {
	s := &Store{Now: time.Now, turn: make(chan struct{}, 1)}
	s.postgres = strings.HasPrefix(source, "postgres://") || strings.HasPrefix(source, "postgresql://")
	open := openSQLite
	if s.postgres {
		open = openPostgres
	}
	var err error
	if s.DB, err = open(source); err != nil {
		return nil, fmt.Errorf("open the database: %w", err)
	}
	s.DB.SetMaxOpenConns(8)
	s.DB.SetMaxIdleConns(8)
	if err := s.migrate(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("open the database: %w", err), s.DB.Close())
	}
	return s, nil
}

func openSQLite(path string) (*sql.DB, error) {
	// SQLite would make the file, which holds sign-in sessions, readable by all.
	if f, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		f.Close()
	} else if !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return sql.Open("sqlite", "file:"+(&url.URL{Path: path}).EscapedPath()+
		"?_txlock=immediate&_pragma=busy_timeout(60000)&_pragma=journal_mode(WAL)&_pragma=foreign_keys(1)&_pragma=cache_size(-8000)")
}

func openPostgres(source string) (*sql.DB, error) {
	config, err := pgx.ParseConfig(source)
	if err != nil {
		return nil, err
	}
	// A replica that freezes in its turn must not stop the others for long.
	config.RuntimeParams["idle_in_transaction_session_timeout"] = "15s"
	return stdlib.OpenDB(*config), nil
}

func (s *Store) migrate(ctx context.Context) error {
	dialect, options := goose.DialectSQLite3, []goose.ProviderOption{}
	if s.postgres {
		locker, err := lock.NewPostgresSessionLocker(lock.WithLockTimeout(1, 300))
		if err != nil {
			return err
		}
		dialect, options = goose.DialectPostgres, append(options, goose.WithSessionLocker(locker))
	}
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(dialect, s.DB, files, options...)
	if err != nil {
		return err
	}
	if _, err := provider.Up(ctx); err != nil {
		return err
	}
	have, know, err := provider.GetVersions(ctx)
	if err == nil && have > know {
		return fmt.Errorf("its format is version %d and this fleet-manager knows only %d: upgrade fleet-manager", have, know)
	}
	return err
}

// Close closes the database.
func (s *Store) Close() error { return s.DB.Close() }

// Tx runs write as the only writer, and commits if it returns nil. write must not
// call a method of s that writes.
func (s *Store) Tx(ctx context.Context, write func(*sql.Tx) error) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if !s.postgres {
		s.giveWay()
		defer func() { s.freedAt = time.Now() }()
	}
	tx, err := s.DB.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if s.postgres {
		if _, err := tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock(7308604897068083558)`); err != nil {
			return err
		}
	}
	if err := write(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// giveWay breaks a long run of turns. SQLite keeps no queue: another process, such
// as a command, looks every 100 ms whether the database is free, and would never find it so.
func (s *Store) giveWay() {
	const gap, longestRun, pause = 10 * time.Millisecond, 400 * time.Millisecond, 110 * time.Millisecond
	if time.Since(s.freedAt) < gap {
		if time.Since(s.runSince) < longestRun {
			return
		}
		time.Sleep(pause)
	}
	s.runSince = time.Now()
}
