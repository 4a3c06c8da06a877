//go:build vm

package vm

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"fleetidentity/internal/protocol"
)

func TestFlippedBlock(t *testing.T) {
	site := NewSite(t, Options{Switch: true, BuiltinCA: true})
	site.Host.Enrol("desk-7")
	image := site.Build("1", nil)
	root, err := os.OpenFile(image.Dir+"/root.img", os.O_WRONLY, 0)
	check(t, err)
	// EROFS ignores its first kilobyte, so only dm-verity can notice.
	_, err = root.WriteAt([]byte{1}, 512)
	check(t, err)
	check(t, root.Close())
	site.Switch.Export(image)

	site.Host.Boot(image)
	site.Host.Expect("verity: .* data block 0 is corrupted")
	site.Host.AwaitReboot()
	if strings.Contains(site.Host.Output(), "Switching root") {
		t.Error("the host went on to the altered root")
	}
}

// report is the part of `fleet-manager host` that the scenario reads.
type report struct {
	Online bool
	Status struct {
		Image       string
		SecureBoot  bool `json:"secure_boot"`
		MACsec      bool
		FailedUnits []string `json:"failed_units"`
		Note        string
	}
}

// The agent, from the NVMe root: inventory, orders, a rollout and a revocation.
func TestRollout(t *testing.T) {
	const agents = Services + ":8445"
	site := NewSite(t, Options{Switch: true})
	host := site.Host
	manager := []string{Bin("fleet-manager"), "--dir", site.path("manager")}
	site.Start("manager", append(manager, "serve", "--broker", AdminURL, "--creds", site.Credential("manager", "manager", Services),
		"--name", Services, "--listen", agents, "--report-interval", "2s",
		"--dnsmasq-map", site.BootMap, "--map-reload", fmt.Sprint("kill -HUP ", site.dnsmasq.cmd.Process.Pid))...).Expect("msg=listening")
	await := func(what string, done func(report) bool) (r report) {
		t.Helper()
		Eventually(t, what, func() bool {
			r = report{}
			check(t, json.Unmarshal([]byte(site.Run(append(manager, "host", "desk-7")...)), &r))
			return done(r)
		})
		site.Logf("%s: %+v", what, r)
		return r
	}
	record := host.Enrol("desk-7")
	a := site.Image("A", Vars{"manager": agents})

	host.Boot(a)
	site.Image("B", Vars{"manager": agents})
	host.Up()
	r := await("in the inventory", func(r report) bool { return r.Online && r.Status.Image == "A" })
	if !r.Status.SecureBoot || !r.Status.MACsec || len(r.Status.FailedUnits) > 0 {
		t.Errorf("the host reports %+v", r.Status)
	}
	api := host.Run(`bash -c 'exec 3<>/dev/tcp/127.0.0.1/8447; printf "GET /v1/status HTTP/1.0\r\nHost: 127.0.0.1:8447\r\n\r\n" >&3; cat <&3'`)
	if !strings.Contains(api, record.ID) {
		t.Errorf("fleet-hostapi answers %s", api)
	}
	// The root is everyone's, so the target must fail a write.
	if out, err := host.Try("dd if=/dev/zero of=/dev/$(ls /sys/block/dm-0/slaves) bs=4096 count=1 oflag=direct"); !strings.Contains(out, "error writing") {
		t.Errorf("a write to the root disk: %q, %v", out, err)
	}

	// With the timer off, only the agent can start the check-in.
	host.Run("systemctl stop fleet-renew.timer")
	site.Ctl("rotate", "desk-7")
	Eventually(t, "the rotation", func() bool { return site.Record("desk-7").Rotation.State == protocol.RotationDone })
	site.Logf("rotated")

	host.Run("systemd-run --unit=busy systemd-inhibit --what=shutdown --who=slideshow sleep infinity; until systemd-inhibit --list | grep -q slideshow; do sleep 1; done")
	site.Run(append(manager, "rollout", "start", "B", "--all", "--settle", "2s", "--timeout", "15m")...)
	await("held by an inhibitor", func(r report) bool { return strings.Contains(r.Status.Note, "slideshow") })
	host.Run("systemctl stop --no-block busy")
	host.AwaitReboot()

	host.Boot(a) // the manager's map overrides this
	host.Expect("NBP filename is B/fleet.efi")
	await("on the new image", func(r report) bool { return r.Online && r.Status.Image == "B" })
	site.Run(append(manager, "rollout", "wait", "1")...)

	site.Ctl("revoke", "desk-7", "--reason", "stolen")
	await("cut off", func(r report) bool { return !r.Online })
	host.Expect("fleet-agent.*this host is revoked")
	host.Run("systemctl restart fleet-agent")
	host.Expect("Started fleet-agent")
	host.Expect("fleet-agent.*this host is revoked")
}
