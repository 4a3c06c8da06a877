//go:build vm

package vm

import (
	"strings"
	"testing"

	"fleetidentity/internal/protocol"
)

// reenrolRunning re-enrols through the sandboxed service, with the root disk in use.
func (d *desk) reenrolRunning(t *testing.T) {
	old := d.Record(deskName)
	d.Ctl("reenrol", deskName)
	d.Host.Run("systemctl start --no-block fleet-renew.service")
	words := d.Host.Words()
	// The bench copies the whole journal to the console. An image shows only the kernel's gravest lines.
	shown := strings.Join(words, " ")
	d.Host.Run("until dmesg --level crit | grep -q '" + shown + "'; do sleep 0.2; done; grep -q '" + shown + "' /run/fleet-renew/notice.json")
	now := d.approveAgain(t, old, words)
	d.awaitOffered(t, now.Serial)
	d.Switch.Run("hostapd_cli raw EAPOL_REAUTH " + MAC)
	Eventually(t, "802.1X to accept the new key", func() bool { return d.link().Serial == now.Serial })
	d.Host.Run("while [ -e /run/fleet-renew/notice.json ]; do sleep 0.2; done")
}

// reenrolRevoked brings a revoked host back from its splash screen.
func (d *desk) reenrolRevoked(t *testing.T) {
	old := d.Record(deskName)
	if old.State != protocol.StateRevoked {
		d.revocation(t)
	}
	d.Ctl("reenrol", deskName)
	words := d.Host.Words()
	d.Host.Expect("Serial " + Serial) // which only root could read, but for fleet-link stage
	Eventually(t, "six words on the screen", func() bool { return wordsOnScreen(readScreen(t, d.Host.Screenshot("re-enrol"))) == 6 })
	d.approveAgain(t, old, words)
	d.recovers()
	d.Host.Up()
	d.Host.Run(reader)
	d.expect(t, "cat /sys/class/nvme/nvme0/hostnqn", d.hostNQN())
}

func (d *desk) approveAgain(t *testing.T, old protocol.Host, words []string) protocol.Host {
	t.Helper()
	d.Ctl(append([]string{"approve"}, words...)...)
	now := d.Record(deskName)
	if now.ID != old.ID || now.Key == old.Key || now.State != protocol.StateActive {
		t.Fatalf("was %+v, is %+v", old, now)
	}
	d.Switch.Sync()
	return now
}
