// Package postgres runs a real PostgreSQL for a test. [Start] one, and take an
// empty [Server.Database] for each case.
package postgres

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"fleetidentity/simtest/await"
)

// Server listens on a Unix socket only, until its test ends.
type Server struct {
	dir       string
	databases atomic.Int64
}

// Start fails the test if PostgreSQL is not installed.
func Start(t testing.TB) *Server {
	t.Helper()
	initdb, err := exec.LookPath("initdb")
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(debian) > 0 {
		initdb, err = debian[len(debian)-1], nil
	}
	check(t, err)
	// Not t.TempDir: the server's own user must reach it, by a short path.
	dir, err := os.MkdirTemp("", "fleet-pg")
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	process := &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	if os.Geteuid() == 0 {
		owner, err := user.Lookup("nobody")
		check(t, err)
		uid, _ := strconv.Atoi(owner.Uid)
		check(t, os.Chown(dir, uid, uid))
		process.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(uid)}
	}
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(filepath.Dir(initdb), name), append(args, "-D", "data")...)
		cmd.Dir, cmd.SysProcAttr = dir, process
		return cmd
	}
	if out, err := command("initdb", "--no-sync", "--auth=trust", "--username=fleet", "--encoding=UTF8", "--locale=C.UTF-8").CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, out)
	}
	server := command("postgres", "-F", "-N", "300", "-h", "", "-k", dir)
	check(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Signal(syscall.SIGQUIT)
		_ = server.Wait() // reports the signal
	})
	s := &Server{dir: dir}
	await.True(t, "PostgreSQL", func() bool { return s.exec(t, "SELECT 1") == nil })
	return s
}

// Database returns the URL of a new, empty database.
func (s *Server) Database(t testing.TB) string {
	t.Helper()
	name := fmt.Sprint("fleet", s.databases.Add(1))
	check(t, s.exec(t, "CREATE DATABASE "+name))
	return s.url(name)
}

func (s *Server) url(database string) string {
	return "postgres://fleet@/" + database + "?host=" + s.dir
}

func (s *Server) exec(t testing.TB, statement string) error {
	conn, err := pgx.Connect(t.Context(), s.url("postgres"))
	if err != nil {
		return err
	}
	defer conn.Close(t.Context())
	_, err = conn.Exec(t.Context(), statement)
	return err
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
