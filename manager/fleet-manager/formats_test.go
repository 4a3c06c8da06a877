package main

import (
	"crypto/ed25519"
	"database/sql"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"fleetidentity/manager/internal/people"
	"fleetidentity/manager/internal/people/peopletest"
	"fleetidentity/manager/internal/store"
	"fleetidentity/manager/internal/store/storetest"
	"fleetidentity/simtest/must"
)

func TestFormat2OpensWhole(t *testing.T) {
	ctx, database := t.Context(), storetest.SQLite(t)
	old := must.Get(sql.Open("sqlite", database))
	_, err := old.Exec(string(must.Get(os.ReadFile("testdata/format2.sql"))))
	storetest.Must(t, errors.Join(err, old.Close()))
	f := newFolder(t, database)
	says := func(line, want string) {
		t.Helper()
		if got := strings.Join(strings.Fields(f.run(line)), " "); !strings.Contains(got, want) {
			t.Errorf("%s lacks %q: %s", line, want, got)
		}
	}
	says("hosts sn0000000 --label ring=0", "active true A B 0 ring=0, site=north")
	says("hosts --state revoked", "desk-000002")
	says("host desk-000000", `"reboot_from": "first"`)
	says("alerts", "cannot-authenticate desk-000001")
	says("feed", `"spare"`)
	says("rollout list", "1 B - running 1 1 asked, 1 waiting")
	id := storetest.Record(0).ID
	invited, _, err := f.Invitations(ctx, store.InvitationQuery{Search: "spare"})
	if samples := must.Get(f.Samples(ctx, id)); err != nil || len(invited) != 1 || len(samples) != 1 || samples[0].CPU != 0.25 {
		t.Errorf("invitations %v, samples %v, %v", invited, samples, err)
	}

	// The feed, the rollout and the admin all carry on.
	storetest.Seed(t, f.Store, 1)
	for _, at := range []time.Time{time.Now(), time.Now().Add(store.DefaultSettle)} {
		report := &store.Report{HostID: id, ConnectedAt: must.Get(f.Host(ctx, id)).ConnectedAt, At: at, Status: &store.Status{BootID: "second", Image: "B", SystemState: "running"}}
		storetest.Must(t, errors.Join(f.Record(ctx, "replica", []*store.Report{report}), f.StepRollouts(ctx, time.Now())))
	}
	says("rollout hosts 1", "desk-000000 "+id+" 1 healthy")
	phone := peopletest.New(t, origin)
	phone.ID, phone.UserHandle, phone.Key = "phone", "QVNTVzZESExBQ1NIMzZJM0taUDI1VFY3Q1Y", ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	passkeys := must.Get(people.New(f.Store).Passkeys(ctx, origin))
	options, state, err := passkeys.BeginSignIn()
	storetest.Must(t, err)
	must.Get(passkeys.FinishSignIn(ctx, state, phone.Get(options)))
}
