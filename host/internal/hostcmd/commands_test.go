//go:build !noenrol

package hostcmd_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/host/internal/enrolcmd"
	"fleetidentity/host/internal/hostcmd"
	"fleetidentity/host/internal/identity"
	"fleetidentity/host/internal/renewcmd"
	"fleetidentity/host/internal/status"
	"fleetidentity/host/internal/tpm/tpmtest"
	"fleetidentity/internal/protocol"
)

// machine runs both commands in this process. Its admin approves any words that they print.
type machine struct {
	*testing.T
	broker      *brokertest.Broker
	chip        *tpmtest.Chip
	dir, socket string
	out         bytes.Buffer
	onWords     func()
	wakes       int
}

func newMachine(t *testing.T) *machine {
	m := &machine{T: t, broker: brokertest.Start(t, brokertest.Options{}), dir: t.TempDir(), onWords: func() {}}
	m.socket = filepath.Join(m.dir, "s")
	m.chip = tpmtest.Listen(t, m.socket)
	return m
}

func (m *machine) ok(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}

var words = regexp.MustCompile(`fingerprint: (.*)\n`)

func (m *machine) Write(p []byte) (int, error) {
	if shown := words.FindSubmatch(p); shown != nil {
		m.onWords()
		var pending []protocol.Pending
		m.ok(m.broker.Admin(protocol.AdminPending, nil, &pending))
		m.ok(m.broker.Admin(protocol.AdminApprove, protocol.Approval{Words: string(shown[1]), Name: "ws-1"}, nil, pending[0].ID))
	}
	return m.out.Write(p)
}

// run checks a command line's exit code and output, and returns the output.
func (m *machine) run(line string, code int, pattern string) []byte {
	m.Helper()
	m.out.Reset()
	name, rest, _ := strings.Cut(strings.ReplaceAll(line, "DIR", m.dir), " ")
	args := append([]string{"--tpm", m.socket, "--url", m.broker.URL, "--ca", m.broker.CAFile}, strings.Fields(rest)...)
	system := hostcmd.System{Out: m, Err: m, LinkStatus: filepath.Join(m.dir, "status.json"), WakeLink: func() error { m.wakes++; return nil }}
	got := map[string]func(hostcmd.System, []string) int{"fleet-enrol": enrolcmd.Run, "fleet-renew": renewcmd.Run}[name](system, args)
	if got != code || !regexp.MustCompile("(?s)"+pattern).Match(m.out.Bytes()) {
		m.Fatalf("%s: exit code %d, want %d and %q:\n%s", line, got, code, pattern, &m.out)
	}
	return m.out.Bytes()
}

func (m *machine) act(act string) {
	m.Helper()
	m.ok(m.broker.Admin(protocol.AdminAct, nil, nil, "ws-1", act))
}

func (m *machine) record() (h protocol.Host) {
	m.Helper()
	m.ok(m.broker.Admin(protocol.AdminHost, nil, &h, "ws-1"))
	return h
}

func TestALife(t *testing.T) {
	m := newMachine(t)
	m.run("fleet-enrol status --json", 0, `"state": "empty"`)
	m.run("fleet-enrol doctor", 0, `ok +TPM +2\.0.*ok +identity +none yet.*note +EK.*ok +broker`)
	m.run("fleet-renew", hostcmd.ExitNoIdentity, "not enrolled")
	if len(m.chip.Persistent())+len(m.chip.Indices()) > 0 {
		t.Fatal("the TPM was changed")
	}
	hash := strings.TrimSpace(string(m.run("fleet-enrol ek-hash", 0, `^[0-9a-f]{64}\n$`)))
	m.run("fleet-enrol context --json --wait 0", 0, `"ek_hash": "`+hash)

	m.run("fleet-enrol", 0, `^fingerprint: (\w+ ){5}\w+\nMAC .*\nenrolled: ws-1 \(host [0-9a-f]{32}\)`)
	var got map[string]any
	m.ok(json.Unmarshal(m.run("fleet-enrol status --json", 0, ""), &got))
	h := m.record()
	for field, want := range map[string]any{
		"state": "enrolled", "host_id": h.ID, "serial": h.Serial, "not_after": h.NotAfter.UTC().Format(time.RFC3339),
		"hostnqn": "nqn.2026-01.internal.fleet:host-" + h.ID, "copies": 2.0,
	} {
		if got[field] != want {
			t.Errorf("%s: got %v, want %v", field, got[field], want)
		}
	}
	m.run("fleet-enrol --url=", 0, "^up to date")
	m.run("fleet-enrol --initramfs", 0, "^$")
	m.run("fleet-renew", 0, "^up to date")
	m.run("fleet-renew --force", 0, "^renewed")
	m.chip.Undefine(tpmtest.Main)
	m.run("fleet-enrol status", 0, "copies +1 of 2")
	m.run("fleet-enrol doctor", 0, "note +identity +one copy")
	m.run("fleet-renew", 0, "^repaired")
	m.act(protocol.ActRotate)
	m.run("fleet-renew", 0, "^new key in use")
	m.act(protocol.ActRevoke)
	m.run("fleet-renew", hostcmd.ExitRefused, "was revoked")

	m.act(protocol.ActReenrol)
	notice := filepath.Join(m.dir, filepath.Base(identity.NoticePath))
	m.onWords = func() {
		if text, err := os.ReadFile(notice); !regexp.MustCompile(`"words":"(\w+ ){5}\w+"`).Match(text) {
			t.Errorf("the notice: %s, %v", text, err)
		}
	}
	m.run("fleet-renew --service DIR", 0, `^<2>fingerprint: .*new key in use: ws-1 \(host `+h.ID)
	if _, err := os.Stat(notice); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the notice is still there: %v", err)
	}

	m.broker.Stop()
	m.run("fleet-renew", hostcmd.ExitBroker, "cannot reach the broker")
	m.run("fleet-enrol doctor --json", hostcmd.ExitBroker, `"check": "broker",\s+"result": "fail"`)
	m.chip.Evict(tpmtest.Home)
	m.run("fleet-enrol status", 0, "state +no-key")
	m.run("fleet-enrol", hostcmd.ExitNoIdentity, "certificate but not its key")
}

