//go:build benchmark

package benchmark

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"fleetidentity/internal/protocol"
	"fleetidentity/simtest/must"
)

const small, large = 100, 100_000

// TestScale runs every command and route at two sizes of fleet. The rows are in rows_test.go.
func TestScale(t *testing.T) {
	few, many := populate(t, small), populate(t, large)
	fmt.Printf("%-56s %8s %12s %12s %8s  target\n", "fleet size", "slower", fmt.Sprint(small), fmt.Sprint(large), "memory")
	compare := func(rounds int, limit float64, rows []string) {
		for _, row := range rows {
			many.peak = 0
			took := medians(rounds, func() time.Duration { return few.time(row) }, func() time.Duration { return many.time(row) })
			ratio, memory := float64(took[1])/float64(took[0]), "-"
			// The kernel counts this process's own peak into a child's, so only a greater one is the command's.
			var own syscall.Rusage
			if many.check(syscall.Getrusage(syscall.RUSAGE_SELF, &own)); many.peak > own.Maxrss {
				memory = fmt.Sprint(many.peak>>10, " MB")
			}
			fmt.Printf("%-56.56s %7.1fx %12s %12s %8s  at most %gx: %s\n", row, ratio, ms(took[0]), ms(took[1]), memory, limit, verdict(ratio <= limit))
		}
	}
	compare(7, 2, flatRows)
	compare(1, large/small, fleetRows)
	for _, stage := range []struct {
		lose func(*populated)
		rows []string
	}{{(*populated).loseAHost, replayRows}, {(*populated).loseAHost, gapRows}, {(*populated).loseEveryHost, emptyRows}} {
		stage.lose(few)
		stage.lose(many)
		compare(1, large/small, stage.rows)
	}
	compare(1, large/small, caRows)
}

// time returns how long a row takes, without what its capitals need first.
func (p *populated) time(row string) time.Duration {
	var call func() error
	switch words := strings.Fields(row); {
	case strings.HasPrefix(row, public):
		call = p.publicRoute(words[1])
	case len(words) > 1 && strings.HasPrefix(words[1], "/"):
		call = p.adminRoute(words[0], words[1], p.expand(words[2:]))
	default:
		call = p.command(p.expand(words))
	}
	return timed(func() {
		if err := call(); err != nil {
			p.t.Fatalf("%s: %v", row, err)
		}
	})
}

func (p *populated) command(args []string) func() error {
	var stderr bytes.Buffer
	cmd := p.Command(append([]string{"fleetctl"}, args...)...)
	cmd.Stderr = &stderr
	return func() error {
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%w\n%s", err, &stderr)
		}
		p.peak = cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss
		return nil
	}
}

func (p *populated) publicRoute(path string) func() error {
	return map[string]func() error{
		protocol.RouteRequest: func() error { _, err := p.hosts.NewHost().Request(); return err },
		protocol.RouteStatus:  func() error { _, err := p.host.Status(0); return err },
		protocol.RouteRenew:   func() error { _, err := p.host.CheckIn(protocol.CheckIn{Force: true}); return err },
		protocol.RouteCRL:     func() error { return fetch(p.hosts.Public, http.MethodGet, p.hosts.URL+path, "") },
	}[path]
}

var wildcard = regexp.MustCompile(`\{\w+\}`)

func (p *populated) adminRoute(method, pattern string, values []string) func() error {
	path := wildcard.ReplaceAllStringFunc(pattern, func(string) (value string) {
		value, values = values[0], values[1:]
		return value
	})
	return func() error {
		return fetch(p.hosts.AdminHTTP(), method, p.hosts.AdminURL+path, strings.Join(values, ""))
	}
}

// fetch reads an answer to its end, and keeps none of it.
func fetch(client *http.Client, method, url, body string) error {
	answer, err := client.Do(must.Get(http.NewRequest(method, url, strings.NewReader(body))))
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	if answer.StatusCode/100 != 2 {
		return fmt.Errorf("%s: %s", answer.Status, must.Get(io.ReadAll(answer.Body)))
	}
	_, err = io.Copy(io.Discard, answer.Body)
	return err
}
