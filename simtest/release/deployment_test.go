//go:build release

package release

import (
	"fmt"
	"strings"
	"testing"

	"fleetidentity/simtest/markdown"
)

// A site is the server of docs/deployment.md, with its first host.
type site struct {
	*container
	first *host
}

const (
	viaNginx  = "--url https://broker.fleet.internal --ca /etc/fleet/ca.pem"
	eapolTest = `eapol_test -t 10 -a 192.0.2.10 -s "$(grep -oP 'secret = \K.*' /etc/fleet/freeradius/clients.conf)"`
)

// deploy follows the page, and tries each part as the rest of a site would.
func deploy(t *testing.T, source string, p *markdown.Page) *site {
	s := &site{container: newServer(t, source, deb)}
	next := func(heading string, patterns ...string) { t.Helper(); s.run(p.Next(t, heading), patterns...) }

	next("Install")
	next("The broker")
	next("The broker")
	next("The broker", `^Problems: +none`)
	s.run("jq -c '[.authority.provisioners[].name] | sort' /var/lib/fleet-step-ca/config/ca.json", `^\["fleet-host","fleet-server"\]$`)
	next("nginx")
	s.run("openssl x509 -noout -issuer -in /var/lib/fleet/cert/nginx/server.pem", "Fleet Intermediate CA")
	next("RADIUS")
	s.supplicant("probe")
	s.until(s.signIn("probe"))
	// MACsec needs both ends to give the key the same name, which TLS 1.3 derives in another way.
	s.run(`sed 's/^}/phase1="tls_disable_tlsv1_3=0"\n}/' probe.conf > modern.conf`)
	for name, version := range map[string]string{"probe": "1.2", "modern": "1.3"} {
		s.run(eapolTest+" -e -c "+name+".conf", "Using TLS version TLSv"+version, "Session-Id matches EAP-Key-Name")
	}

	// The checkout is on this machine, so the server's paths get a prefix.
	in := strings.NewReplacer("~/", s.path("/root/"), "$HOME/", s.path("/root/"), "/etc/fleet/ca.pem", s.path("/var/lib/fleet-broker/ca.pem"), "=/srv/", "="+s.path("/srv/"))
	run(t, source, "bash", "-ec", in.Replace(p.Next(t, "The image")))
	next("The boot server")
	s.run("curl -sS --tftp-blksize 8192 tftp://192.0.2.10/1/fleet.efi | cmp - /srv/fleet/1/fleet.efi")
	// The network behind MACsec is as a rule another subnet.
	s.fails("journalctl --invocation=0 -u dnsmasq | grep 'limited to local subnets'", `\A\z`)

	s.run("apt-get install -y ./dist/fleet-host_*.deb")
	s.first = s.newHost("first", viaNginx)
	s.first.enrol("fleet-enrol", p.Next(t, "The first host"), `^studio-1 +\w+ +active`)
	s.run(s.first.renew(), "^renewed: studio-1")

	next("The console", `^http://localhost:8446/register#\S+$`)
	s.run("curl -fsS http://localhost:8446/register", "(?i)passkey")
	// From inside its sandbox the manager may reload dnsmasq, and no more.
	s.until("journalctl -u dnsmasq | grep Reloaded")
	s.fails("systemd-run --wait --pipe --collect --uid=fleet-manager systemctl stop dnsmasq", "authentication required")
	next("The console")
	s.until("journalctl -u dnsmasq | grep 'read /var/lib/fleet-boot-map/hosts'")
	s.run("systemd-run --unit=agent fleet-agent --manager manager.fleet.internal:8445 --image-version 1 --tpm /root/first/tpm")
	s.until("fleet-manager host studio-1 | jq -e .online")
	s.run("systemctl stop agent")
	s.quiet()

	// An upgrade must not set the jobs off while it restarts the broker: they would stay failed for an hour.
	const triggered = "systemctl show --value -p LastTriggerUSecMonotonic fleet-sync-cert@nginx.timer"
	before := s.run(triggered, `^[1-9]`)
	s.run("apt-get install -y --reinstall ./dist/fleet-broker_*.deb")
	if after := s.run(triggered); after != before {
		t.Errorf("an upgrade moved the timer's last run from %s to %s", before, after)
	}

	next("Back up")
	s.run("stat -c %a /var/backups/fleet-*", `\A600\n600\n\z`)

	// All of it comes back by itself.
	s.reboot()
	s.run("for unit in fleet-{broker,step-ca,manager} fleet-sync-{crl,cert@nginx,cert@freeradius}.timer nginx dnsmasq; do systemctl is-active $unit; done")
	s.first.powerOn()
	s.run(s.first.renew(), "^renewed: studio-1")
	s.until(s.signIn("probe"))
	s.until("systemctl show --value -p NextElapseUSecMonotonic fleet-sync-{crl,cert@nginx}.timer | grep -c ^[1-9] | grep -x 2")
	s.run("systemctl list-units --failed --no-legend 'fleet*'", `\A\z`)
	return s
}

// quiet fails the test if a unit has failed, or one of our servers has complained.
func (s *site) quiet() {
	s.t.Helper()
	if said := s.run(`systemctl list-units --failed --no-legend 'fleet*' nginx.service freeradius.service dnsmasq.service
		journalctl -u fleet-broker -u fleet-manager | grep -E 'level=(WARN|ERROR)' || true`); said != "" {
		s.t.Errorf("after the walk:\n%s", said)
	}
}

// supplicant enrols a key in a file, through nginx, for eapol_test to sign in with.
func (s *site) supplicant(name string) {
	s.t.Helper()
	s.run(strings.ReplaceAll(`
		broker() { curl -fsS --cacert /etc/fleet/ca.pem "https://broker.fleet.internal/enrol/$1" "${@:2}"; }
		openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj / -keyout NAME.key -out NAME.csr
		jq -n --rawfile csr NAME.csr '{$csr}' | broker request --json @- > NAME.json
		fleetctl approve $(jq -r .fingerprint NAME.json) --name NAME
		broker "status/$(jq -r .enrol_id NAME.json)" | jq -r .cert > NAME.pem
		printf '%s\n' 'network={' key_mgmt=IEEE8021X eap=TLS 'identity="NAME"' 'ca_cert="/etc/fleet/ca.pem"' \
			'domain_match="radius.fleet.internal"' 'client_cert="NAME.pem"' 'private_key="NAME.key"' '}' > NAME.conf`, "NAME", name))
}

// signIn is a script that succeeds if RADIUS lets the supplicant in.
func (s *site) signIn(name string) string {
	return eapolTest + " -c " + name + ".conf | tail -n 40"
}

// refused waits until RADIUS refuses the supplicant as revoked, and not for being down.
func (s *site) refused(name string) {
	s.t.Helper()
	s.until(fmt.Sprintf("! %s > eap.log; cat eap.log; grep -q EAP-FAILURE eap.log", s.signIn(name)))
}