func TestBesideFleetLink(t *testing.T) {
	m := newMachine(t)
	m.run("fleet-enrol", 0, "")
	old := m.record().Key
	m.ok(status.Write(filepath.Join(m.dir, "status.json"), status.Status{Dot1X: true, Alert: &protocol.Alert{Code: "dot1x-refused"}}))
	m.run("fleet-renew", 0, "^up to date")
	m.act(protocol.ActRotate)
	m.run("fleet-renew", 0, "^new key waits for 802.1X")
	m.ok(os.WriteFile(filepath.Join(m.dir, "status.json"), []byte(`{"version":99}`), 0o600))
	if h := m.record(); h.Alert == nil || m.wakes != 1 {
		t.Errorf("alert %v, %d wakes", h.Alert, m.wakes)
	}
	m.run("fleet-renew", 0, "^new key waits for 802.1X")
	if m.record().Key != old {
		t.Error("the receipt was sent")
	}
	m.ok(status.Write(filepath.Join(m.dir, "status.json"), status.Status{}))
	m.run("fleet-renew", 0, "^new key in use")

	// A certificate that is renewed during a re-enrolment reaches the link before the approval.
	m.act(protocol.ActReenrol)
	m.wakes = 0
	m.onWords = func() {
		if m.wakes == 0 {
			t.Error("fleet-link was not woken")
		}
	}
	m.run("fleet-renew --force", 0, "new key in use")
}

func TestOwnerPassword(t *testing.T) {
	m := newMachine(t)
	m.chip.SetOwnerPassword("secret")
	m.run("fleet-enrol doctor", hostcmd.ExitTPM, "fail +owner .*--owner-auth")
	m.run("fleet-enrol", hostcmd.ExitTPM, "owner password")
	m.run("fleet-enrol --owner-auth DIR/password", hostcmd.ExitTPM, "no such file")
	m.ok(os.WriteFile(filepath.Join(m.dir, "password"), []byte("secret\n"), 0o600))
	m.run("fleet-enrol --owner-auth DIR/password", 0, "enrolled")
	m.run("fleet-enrol doctor", 0, "note +owner")
	m.act(protocol.ActRotate)
	m.run("fleet-renew --service DIR", hostcmd.ExitAlert, "needs attention: cannot make the next key")
	since := m.record().Alert.Since
	m.broker.Advance(time.Hour)
	m.run("fleet-renew --service DIR", hostcmd.ExitAlert, "")
	if !m.record().Alert.Since.Equal(since) {
		t.Error("the alert was cleared while it held")
	}
	m.run("fleet-renew --service DIR --owner-auth DIR/password", 0, "^new key in use")
	if alert := m.record().Alert; alert != nil {
		t.Errorf("alert %+v", alert)
	}
}

func TestMistakes(t *testing.T) {
	m := newMachine(t)
	other := brokertest.Start(t, brokertest.Options{})
	m.run("fleet-enrol --help", 0, "^Usage: fleet-enrol.*Exit codes")
	m.run("fleet-renew --version", 0, "^fleet-renew dev\n$")
	for line, pattern := range map[string]string{
		"fleet-enrol stats":               `unknown command "stats"`,
		"fleet-enrol status extra":        `unexpected argument "extra"`,
		"fleet-renew now":                 `unexpected argument "now"`,
		"fleet-renew --froce":             "-froce",
		"fleet-enrol --url=":              "rd.fleet.enrol_url",
		"fleet-enrol --url 127.0.0.1:1":   "must be https://",
		"fleet-enrol --ca DIR/none":       "CA bundle",
		"fleet-enrol --handle 0x81010001": "cannot hold the key",
	} {
		m.run(line, hostcmd.ExitUsage, pattern)
	}
	if len(m.chip.Persistent()) > 0 {
		t.Fatal("the TPM was changed")
	}
	m.run("fleet-enrol status --tpm DIR/none", hostcmd.ExitTPM, "no TPM found")
	m.run("fleet-enrol context --wait 0 --tpm DIR/none", 0, "no EK hash: no TPM found.*serial")
	filled := m.chip.Fill()
	m.run("fleet-enrol doctor", hostcmd.ExitTPM, "fail +room")
	for _, index := range filled {
		m.chip.Undefine(index)
	}
	m.chip.Plant(tpmtest.Home, false)
	m.run("fleet-enrol status", hostcmd.ExitTPM, "not ours.*0x81000100")
	m.run("fleet-enrol doctor", hostcmd.ExitTPM, "fail +handles")
	m.run("fleet-enrol --handle 0x81000200 --ca "+other.CAFile, hostcmd.ExitBroker, "not this fleet's broker")
	m.run("fleet-enrol status --handle 0x81000200", 0, "no-certificate")
	m.run("fleet-enrol --handle 0x81000200", 0, "enrolled")
}

// Were the guard gone, the missing bundle would end the run before it touched the network.
func TestGateRefusesOutsideAnInitramfs(t *testing.T) {
	m := newMachine(t)
	m.run("fleet-enrol --initramfs --ca DIR/none", hostcmd.ExitUsage, "runs only in an initramfs")
	if len(m.chip.Persistent())+len(m.chip.Indices()) > 0 {
		t.Error("the TPM was changed")
	}
}
