package people

import (
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	wire "github.com/go-webauthn/webauthn/protocol"

	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/people/peopletest"
	"fleetidentity/manager/internal/store/storetest"
	"fleetidentity/simtest/must"
)

var origin = &url.URL{Scheme: "https", Host: "fleet.example.org"}

// A site is two replicas on one database. Every ceremony begins on a and ends on b.
type site struct {
	*testing.T
	*People
	a, b  *Passkeys
	ahead time.Duration
}

func newSite(t *testing.T, source string) *site {
	s := &site{T: t}
	for _, replica := range []**Passkeys{&s.a, &s.b} {
		s.People = New(storetest.OpenAt(t, source))
		s.Now = func() time.Time { return time.Now().Add(s.ahead) }
		*replica = must.Get(s.Passkeys(t.Context(), origin))
	}
	return s
}

func (s *site) register(key *peopletest.Passkey, link, name string) (string, error) {
	options, state, err := s.a.BeginRegistration(s.Context(), link, name)
	if err != nil {
		return "", err
	}
	return s.b.FinishRegistration(s.Context(), state, "phone", key.Create(options))
}

func (s *site) challenge(key *peopletest.Passkey) (state string, answer []byte) {
	options, state, err := s.a.BeginSignIn()
	storetest.Must(s, err)
	return state, key.Get(options)
}

func (s *site) signIn(key *peopletest.Passkey) (string, error) {
	state, answer := s.challenge(key)
	return s.b.FinishSignIn(s.Context(), state, answer)
}

// admin is a person with one passkey and a session.
type admin struct {
	Session
	key   *peopletest.Passkey
	token string
}

func (s *site) join(link string) admin {
	key := peopletest.New(s, origin)
	token := must.Get(s.register(key, link, ""))
	return admin{must.Get(s.Session(s.Context(), token)), key, token}
}

func (s *site) admin(name string) admin { return s.join(must.Get(s.Link(s.Context(), name, false))) }

// refused returns a check of a call's results, for an error that mentions why.
func (s *site) refused(why string) func(any, error) {
	return func(_ any, err error) {
		s.Helper()
		if protocol.CodeOf(err) == "" || !strings.Contains(err.Error(), why) {
			s.Errorf("got %v, want a refusal with %q", err, why)
		}
	}
}

func (s *site) rows(table string) (n int) {
	storetest.Must(s, s.db.QueryRow(`SELECT count(*) FROM `+table).Scan(&n))
	return n
}

// winners runs the attempts at once and counts those that succeed.
func winners(attempts ...func() (string, error)) int32 {
	var won atomic.Int32
	var group sync.WaitGroup
	for _, attempt := range attempts {
		group.Go(func() {
			if _, err := attempt(); err == nil {
				won.Add(1)
			}
		})
	}
	group.Wait()
	return won.Load()
}

