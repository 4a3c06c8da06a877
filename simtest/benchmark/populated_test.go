//go:build benchmark

package benchmark

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/internal/protocol"
	"fleetidentity/simtest/internal/rig"
	"fleetidentity/simtest/must"
)

// A populated bench has a broker with many hosts, named ws-0 and up.
type populated struct {
	*bench
	broker *rig.Process
	hosts  *brokertest.Client
	host   *brokertest.Host // one that can check in

	made, named int                  // how many new things and hosts the rows have used
	waiting     protocol.EnrolAnswer // the latest request
	lost        string               // the records that the last restore has lost
	peak        int64                // the last command's memory, in kB
}

func populate(t *testing.T, hosts int) *populated {
	p := &populated{bench: newBench(t)}
	p.check(p.InitBroker())
	p.check(p.InitStepCA(rig.FreeAddress()))
	p.run("fleetctl", "backup", "empty", "--dir", rig.BrokerDir)
	p.writeJournal(hosts)
	p.broker = p.started(p.Broker())
	p.hosts = p.client()
	p.host = p.enrol()
	p.run("fleetctl", "admin", "add", "nginx", "--out", "nginx", "--role", "service", "--server-name", "nginx")
	p.run("fleetctl", "feed", "--out", "feed")
	// In memory, like configfs: on a disk, this would time the file system.
	configfs := must.Get(os.MkdirTemp("/dev/shm", "nvmet"))
	t.Cleanup(func() { p.check(os.RemoveAll(configfs)) })
	p.check(os.Symlink(configfs, p.File("nvmet")))
	p.run("mkdir", "-p", "nvmet/hosts", "nvmet/subsystems/root/allowed_hosts")
	return p
}

// segmentSize is the broker's own.
const segmentSize = 4 << 20

func (b *bench) writeJournal(hosts int) {
	now := time.Now().UTC().Truncate(time.Second)
	var segment []byte
	first, hash := 1, ""
	for n := range hosts {
		der := make([]byte, 450)
		rand.Read(der[:160]) // the key, serial and signature, which no backup can compress
		id, ek := fmt.Sprintf("a%031x", n), fmt.Sprintf("e%063x", n)
		event, err := json.Marshal(protocol.Event{
			Version: protocol.JournalVersion, Seq: uint64(n + 1), Time: now, Type: protocol.EventApproved, Actor: "admin", HostID: id,
			Host: &protocol.Host{
				ID: id, State: protocol.StateActive, Key: "b" + id[1:], Approver: "admin", ApprovedAt: now, Fingerprint: strings.Repeat("abandon ", 5) + "zoo",
				Name: fmt.Sprint("ws-", n), AssetTag: fmt.Sprint("A-", n), Location: fmt.Sprint("Room ", n/40),
				Serial: id, IssuedAt: now, NotAfter: now.Add(720 * time.Hour), DER: der,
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
			segment, first = segment[:0], n+2
		}
	}
}

func (p *populated) enrol() *brokertest.Host {
	host := p.hosts.NewHost()
	p.check(host.Enrol(protocol.Approval{}))
	return host
}

// restore has the broker start again, held, from a backup.
func (p *populated) restore(backup string) {
	p.hosts.CloseIdle()
	p.broker.Stop()
	p.check(os.RemoveAll(p.File(rig.BrokerDir)))
	p.run("fleetctl", "restore", backup, "--dir", rig.BrokerDir)
	p.broker = p.started(p.Broker())
}

// loseAHost restores a backup that lacks the newest host, which then shows itself.
func (p *populated) loseAHost() {
	var backup struct{ Records int }
	p.check(json.Unmarshal([]byte(p.run("fleetctl", "backup", "backup", "--dir", rig.BrokerDir, "--json")), &backup))
	host := p.enrol()
	p.lost = p.run("fleetctl", "feed", "--after", fmt.Sprint(backup.Records))
	p.restore("backup")
	if _, err := host.CheckIn(protocol.CheckIn{}); err == nil {
		p.t.Fatal("the restored broker knows the host")
	}
}

func (p *populated) loseEveryHost() {
	p.run("fleetctl", "feed", "--out", "feed")
	p.restore("empty")
}

var placeholder = regexp.MustCompile(`[A-Z]{2,}`)

// expand makes what a row's capitals stand for.
func (p *populated) expand(words []string) []string {
	for i := range words {
		words[i] = placeholder.ReplaceAllStringFunc(words[i], p.provide)
	}
	return words
}

func (p *populated) provide(what string) string {
	p.made++
	name, ek := fmt.Sprint("new-", p.made), fmt.Sprintf("f%063x", p.made)
	switch what {
	case "HOST":
		p.named++
		return fmt.Sprint("ws-", p.named%small)
	case "NEW":
		return name
	case "ADMIN":
		p.run("fleetctl", "admin", "add", name, "--out", name)
		return name
	case "EK":
		return ek
	case "INVITED":
		p.run("fleetctl", "invite", "--ek-hash", ek)
		return ek
	case "CSR":
		return base64.StdEncoding.EncodeToString(p.hosts.NewHost().CSR.Raw)
	case "ID":
		p.waiting = must.Get(p.hosts.NewHost().Request())
		return p.waiting.EnrolID
	case "WORDS":
		p.provide("ID")
		return p.waiting.Fingerprint
	case "ITSWORDS":
		return p.waiting.Fingerprint
	case "LOST":
		return p.lost
	}
	p.t.Fatalf("%s stands for nothing", what)
	return ""
}
