//go:build !noenrol

package identity_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"fleetidentity/host/internal/identity"
	"fleetidentity/host/internal/tpm"
	"fleetidentity/host/internal/tpm/tpmtest"
	"fleetidentity/internal/protocol"
	"fleetidentity/simtest/must"
)

var seeds = flag.Int("seeds", 6, "how many histories TestModel lives through")

// TestModel lives through random histories, and holds the rules after every event.
func TestModel(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := &model{rig: enrolled(t), random: rand.New(rand.NewPCG(uint64(seed), 0)), keys: map[string]bool{}}
			m.keys[m.healthy().Key.ID()] = true
			m.chip.NVBuffer = pick(m, 256, 512, 768, 1024)
			m.chip.Plant(bystander, false)
			defer func() {
				if t.Failed() {
					t.Log(strings.Join(m.history, "\n"))
				}
			}()
			for range 80 {
				pick(m, m.order, m.order, m.wait, m.accident, m.run, m.run, m.run)()
				m.holdRules()
			}
			m.heal()
		})
	}
}

const bystander = 0x81000001

type model struct {
	*rig
	random   *rand.Rand
	history  []string
	keys     map[string]bool // that the TPM has ever held
	password bool
}

func pick[T any](m *model, from ...T) T { return from[m.random.IntN(len(from))] }

func (m *model) log(event ...any) { m.history = append(m.history, fmt.Sprint(event...)) }

// order may be refused, as when a revoked host is to rotate.
func (m *model) order() {
	act := pick(m, protocol.ActRotate, protocol.ActRotate, protocol.ActRotate, protocol.ActReenrol, protocol.ActReenrol, protocol.ActAllow, protocol.ActRevoke, protocol.ActRetire)
	err := m.broker.Admin(protocol.AdminAct, protocol.Act{}, nil, m.hostID, act)
	if m.log(act, ": ", err); protocol.CodeOf(err) == "" {
		m.ok(err)
	}
}

func (m *model) wait() {
	d := pick(m, time.Hour, time.Hour, 25*time.Hour, 25*time.Hour, 19*day, 35*day, 220*day)
	m.log("wait ", d)
	m.broker.Advance(d)
}

func (m *model) accident() {
	index := pick[uint32](m, tpmtest.Main, tpmtest.Backup)
	switch what := pick(m, "restart", "lose", "lose", "password", "clock"); what {
	case "restart":
		m.log(what)
		m.broker.Restart()
	case "lose":
		m.log("lose ", index&1)
		m.chip.Undefine(index)
	case "password":
		m.password = !m.password
		m.log("password ", m.password)
		m.chip.SetOwnerPassword(map[bool]string{true: "secret"}[m.password])
	case "clock":
		m.clock = pick(m, m.broker.Now, m.broker.Now, func() time.Time { return time.Unix(0, 0) }, func() time.Time { return time.Unix(4e9, 0) })
		m.log("clock ", m.clock().Year())
	}
}

func (m *model) run() {
	before, record := m.read(), m.record()
	ordered := record.Reenrol != nil && record.Reenrol.ExpiresAt.After(m.broker.Now())
	absent := m.random.IntN(3) == 0
	m.admin = func(words string) {
		if !ordered {
			m.Fatal("words on the screen, with no order")
		} else if absent {
			m.cancel()
		} else {
			m.approve(words)
		}
	}
	goal := pick(m, timer, firstBoot, offline, identity.Goal{Force: true}, identity.Goal{LinkInUse: true}, identity.Goal{LinkInUse: true})
	if before.Candidate != nil && m.random.IntN(2) == 0 {
		goal.Accepted = before.Candidate.Key.ID()
	}
	kind := pick(m, faults...)
	n := m.random.IntN(map[bool]int{true: 120, false: 10}[kind == cutBefore || kind == cutAfter])
	approvals := m.approvals
	m.requests = 0
	var err error
	struck := m.strike(kind, n, func() { _, err = m.try(goal) })
	m.log(fmt.Sprintf("run %+v, %s %d (%v), admin absent %v: %v", goal, kind, n, struck, absent, err))

	after, now := m.read(), m.record()
	expected := protocol.CodeOf(err) != "" || absent && errors.Is(err, context.Canceled) || errors.Is(err, identity.ErrNoCertificate) || m.password && errors.Is(err, tpm.ErrOwnerAuth)
	if err != nil && !struck && !expected {
		m.Fatalf("a run with no fault failed: %v", err)
	}
	if healthy := before.Current != nil && !before.Changing() && before.Current.ValidAt(m.clock()); m.requests > 0 && (goal.Offline || goal.IfNeeded && healthy) {
		m.Fatal("a healthy boot needed the broker")
	}
	// Only the last copy of a host with a password, about to run out, is ever put at risk.
	living := func(p *identity.Pair) bool { return p != nil && p.Key.ID() == record.Key }
	if (living(before.Current) || living(before.Candidate)) && after.Current == nil && after.Candidate == nil && !m.password {
		m.Fatal("the run destroyed the last good copy")
	}
	if record.State != protocol.StateActive && record.State != protocol.StateExpired && m.approvals == approvals && (now.State != record.State || now.Serial != record.Serial) {
		m.Fatal("a barred host came back with no approval")
	}
	if goal.LinkInUse && goal.Accepted == "" && m.approvals == approvals && now.Key != record.Key {
		m.Fatal("a receipt went before the link had accepted the key")
	}
	for _, key := range must.Get(m.tpm().Read()).Keys {
		if key != nil && !m.keys[key.ID()] && !ordered && (record.Rotation == nil || record.Rotation.State != protocol.RotationRequested && record.Rotation.State != protocol.RotationIssued) {
			m.Fatal("a new key, with no order")
		}
		m.keys[key.ID()] = true
	}
}

func (m *model) holdRules() {
	var hosts []protocol.Host
	m.ok(m.broker.Admin(protocol.AdminHosts, nil, &hosts))
	equal(m, "hosts", len(hosts), 1)
	keys := must.Get(m.tpm().Read()).Keys
	if hosts[0].Key != keys[0].ID() && hosts[0].Key != keys[1].ID() {
		m.Fatal("the key that the broker knows is not in the TPM")
	}
	if pair, _ := m.read().Pair(); pair != nil {
		equal(m, "host ID", pair.HostID, m.hostID)
	}
	equal(m, "another program's key is still there", slices.Contains(m.chip.Persistent(), bystander), true)
}

// heal checks that no history needs more than an admin at a keyboard.
func (m *model) heal() {
	m.log("heal")
	m.admin = m.approve
	m.chip.SetOwnerPassword("")
	switch m.record().State {
	case protocol.StateRevoked, protocol.StateRetired:
		m.act(protocol.ActReenrol)
	case protocol.StateExpired:
		m.act(protocol.ActAllow)
	}
	m.sync(timer)
	m.healthy()
}
