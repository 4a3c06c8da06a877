//go:build benchmark

package benchmark

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/internal/adminclient"
	"fleetidentity/internal/protocol"
	"fleetidentity/simtest/internal/rig"
)

const small, large = 100, 100_000

// A populated bench has a broker with many hosts, named ws-0 and up.
type populated struct {
	*bench
	public *brokertest.Client
	admin  *adminclient.Client
	used   int
}

func populate(t *testing.T, hosts int) *populated {
	b := newBench(t)
	b.check(b.InitBroker())
	now := time.Now().UTC().Truncate(time.Second)
	var segment []byte
	first, hash := 1, ""
	for n := range hosts {
		id, ek := fmt.Sprintf("a%031x", n), fmt.Sprintf("e%063x", n)
		event, err := json.Marshal(protocol.Event{
			Version: protocol.JournalVersion, Seq: uint64(n + 1), Time: now, Type: protocol.EventApproved, Actor: "admin", HostID: id,
			Host: &protocol.Host{
				ID: id, State: protocol.StateActive, Key: "b" + id[1:], Approver: "admin", ApprovedAt: now, Fingerprint: strings.Repeat("abandon ", 5) + "zoo",
				Binding:      protocol.Binding{Name: fmt.Sprint("ws-", n), AssetTag: fmt.Sprint("A-", n), Location: fmt.Sprint("Room ", n/40)},
				Cert:         protocol.Cert{Serial: id, IssuedAt: now, NotAfter: now.Add(720 * time.Hour), DER: make([]byte, 450)},
				Context:      protocol.Context{MAC: "02:00:00:00:00:01", Vendor: "Example", Model: "Workstation 7", Serial: id[20:], EKHash: ek},
				Attestation:  protocol.Attestation{Proof: protocol.ProofVendor, EKHash: ek},
				Capabilities: []string{protocol.CapRotate, protocol.CapReenrol},
			},
		})
		b.check(err)
		var line []byte
		line, hash = protocol.SealLine(hash, event)
		if segment = append(segment, line...); len(segment) >= segmentSize || n == hosts-1 {
			b.check(os.WriteFile(b.File(fmt.Sprintf("%s/journal/%016d.jsonl", rig.BrokerDir, first)), segment, 0o600))
			segment, first = nil, n+2
		}
	}
	b.started(b.Broker())
	admin, err := adminclient.New(b.Admin, b.File(rig.BrokerDir+"/admin"))
	b.check(err)
	t.Cleanup(admin.Close)
	return &populated{bench: b, public: b.client(), admin: admin}
}

// segmentSize is the broker's own.
const segmentSize = 4 << 20

// command returns the time of a fleetctl command. Each of its capitals stands for a new one.
func (p *populated) command(line string) time.Duration {
	args := strings.Fields("fleetctl " + line)
	for i, arg := range args {
		p.used++
		switch arg {
		case "HOST":
			args[i] = fmt.Sprint("ws-", p.used%small)
		case "NEW":
			args[i] = fmt.Sprint("new-", p.used)
		case "EK":
			args[i] = fmt.Sprintf("f%063x", p.used)
		case "INVITED":
			args[i] = fmt.Sprintf("f%063x", p.used)
			p.run("fleetctl", "invite", "--ek-hash", args[i])
		case "ADMIN":
			args[i] = fmt.Sprint("admin-", p.used)
			p.run("fleetctl", "admin", "add", args[i], "--out", args[i])
		case "WORDS":
			args[i] = p.request().Fingerprint
		case "ID":
			args[i] = p.request().EnrolID
		default:
			p.used--
		}
	}
	return timed(func() { p.run(args...) })
}

func (p *populated) request() protocol.EnrolAnswer {
	answer, err := p.public.NewHost().Request()
	p.check(err)
	return answer
}

// routes returns the times of the routes that no fleetctl command isolates.
func (p *populated) routes() map[string]func() time.Duration {
	host := p.public.NewHost()
	p.check(host.Enrol(protocol.Approval{}))
	route := func(call func() error) func() time.Duration {
		return func() time.Duration { return timed(func() { p.check(call()) }) }
	}
	return map[string]func() time.Duration{
		"POST /enrol/request": route(func() error { _, err := p.public.NewHost().Request(); return err }),
		"GET /enrol/status":   route(func() error { _, err := host.Status(0); return err }),
		"POST /enrol/renew":   route(func() error { _, err := host.CheckIn(protocol.CheckIn{Force: true}); return err }),
		"GET /enrol/crl": route(func() error {
			_, _, err := brokertest.Do(p.public.Public, http.MethodGet, p.public.URL+protocol.RouteCRL, nil, nil, nil)
			return err
		}),
	}
}

