package main

import (
	"encoding/json"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"fleetidentity/manager/internal/people"
	"fleetidentity/manager/internal/people/peopletest"
	"fleetidentity/manager/internal/service"
	"fleetidentity/manager/internal/store"
	"fleetidentity/manager/internal/store/storetest"
	"fleetidentity/simtest/must"
)

// The commands for hosts and rollouts are tested beside a running manager, in simtest/managed.

var origin = &url.URL{Scheme: "http", Host: "localhost:8446"}

// A folder is what serve leaves behind.
type folder struct {
	*store.Store
	t   *testing.T
	dir string
}

func newFolder(t *testing.T, database string) folder {
	f := folder{storetest.OpenAt(t, database), t, filepath.Dir(database)}
	storetest.Must(t, os.WriteFile(filepath.Join(f.dir, service.ConsoleURLFile), []byte(origin.String()), 0o600))
	return f
}

func (f folder) runTo(out io.Writer, line string) error {
	root := commands(func() {})
	root.SetArgs(append(strings.Fields(line), "--dir", f.dir, "--database="))
	root.SetOut(out)
	return root.ExecuteContext(f.t.Context())
}

func (f folder) run(line string) string {
	f.t.Helper()
	var out strings.Builder
	storetest.Must(f.t, f.runTo(&out, line))
	return strings.TrimSpace(out.String())
}

func TestAdminCommands(t *testing.T) {
	t.Setenv("SUDO_USER", "operator")
	f := newFolder(t, storetest.SQLite(t))
	admins := people.New(f.Store)
	passkeys := must.Get(admins.Passkeys(t.Context(), origin))
	register := func(link string) (session string) {
		options, state, err := passkeys.BeginRegistration(t.Context(), strings.TrimPrefix(link, people.URL(origin, "")), "")
		storetest.Must(t, err)
		return must.Get(passkeys.FinishRegistration(t.Context(), state, "", peopletest.New(t, origin).Create(options)))
	}
	lost := register(f.run("admin link desk-admin"))
	register(f.run("admin link desk-admin --reset"))
	if _, err := admins.Session(t.Context(), lost); err == nil {
		t.Error("the lost phone is still signed in")
	}
	events, _, err := f.Events(t.Context(), store.EventQuery{Actor: "operator (command line)"})
	if err != nil || len(events) != 2 || !strings.Contains(events[0].Detail, "whose passkeys were removed") {
		t.Errorf("the audit trail has %v, %v", events, err)
	}
	if table := f.run("admin list"); !regexp.MustCompile(`(?m)^desk-admin +1 `).MatchString(table) {
		t.Errorf("the list is %q", table)
	}
	f.run("admin remove desk-admin")
	if list := f.run("admin list --json"); list != "[]" {
		t.Errorf("the list is %q", list)
	}
	if f.runTo(io.Discard, "admin remove desk-admin") == nil {
		t.Error("removing nobody succeeded")
	}
}

func TestAListOfSeveralPages(t *testing.T) {
	f := newFolder(t, storetest.SQLite(t))
	storetest.Seed(t, f.Store, pageLimit+1)
	var hosts []store.Host
	storetest.Must(t, json.Unmarshal([]byte(f.run("hosts --json")), &hosts))
	if rows := strings.Count(f.run("hosts"), "\n"); rows != pageLimit+1 || len(hosts) != rows || hosts[pageLimit].Name != storetest.Record(pageLimit).Name {
		t.Errorf("%d rows, and %d hosts in JSON", rows, len(hosts))
	}
}
