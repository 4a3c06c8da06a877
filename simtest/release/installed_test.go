//go:build release

package release

import (
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"fleetidentity/packaging/helptext"
)

// newServer gives a new container the packages of a checkout in /root/dist, and
// the tools that a user gets from Smallstep.
func newServer(t *testing.T, source string, f format) *container {
	c := boot(t)
	c.run("mkdir dist")
	for _, name := range packages {
		c.put("/root/dist", built(t, source, fmt.Sprintf(f.pattern, name)))
	}
	for _, tool := range []string{"step", "step-ca"} {
		path, err := exec.LookPath(tool)
		check(t, err)
		c.put("/usr/local/bin", path)
	}
	return c
}

// A format is how one kind of package is installed, upgraded and removed.
type format struct{ pattern, install, remove string }

var (
	deb = format{"%s_*_" + runtime.GOARCH + ".deb", "apt-get install -y --reinstall ./dist/*.deb", "apt-get purge -y "}
	// Debian's packages meet the dependencies, which rpm cannot know.
	rpm = format{"%s-*." + arches[runtime.GOARCH].rpm + ".rpm", "rpm --upgrade --replacepkgs --nodeps dist/*.rpm", "rpm --erase "}
)

// testInstalled takes all five packages through their life, with no settings.
func testInstalled(t *testing.T, source string, f format) {
	c := newServer(t, source, f)
	c.run(f.install)
	if started := c.run("systemctl list-units --no-legend --state=active 'fleet*'; find /etc/systemd -name '*fleet*'"); started != "" {
		t.Errorf("installing started or enabled:\n%s", started)
	}
	// The files of the two formats are the same, as testContents shows.
	if f == deb {
		c.checkUnits()
		c.checkManual()
		c.checkCompletions()
		c.checkExports()
	}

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
	c.run(f.install)
	if after := c.run(pid); after == before || after == "0\n" {
		t.Errorf("an upgrade took the broker from process %s to %s", before, after)
	}

	c.run(`fleetctl admin add manager --role manager --server-name localhost --out /etc/fleet-manager/creds
		chown -R fleet-manager /etc/fleet-manager/creds
		printf 'FLEET_MANAGER_%s\n' BROKER=$FLEETCTL_URL CREDS=/etc/fleet-manager/creds NAME=localhost > /etc/fleet-manager/manager.env
		systemctl enable --now fleet-manager`)
	c.until("fleet-manager label desk room=7")
	c.run(f.remove + strings.Join(packages, " "))
	if left := c.run("find /usr /etc/systemd -name '*fleet*'; systemctl list-units --all --no-legend 'fleet*'"); left != "" {
		t.Errorf("a purge left:\n%s", left)
	}
	c.run(f.install + "; systemctl start fleet-broker fleet-manager")
	c.run(h.renew(), "^renewed: desk .host "+id)
	c.run("fleet-manager host desk", `"room": *"7"`)
}

func (c *container) checkUnits() {
	// Some faults, such as an unknown key, are only warnings.
	if said := c.run(`cd /usr/lib/systemd/system
		systemd-analyze verify $(ls -d fleet*.service fleet*.timer | sed 's/@/@1/')`); said != "" {
		c.t.Errorf("systemd-analyze verify:\n%s", said)
	}
	for _, service := range []string{"broker", "step-ca", "manager", "agent", "hostapi", "link"} {
		rating := c.run(fmt.Sprintf("systemd-analyze security --threshold=20 fleet-%s.service | tail -n 1", service))
		c.t.Log(strings.TrimSpace(rating))
	}
}