// cases run on SQLite here, and on PostgreSQL in postgres_test.go.
var cases = map[string]func(*site){
	"the first link makes one admin": func(s *site) {
		link, other := must.Get(s.FirstLink(s.Context())), must.Get(s.FirstLink(s.Context()))
		key := peopletest.New(s, origin)
		s.refused("name")(s.register(key, link, " "))
		must.Get(s.register(key, link, " Desk\nadmin "))
		if who := must.Get(s.Session(s.Context(), must.Get(s.signIn(key)))); who.Name != "Desk admin" {
			s.Errorf("signed in as %q", who.Name)
		}
		s.refused("link")(s.register(peopletest.New(s, origin), link, "Night-admin"))
		s.refused("link")(s.register(peopletest.New(s, origin), other, "Night-admin"))
		if again := must.Get(s.FirstLink(s.Context())); again != "" {
			s.Error("there is a first link though there is an admin")
		}
	},
	"of first links used at once, one wins": func(s *site) {
		var attempts []func() (string, error)
		for i, name := range []string{"a", "b", "c", "d"} {
			options, state, err := s.a.BeginRegistration(s.Context(), must.Get(s.FirstLink(s.Context())), name)
			storetest.Must(s, err)
			answer, replica := peopletest.New(s, origin).Create(options), []*Passkeys{s.a, s.b}[i%2]
			attempts = append(attempts, func() (string, error) { return replica.FinishRegistration(s.Context(), state, "", answer) })
		}
		if won := winners(attempts...); won != 1 || s.rows("people") != 1 {
			s.Errorf("%d won, and there are %d admins", won, s.rows("people"))
		}
	},
	"a link from the command line ends the first link": func(s *site) {
		first := must.Get(s.FirstLink(s.Context()))
		must.Get(s.Link(s.Context(), "desk-admin", false))
		s.refused("link")(s.Invitee(s.Context(), first))
	},
	"a copy of the database registers nobody": func(s *site) {
		desk := s.admin("desk-admin")
		link := must.Get(s.Link(s.Context(), "night-admin", false))
		// The copy holds the sealing secret, the admins' IDs and the link's hash.
		// An invitee who has it knows the link too, and must not become someone else.
		for known, who := range map[string]user{hash(link): must.Get(s.invitee(s.Context(), link)), link: {id: desk.person, name: desk.Name}} {
			creation, data, err := s.a.rp.BeginRegistration(who)
			storetest.Must(s, err)
			state := must.Get(s.a.seal(wire.CreateCeremony, ceremony{Data: *data, Link: known, Name: who.name}))
			s.refused("link")(s.b.FinishRegistration(s.Context(), state, "", peopletest.New(s, origin).Create(creation.Response)))
		}
		s.join(link)
	},
	"a challenge is answered once": func(s *site) {
		state, answer := s.challenge(s.admin("desk-admin").key)
		onA := func() (string, error) { return s.a.FinishSignIn(s.Context(), state, answer) }
		onB := func() (string, error) { return s.b.FinishSignIn(s.Context(), state, answer) }
		if won := winners(onA, onB, onA, onB); won != 1 {
			s.Errorf("one answer made %d sessions", won)
		}
	},
	"an answer needs its own fresh state": func(s *site) {
		key := s.admin("desk-admin").key
		state, answer := s.challenge(key)
		another, _ := s.challenge(key)
		_, registering, _ := s.a.BeginRegistration(s.Context(), must.Get(s.Link(s.Context(), "night-admin", false)), "")
		s.refused("challenge")(s.b.FinishSignIn(s.Context(), another, answer))
		for _, bad := range []string{"", registering, "AAAAAAAA" + state[8:]} {
			s.refused("try again")(s.b.FinishSignIn(s.Context(), bad, answer))
		}
		s.ahead = CeremonyLifetime
		s.refused("too long")(s.b.FinishSignIn(s.Context(), state, answer))
	},
	"both ceremonies check the origin, RP ID and user": func(s *site) {
		desk, link := s.admin("desk-admin"), must.Get(s.Link(s.Context(), "night-admin", false))
		for _, spoil := range []func(*peopletest.Passkey){
			func(k *peopletest.Passkey) { k.Origin = "https://other.example.org" },
			func(k *peopletest.Passkey) { k.Origin += ":8443" },
			func(k *peopletest.Passkey) { k.Origin = "http://" + origin.Host },
			func(k *peopletest.Passkey) { k.RPID = "example.org" },
			func(k *peopletest.Passkey) { k.Framed = true },
			func(k *peopletest.Passkey) { k.Flags = wire.FlagUserPresent },
			func(k *peopletest.Passkey) { k.Flags = wire.FlagUserVerified },
			func(k *peopletest.Passkey) { k.Flags |= wire.FlagBackupState },
		} {
			known, fresh := *desk.key, peopletest.New(s, origin)
			spoil(&known)
			spoil(fresh)
			s.refused("was refused")(s.signIn(&known))
			s.refused("was refused")(s.register(fresh, link, ""))
		}
		s.join(link) // the failures used nothing up
	},
	"a passkey speaks only for its person": func(s *site) {
		desk, night := s.admin("desk-admin"), s.admin("night-admin")
		wrongHandle, wrongKey := *desk.key, *desk.key
		wrongHandle.UserHandle, wrongKey.Key = night.key.UserHandle, night.key.Key
		s.refused("was refused")(s.signIn(&wrongHandle))
		s.refused("was refused")(s.signIn(&wrongKey))
		wrongHandle.UserHandle = ""
		s.refused("was refused")(s.signIn(&wrongHandle))
		s.refused("not registered")(s.signIn(peopletest.New(s, origin)))
		s.refused("registered already")(s.register(&wrongKey, must.Get(s.DeviceLink(s.Context(), night.Session)), ""))
	},
	"a counter must grow once it has started": func(s *site) {
		key := s.admin("desk-admin").key
		for _, key.Counter = range []uint32{0, 0, 5, 1 << 31} {
			must.Get(s.signIn(key))
		}
		for _, key.Counter = range []uint32{1 << 31, 6, 0} {
			s.refused("copied")(s.signIn(key))
		}
	},
	"a passkey may come to be synced": func(s *site) {
		key := s.admin("desk-admin").key
		key.Flags |= wire.FlagBackupEligible | wire.FlagBackupState
		must.Get(s.signIn(key))
	},
	"a visitor leaves nothing behind": func(s *site) {
		for range 20 {
			s.refused("not registered")(s.signIn(peopletest.New(s, origin)))
			s.refused("link")(s.register(peopletest.New(s, origin), "guess", "x"))
		}
		if n := s.rows("people") + s.rows("people_challenges") + s.rows("people_sessions") + s.rows("people_links"); n != 0 {
			s.Errorf("%d rows were stored", n)
		}
	},
	"sessions and links run out and are swept": func(s *site) {
		desk := s.admin("desk-admin")
		own, invitation := must.Get(s.DeviceLink(s.Context(), desk.Session)), must.Get(s.Invite(s.Context(), desk.Session, "night-admin"))
		s.ahead = FreshFor
		if !desk.Fresh || must.Get(s.Session(s.Context(), desk.token)).Fresh {
			s.Error("a session must be fresh at first and not later")
		}
		s.refused("link")(s.Invitee(s.Context(), own))
		s.ahead = SessionLifetime
		s.refused("signed out")(s.Session(s.Context(), desk.token))
		must.Get(s.Invitee(s.Context(), invitation))
		s.ahead = 2 * LinkLifetime
		s.refused("link")(s.Invitee(s.Context(), invitation))
		must.Get(s.signIn(desk.key))
		if n := s.rows("people_challenges") + s.rows("people_sessions") + s.rows("people_links"); n != 2 {
			s.Errorf("%d rows are left, want one session and its challenge", n)
		}
	},
	"an invitation cannot take an admin's name": func(s *site) {
		desk := s.admin("desk-admin")
		stale, link := must.Get(s.Invite(s.Context(), desk.Session, "Night-admin")), must.Get(s.Invite(s.Context(), desk.Session, "night-admin"))
		s.refused("link")(s.Invitee(s.Context(), stale))
		token := must.Get(s.register(peopletest.New(s, origin), link, "desk-admin"))
		if who := must.Get(s.Session(s.Context(), token)); who.Name != "Night-admin" {
			s.Errorf("the invitee is %q", who.Name)
		}
		s.refused("command")(s.Invite(s.Context(), desk.Session, "root "+CommandLine))
		s.refused("already")(s.Invite(s.Context(), desk.Session, " NIGHT-ADMIN "))
	},
	"removal ends sessions, passkeys and links": func(s *site) {
		desk, night := s.admin("desk-admin"), s.admin("night-admin")
		invitation := must.Get(s.Invite(s.Context(), night.Session, "lab-admin"))
		options, state, err := s.a.BeginRegistration(s.Context(), must.Get(s.DeviceLink(s.Context(), night.Session)), "")
		storetest.Must(s, err)
		s.refused("yourself")(nil, s.Remove(s.Context(), night.Session, "NIGHT-ADMIN"))
		storetest.Must(s, s.Remove(s.Context(), desk.Session, "night-admin"))
		s.refused("signed out")(s.Session(s.Context(), night.token))
		s.refused("not registered")(s.signIn(night.key))
		s.refused("link")(s.Invitee(s.Context(), invitation))
		s.refused("link")(s.b.FinishRegistration(s.Context(), state, "", peopletest.New(s, origin).Create(options)))
		s.refused("no admin")(nil, s.Remove(s.Context(), desk.Session, "night-admin"))
	},
	"a second passkey can remove the first": func(s *site) {
		phone, night := s.admin("desk-admin"), s.admin("night-admin")
		laptop := s.join(must.Get(s.DeviceLink(s.Context(), phone.Session)))
		if list := must.Get(s.List(s.Context())); len(list) != 2 || len(list[0].Passkeys) != 2 {
			s.Errorf("the list is %+v", list)
		}
		s.refused("only your own")(s.RemovePasskey(s.Context(), laptop.Session, laptop.Passkey))
		s.refused("only your own")(s.RemovePasskey(s.Context(), night.Session, phone.Passkey))
		must.Get(s.RemovePasskey(s.Context(), laptop.Session, phone.Passkey))
		s.refused("signed out")(s.Session(s.Context(), phone.token))
		must.Get(s.Session(s.Context(), laptop.token))
	},
	"recovery keeps passkeys unless it resets": func(s *site) {
		desk := s.admin("desk-admin")
		s.admin("DESK-ADMIN")
		must.Get(s.signIn(desk.key))
		link := must.Get(s.Link(s.Context(), "desk-admin", true))
		s.refused("not registered")(s.signIn(desk.key))
		must.Get(s.register(desk.key, link, ""))
		s.refused("signed out")(s.Session(s.Context(), desk.token))
	},
}