// TestScale runs every command at two sizes of fleet. One that is about one
// host must not slow down; one that is about all may, in proportion.
func TestScale(t *testing.T) {
	few, many := populate(t, small), populate(t, large)
	fmt.Printf("%-56s %8s %12s %12s  target\n", "fleet size", "slower", fmt.Sprint(small), fmt.Sprint(large))
	compare := func(what string, rounds int, limit float64, atSmall, atLarge func() time.Duration) {
		took := medians(rounds, atSmall, atLarge)
		ratio := float64(took[1]) / float64(took[0])
		fmt.Printf("%-56.56s %7.1fx %12s %12s  at most %gx: %s\n", what, ratio, ms(took[0]), ms(took[1]), limit, verdict(ratio <= limit))
	}
	commands := func(rounds int, limit float64, lines ...string) {
		for _, line := range lines {
			compare("fleetctl "+line, rounds, limit, func() time.Duration { return few.command(line) }, func() time.Duration { return many.command(line) })
		}
	}
	for _, p := range []*populated{few, many} {
		p.run("fleetctl", "admin", "add", "nginx", "--out", "nginx", "--role", "service", "--server-name", "nginx")
		p.run("fleetctl", "feed", "--out", "feed")
		// In memory, like configfs: on a disk, this would time the file system.
		configfs, err := os.MkdirTemp("/dev/shm", "nvmet")
		p.check(err)
		t.Cleanup(func() { p.check(os.RemoveAll(configfs)) })
		p.check(os.Symlink(configfs, p.File("nvmet")))
		p.run("mkdir", "-p", "nvmet/hosts", "nvmet/subsystems/root/allowed_hosts")
	}
	commands(7, 2, "hosts HOST", "allow HOST", "rotate HOST", "rotate --status HOST", "reenrol HOST", "revoke HOST", "retire HOST",
		"pending", "approve WORDS", "approve --invited", "deny ID", "invite --ek-hash EK", "invitations", "invitations revoke INVITED",
		"health", "audit --last 20", "feed --out feed", "resume", "admin list", "admin add NEW --out NEW", "admin remove ADMIN",
		"admin recover NEW --out NEW --dir fleet", "ca list --dir fleet", "sync crl --out NEW", "sync cert --out NEW --server-name nginx --creds nginx")
	// Not first: a broker that has just read a long journal is busy with its snapshot.
	atSmall, atLarge := few.routes(), many.routes()
	for _, route := range slices.Sorted(maps.Keys(atSmall)) {
		compare(route, 9, 2, atSmall[route], atLarge[route])
	}
	commands(1, large/small, "health --metrics", "hosts --state revoked", "adopt --all", "hosts", "hosts --json", "hosts --csv", "audit --host HOST", "audit --verify",
		"feed --out NEW", "sync nvmet --subsystem root --nqn-prefix nqn --configfs nvmet", "backup backup --dir fleet", "restore backup --dir NEW")
}

// TestImport compares the time a row of two lists, each sent to a new broker.
func TestImport(t *testing.T) {
	importing := func(rows int) func() time.Duration {
		list := []byte("EK Hash;Name;Asset Tag;Location\r\n")
		for n := range rows {
			list = fmt.Appendf(list, "F%063X;ws-%d;A-%06d;Room %d\r\n", n, n, n, n/40)
		}
		return func() time.Duration {
			b := newBench(t)
			defer b.started(b.Broker()).Stop()
			b.check(os.WriteFile(b.File("list.csv"), list, 0o600))
			return timed(func() {
				if out := b.run("fleetctl", "invite", "--csv", "list.csv"); !strings.Contains(out, fmt.Sprint(rows, " invited")) {
					t.Fatal(out)
				}
			})
		}
	}
	took := medians(3, importing(large/10), importing(large))
	ratio := float64(took[1]) / float64(took[0])
	fmt.Printf("%-36s %6.2fx  %s for 100,000 rows against %s for 10,000; target about 10x, at most 15x: %s\n", "import", ratio, ms(took[1]), ms(took[0]), verdict(ratio <= 15))
}
