//go:build benchmark

package console

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/manager/internal/store"
	"fleetidentity/simtest/must"
)

// A stopwatch is a transport that keeps each request's time, by its route.
type stopwatch struct {
	mux   *http.ServeMux
	times map[string][]time.Duration
}

func (s *stopwatch) RoundTrip(req *http.Request) (*http.Response, error) {
	_, route := s.mux.Handler(req)
	began := time.Now()
	resp, err := http.DefaultTransport.RoundTrip(req) // a page is whole before its first byte is sent
	s.times[route] = append(s.times[route], time.Since(began))
	return resp, err
}

// timeRoutes prints the median time of each route in both fleets, and fails if one is left out.
// The broker knows only the machines that are used here: its own routes have their own benchmark.
func timeRoutes(t *testing.T, small, large *user) {
	var watches [2]*stopwatch
	for i, u := range []*user{small, large} {
		watches[i] = &stopwatch{u.mux, map[string][]time.Duration{}}
		for round := range 5 {
			u.useEveryRoute(watches[i], round)
		}
	}
	fmt.Printf("%-52s %10s %10s\n", "route, by hosts in the fleet", "100", "100000")
	for _, r := range routes {
		fmt.Printf("%-52s", r.pattern)
		for _, w := range watches {
			if times := slices.Sorted(slices.Values(w.times[r.pattern])); len(times) == 0 {
				t.Errorf("%s is not timed", r.pattern)
			} else {
				fmt.Printf(" %7.2f ms", 1000*times[len(times)/2].Seconds())
			}
		}
		fmt.Println()
	}
}

func (u *user) useEveryRoute(watch *stopwatch, round int) {
	const link = `id="link"[^>]* value="([^"]*)"`
	name, laptop := fmt.Sprint("new-", round), u.visitor()
	u.client.Transport, laptop.client.Transport = watch, watch
	for _, path := range []string{"/", "/queue/x", "/queue/deny", "/alerts", "/hosts", "/invitations/x", "/rollouts", "/rollouts/new", "/audit", "/admins/x", "/register"} {
		u.get(path).says()
	}
	u.get("/nowhere").is(http.StatusNotFound)

	stray, invited := u.broker.NewHost(), brokertest.NewChip()
	ask(stray)
	u.post("/queue/deny", "id", stray.KeyID()).says("Denied 1 machine")
	u.approve(ask(u.broker.NewHost()), "name", name).says("Approved " + name)
	u.post("/hosts/"+name+"/revoke").is(http.StatusNotFound, "Revoked.") // the store does not follow this broker
	u.post("/hosts/desk-000077", "labels", "ring="+name).says("Labels saved")

	list := "ek_hash\n" + invited.Hash()
	for row := range 500 {
		list += fmt.Sprintf("\n%032x%032x", round+1, row)
	}
	u.upload(list).says("501 new")
	ask(invited.NewHost(u.broker.Client))
	u.post("/queue/invited", "shown", u.get("/queue/invited").shown()).says("Approved 1 invited")
	spare := strings.Repeat(fmt.Sprint(round+1), 64)
	u.post("/invitations", "ek_hash", spare).says("1 new")
	u.post("/invitations/revoke", "ek_hash", spare).says("Revoked the invitation")

	rollout := u.post("/rollouts/new", "image", name).says("Started").Request.URL.Path
	u.post(rollout, "state", store.RolloutCancelled).says("is cancelled")

	u.post("/admins/invite", "name", name).says("Send this link")
	u.post("/admins/remove", "name", name).says("Removed")
	token := tokenOf(u.post("/admins/passkeys").find(link))
	laptop.post("/register/who", "token", token).says()
	laptop.register(token, "").says()
	laptop.post("/signout").says()
	laptop.signIn().says()
	u.post("/admins/passkeys/remove", "id", must.Get(u.people.Session(u.t.Context(), laptop.client.Jar.Cookies(u.origin)[0].Value)).Passkey).says("Removed the passkey")
}
