//go:build benchmark

// Package benchmark measures the shipped binaries beside the tools that do the
// same work today. A missed target is printed and fails nothing; a wrong result does.
package benchmark

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/simtest/internal/rig"
	"fleetidentity/simtest/must"
)

// A bench is a site whose errors end the test.
type bench struct {
	*rig.Site
	t     *testing.T
	caURL string // of its step-ca, if it has one
}

func newBench(t *testing.T) *bench {
	site, err := rig.NewSite(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(site.Close)
	return &bench{Site: site, t: t}
}

func (b *bench) check(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *bench) run(args ...string) string {
	b.t.Helper()
	out, err := b.Run(args...)
	b.check(err)
	return out
}

func (b *bench) started(p *rig.Process, err error) *rig.Process {
	b.t.Helper()
	b.check(err)
	return p
}

// withStepCA starts a step-ca and makes it the broker's only CA.
func (b *bench) withStepCA() *bench {
	address := rig.FreeAddress()
	b.caURL = "https://" + address
	b.check(b.InitStepCA(address))
	b.check(b.InitBroker())
	b.run("fleetctl", "ca", "step-ca", "--dir", rig.BrokerDir, "--config", rig.StepConfig, "--ca-url", b.caURL, "--only")
	b.started(b.StepCA(address))
	return b
}

// step runs a "step ca" command with the provisioner's password.
func (b *bench) step(args ...string) (string, error) {
	return b.Run(slices.Concat([]string{"step", "ca"}, args, []string{"--force", "--ca-url", b.caURL, "--root", rig.StepRoot,
		"--provisioner", "admin", "--provisioner-password-file", rig.StepPassword})...)
}

// tokenThenSign gets a certificate for host.csr as a fleet does without a broker:
// whoever has the password makes a one-time token, and the host signs with that.
func (b *bench) tokenThenSign(cert string) error {
	if _, err := b.step("token", "host", "--output-file", cert+".token"); err != nil {
		return err
	}
	token, err := os.ReadFile(b.File(cert + ".token"))
	if err == nil {
		_, err = b.Run("step", "ca", "sign", "host.csr", cert, "--force", "--ca-url", b.caURL, "--root", rig.StepRoot, "--token", strings.TrimSpace(string(token)))
	}
	return err
}

// client speaks for software hosts to the broker, which must be running.
func (b *bench) client() *brokertest.Client {
	client := must.Get(b.SoftwareHosts())
	b.t.Cleanup(client.CloseIdle)
	return client
}

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

// medians takes the rivals in turn, round after round, so that a change in the
// machine's load falls on all alike.
func medians(rounds int, rivals ...func() time.Duration) []time.Duration {
	times := make([][]time.Duration, len(rivals))
	for range rounds {
		for i, rival := range rivals {
			times[i] = append(times[i], rival())
		}
	}
	var middle []time.Duration
	for _, all := range times {
		slices.Sort(all)
		middle = append(middle, all[rounds/2])
	}
	return middle
}

func ms(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}

// report prints how many times better ours is than theirs.
func report(what string, ratio, target float64, ours, theirs string) {
	fmt.Printf("%-36s %6.2fx  %s against %s; target %gx: %s\n", what, ratio, ours, theirs, target, verdict(ratio >= target))
}
