//go:build release

package release

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"fleetidentity/packaging/helptext"
)

// newServer gives a new container the .deb files of a checkout in /root/dist, and
// the tools that a user gets from Smallstep.
func newServer(t *testing.T, source string) *container {
	c := boot(t)
	c.run("mkdir dist")
	for _, name := range packages {
		c.put("/root/dist", built(t, source, name+"_*_"+runtime.GOARCH+".deb"))
	}
	for _, tool := range []string{"step", "step-ca"} {
		path, err := exec.LookPath(tool)
		check(t, err)
		c.put("/usr/local/bin", path)
	}
	return c
}

// testInstalled takes all five packages through their life, with no settings.
func testInstalled(t *testing.T, source string) {
	c := newServer(t, source)
	const install = "apt-get install -y --reinstall ./dist/*.deb"
	c.run(install)
	if started := c.run("systemctl list-units --no-legend --state=active 'fleet*'; find /etc/systemd -name '*fleet*'"); started != "" {
		t.Errorf("installing started or enabled:\n%s", started)
	}
	c.checkUnits()
	c.checkManual()
	c.run(`dracut --quiet --no-kernel --no-hostonly --nostrip --no-compress --modules 'dash base dot1x-macsec' initramfs
		lsinitrd --file usr/bin/fleet-host initramfs | cmp - /usr/bin/fleet-host`)

	// A start before init fails, says why, and leaves a folder that init must not spoil.
	c.fails("systemctl start fleet-broker")
	c.run("systemctl stop fleet-broker")
	c.until("journalctl -u fleet-broker | grep 'run fleet-broker init first'")
	c.run(`fleet-broker init --dir /var/lib/fleet-broker --name localhost
		systemctl enable --now fleet-broker fleet-hostapi
		echo 'export FLEETCTL_URL=https://localhost:8444 FLEETCTL_CREDS=/var/lib/fleet-broker/admin' >> .profile`)
	h := c.newHost("desk", "--url https://localhost:8443 --ca /var/lib/fleet-broker/ca.pem")
	h.enrol("fleet-enrol", "fleetctl approve "+exampleWords+" --name desk")
	id := h.status("host_id")
	c.until("curl -fsS http://127.0.0.1:8447/v1/status")

	const pid = "systemctl show --value -p MainPID fleet-broker"
	before := c.run(pid)
	c.run(install)
	if after := c.run(pid); after == before || after == "0\n" {
		t.Errorf("an upgrade took the broker from process %s to %s", before, after)
	}

	c.run(`fleetctl admin add manager --role manager --server-name localhost --out /etc/fleet-manager/creds
		chown -R fleet-manager /etc/fleet-manager/creds
		printf 'FLEET_MANAGER_%s\n' BROKER=$FLEETCTL_URL CREDS=/etc/fleet-manager/creds NAME=localhost > /etc/fleet-manager/manager.env
		systemctl enable --now fleet-manager`)
	c.until("fleet-manager label desk room=7")
	c.run("apt-get purge -y " + strings.Join(packages, " "))
	if left := c.run("find /usr /etc/systemd -name '*fleet*'; systemctl list-units --no-legend --state=active 'fleet*'"); left != "" {
		t.Errorf("a purge left:\n%s", left)
	}
	c.run(install + "; systemctl start fleet-broker fleet-manager")
	c.run(h.renew(), "^renewed: desk .host "+id)
	c.run("fleet-manager host desk", `"room": *"7"`)
}

func (c *container) checkUnits() {
	// Some faults, such as an unknown key, are only warnings.
	if said := c.run(`cd /usr/lib/systemd/system
		systemd-analyze verify $(ls -d fleet*.service fleet*.timer | sed 's/@/@1/')`); said != "" {
		c.t.Errorf("systemd-analyze verify:\n%s", said)
	}
	for _, service := range []string{"broker", "step-ca", "manager", "agent", "hostapi"} {
		rating := c.run(fmt.Sprintf("systemd-analyze security --threshold=20 fleet-%s.service | tail -n 1", service))
		c.t.Log(strings.TrimSpace(rating))
	}
}

func (c *container) checkManual() {
	for name := range helptext.Summaries {
		c.run("man "+name, "^SYNOPSIS", "^EXIT STATUS")
		c.run(fmt.Sprintf(". /usr/share/bash-completion/completions/%[1]s; complete -p %[1]s", name))
		c.run("test -s " + filepath.Join("/usr/share/zsh/vendor-completions", "_"+name) + " -a -s /usr/share/fish/vendor_completions.d/" + name + ".fish")
	}
	c.run("man fleetctl approve", "--replace", "^EXIT STATUS")
	c.run("man fleet-broker serve", "-admin-listen", "^EXIT STATUS")
	if warnings := c.run("zcat /usr/share/man/man1/fleet* | groff -man -ww -z -Tutf8"); warnings != "" {
		c.t.Errorf("groff:\n%s", warnings)
	}
}