// checkExports starts the real units, with a plain folder for configfs and no disk.
// Version 2 is slow to get its hosts, and the port has the address of a failed start.
func (c *container) checkExports() {
	c.run(`port=/sys/kernel/config/nvmet/ports/4420
		mount -t tmpfs tmpfs /sys/kernel
		mkdir -p $port/subsystems /run/systemd/system/fleet-export@.service.d
		echo 192.0.2.99 > $port/addr_traddr
		cp /usr/share/fleet/sync.env.example /etc/fleet/sync.env
		printf '%s\n' [Service] ExecStart= 'ExecStart=sh -c "until test -e /run/has-hosts-%i; do sleep 0.1; done"' \
			'ExecStart=/usr/libexec/fleet-export publish %i' > /run/systemd/system/fleet-export@.service.d/test.conf
		systemctl mask --runtime fleet-sync-nvmet@{1,2}.timer
		systemctl start --no-block fleet-export@{1,2}
		touch /run/has-hosts-1
		until ls /run/fleet-export/*root-1; do sleep 0.1; done
		sleep 1; test -z "$(ls $port/subsystems)"
		touch /run/has-hosts-2
		systemctl start fleet-export@{1,2}
		echo offered $(ls $port/subsystems) on $(cat $port/addr_traddr)
		systemctl stop fleet-export@{1,2}
		umount /sys/kernel; rm -r /etc/fleet/sync.env /run/systemd/system/fleet-*; systemctl daemon-reload`,
		`^offered \S+:root-1 \S+:root-2 on 192.0.2.10$`)
}

func (c *container) checkManual() {
	for name := range helptext.Summaries {
		c.run("man "+name, "^SYNOPSIS", "^EXIT STATUS")
	}
	c.run("man fleetctl approve", "--replace", "^EXIT STATUS")
	c.run("man fleet-broker serve", "-admin-listen", "^EXIT STATUS")
	if warnings := c.run("zcat /usr/share/man/man1/fleet* | groff -man -ww -z -Tutf8"); warnings != "" {
		c.t.Errorf("groff:\n%s", warnings)
	}
}

// checkCompletions presses Tab in each shell, which must find the script by itself.
func (c *container) checkCompletions() {
	lines := map[string]string{"fleetctl appr": "approve", "fleetctl approve velv": "velvet", "fleet-enrol ek": "ek-hash", "fleet-broker serve --admin-l": "--admin-listen"}
	for name := range helptext.Summaries {
		lines[name+" --vers"] = "--version"
	}
	var typed string
	var completed, offered []string
	for line, word := range lines {
		typed += " '" + line + "'"
		completed = append(completed, "^"+line[:strings.LastIndex(line, " ")+1]+word+" $")
		offered = append(offered, "^"+line+": "+word+`\b`)
	}
	c.put("/root", "complete.zsh")
	c.run("zsh complete.zsh bash"+typed, completed...)
	c.run("zsh complete.zsh zsh"+typed, completed...)
	c.run(`fish -c 'for line in $argv; echo "$line:" (complete --do-complete $line); end'`+typed, offered...)
}

// testOtherProcessor enrols and renews a host with the arm64 commands alone.
func testOtherProcessor(t *testing.T, source string) {
	c := boot(t)
	c.put("/opt", unpack(t, source, "arm64", packages...)+"/usr/bin", "/usr/bin/qemu-aarch64-static")
	c.run(`for name in $(ls /opt/bin); do
			printf '#!/bin/sh\nexec /opt/qemu-aarch64-static /opt/bin/%s "$@"\n' $name | install /dev/stdin /usr/local/bin/$name
			$name --version
		done
		fleet-broker init --dir broker --name localhost
		systemd-run --unit=broker --service-type=notify fleet-broker serve --dir /root/broker
		echo 'export FLEETCTL_URL=https://localhost:8444 FLEETCTL_CREDS=/root/broker/admin' >> .profile`)
	h := c.newHost("desk", "--url https://localhost:8443 --ca /root/broker/ca.pem")
	h.enrol("fleet-enrol", "fleetctl approve "+exampleWords+" --name desk")
	c.run(h.renew(), "^renewed: desk .host "+h.status("host_id"))
	c.run(`fleetctl admin add manager --role manager --server-name localhost --out creds
		systemd-run --unit=manager --service-type=notify fleet-manager serve --broker $FLEETCTL_URL --creds /root/creds --name localhost
		systemd-run --unit=agent fleet-agent --manager localhost:8445 --ca /root/broker/ca.pem --tpm /root/desk/tpm`)
	c.until("fleet-manager host desk | jq -e .online")
}