func TestSQLite(t *testing.T) {
	for name, run := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(newSite(t, storetest.SQLite(t)))
		})
	}
}

func TestOrigin(t *testing.T) {
	for typed, want := range map[string]string{
		"https://Fleet.Example.org:443/": "https://fleet.example.org",
		"https://fleet.example.org:8443": "https://fleet.example.org:8443",
		"http://localhost:8080":          "http://localhost:8080",
		"http://fleet.example.org":       "need https",
		"http://fleet.notlocalhost":      "need https",
		"https://fleet":                  "full DNS name",
		"https://flötte.example.org":     "give only",
		"https://fleet.example.org.":     "full DNS name",
		"https://192.0.2.1":              "not an IP address",
		"https://[::1]:8443":             "not an IP address",
		"https://example.org/fleet":      "give only",
		"https://desk-admin@example.org": "give only",
		"fleet.example.org":              "give only",
	} {
		got, err := Origin(typed)
		if err == nil && got.String() != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, %v; want %s", typed, got, err, want)
		}
	}
}

func FuzzOpen(f *testing.F) {
	k := must.Get(New(storetest.Open(f)).Passkeys(f.Context(), origin))
	_, state, err := k.BeginSignIn()
	storetest.Must(f, err)
	f.Add(state[1:])
	f.Add(state)
	f.Fuzz(func(t *testing.T, state string) {
		if _, err := k.open(wire.CreateCeremony, state); err == nil {
			t.Errorf("%q passes for a registration, and none was begun", state)
		}
	})
}
