//go:build realparts || benchmark

package managed

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"fleetidentity/broker/brokertest"
	"fleetidentity/internal/protocol"
	"fleetidentity/simtest/await"
	"fleetidentity/simtest/internal/rig"
	"fleetidentity/simtest/simhost"
)

// A site has a running broker, and its errors end the test.
type site struct {
	*rig.Site
	t               *testing.T
	broker          *rig.Process
	client          *brokertest.Client
	agents, metrics string // the first manager's addresses
}

func newSite(t *testing.T) *site {
	base, err := rig.NewSite(t.TempDir())
	s := &site{Site: base, t: t, agents: rig.FreeAddress(), metrics: rig.FreeAddress()}
	s.check(err)
	t.Cleanup(s.Close)
	// No agent may reach the system bus of the machine that runs the tests.
	s.Env = append(s.Env, "DBUS_SYSTEM_BUS_ADDRESS=unix:path="+s.File("bus"))
	s.broker = s.started(s.Broker("--proxy", "127.0.0.1"))
	s.client, err = s.SoftwareHosts()
	s.check(err)
	s.client.Public.Transport = proxy{s.client.Public.Transport}
	return s
}

// proxy gives the software hosts addresses of their own, as real ones have.
type proxy struct{ http.RoundTripper }

func (p proxy) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("X-Forwarded-For", fmt.Sprintf("198.18.%d.%d", rand.N(256), rand.N(256)))
	return p.RoundTripper.RoundTrip(r)
}

func (s *site) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) started(p *rig.Process, err error) *rig.Process {
	s.t.Helper()
	s.check(err)
	return p
}

func (s *site) run(args ...string) string {
	s.t.Helper()
	out, err := s.Run(args...)
	s.check(err)
	return out
}

func (s *site) manager(flags ...string) *rig.Process {
	return s.started(s.Manager(s.agents, append(flags, "--metrics-listen", s.metrics)...))
}

// agent enrols a machine that has a TPM, and starts the real agent on it.
func (s *site) agent(machine string, flags ...string) *rig.Process {
	s.started(s.Simulator(machine))
	s.check(s.Enrol(machine))
	return s.started(s.Start(append([]string{
		"fleet-agent", "--manager", s.agents, "--ca", rig.BrokerDir + "/ca.pem", "--tpm", rig.Socket(machine),
		"--link-status", "link.json", "--state", machine + ".json", "--image-version", "1.0",
	}, flags...)...))
}

// enrol returns n software hosts that are off.
func (s *site) enrol(n int) []*simhost.Host {
	hosts := make([]*simhost.Host, n)
	var group errgroup.Group
	group.SetLimit(16)
	for i := range hosts {
		group.Go(func() error {
			identity := s.client.NewHost()
			hosts[i] = simhost.New(s.client, identity, s.agents)
			hosts[i].MapFile = s.File(rig.ImageMap)
			return identity.Enrol(protocol.Approval{})
		})
	}
	s.check(group.Wait())
	return hosts
}

// powerOn runs a host until the test ends, or its switch is used.
func (s *site) powerOn(h *simhost.Host, poll time.Duration) (off func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	h.Poll = poll
	running.Go(func() { h.Run(ctx) })
	return func() { cancel(); running.Wait() }
}

func get(url string) string {
	resp, err := http.Get(url)
	if err != nil {
		return ""
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return string(body)
}

func number(pattern, text string) int {
	n, _ := strconv.Atoi(append(regexp.MustCompile(pattern).FindStringSubmatch(text), "", "-1")[1])
	return n
}

func (s *site) metric(name string) int {
	return number(`\nfleet_manager_`+name+` (\d+)`, get("http://"+s.metrics+"/metrics"))
}

// record is the part of "fleet-manager host" that the tests read.
type record struct {
	Serial, State string
	Online        bool
	Samples       int `json:"sample_count"`
	Status        struct {
		Image, Kernel string
		CertSerial    string `json:"cert_serial"`
	}
}

func (s *site) awaitHost(name, what string, is func(record) bool) (r record) {
	s.t.Helper()
	await.True(s.t, name+" to be "+what, func() bool {
		out, err := s.Run("fleet-manager", "host", name)
		return err == nil && json.Unmarshal([]byte(out), &r) == nil && is(r)
	})
	return r
}

// megabytes reads a figure of /proc/PID/status, such as VmRSS.
func megabytes(p *rig.Process, field string) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	return float64(number(field+`:\s*(\d+)`, string(status))) * 1024 / 1e6
}
