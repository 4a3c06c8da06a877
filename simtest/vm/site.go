//go:build vm

package vm

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"fleetidentity/internal/protocol"
)

// The same in every site. The second VM's side is in switch/files.
const (
	Services   = "10.77.0.1"
	BrokerName = "broker.fleet.internal"
	BrokerURL  = "https://" + BrokerName
	AdminURL   = "https://" + Services + ":8444"
	Target     = "10.77.2.1:4420"
	NQNPrefix  = "nqn.2026-01.internal.fleet"
)

// Options say what a site needs beyond its boot server, nginx and broker.
type Options struct {
	Switch    bool // start the second VM; without it, no host gets past 802.1X
	BuiltinCA bool // the broker's own CA in place of step-ca
}

// A Site is a network with a broker and one workstation, for one scenario.
type Site struct {
	*namespace
	Host    *Machine
	Switch  *Switch  // nil unless asked for
	Broker  *Process // see StartBroker
	CA      string   // the fleet's CA chain, a PEM file
	TFTP    string   // the boot server's folder
	BootMap string   // the folder for fleet-manager's --dnsmasq-map

	began   time.Time
	dnsmasq *Process
}

// NewSite starts a site that lasts until the end of the test, and lets the test
// run beside others.
func NewSite(t *testing.T, options Options) *Site {
	t.Helper()
	awaitTurn(t)
	_, err := build()
	check(t, err)
	s := &Site{namespace: newNamespace(t), began: time.Now()}
	s.CA, s.TFTP, s.BootMap = s.path("broker/ca.pem"), s.path("tftp"), s.path("bootmap")
	s.Run("mkdir", s.TFTP)
	s.Run("openssl", "pkey", "-in", firmwareKey, "-passin", "pass:snakeoil", "-out", "db.key")
	s.wire()
	s.startDnsmasq()
	s.Host = s.NewMachine()
	s.Run(Bin("fleet-broker"), "init", "--dir", "broker", "--name", BrokerName, "--name", Services)
	if !options.BuiltinCA {
		s.startStepCA()
	}
	s.StartBroker()
	s.startNginx()
	if options.Switch {
		s.Switch = s.startSwitch()
	}
	return s
}

// Logf logs a step with the time since the site was made.
func (s *Site) Logf(format string, args ...any) {
	s.t.Helper()
	s.t.Logf("%5.1fs %s", time.Since(s.began).Seconds(), fmt.Sprintf(format, args...))
}

func (s *Site) path(name string) string { return filepath.Join(s.Dir, name) }

func (s *Site) wire() {
	// group_fwd_mask 8 lets EAPOL across the bridge.
	s.Run("ip", "-batch", write(s.t, s.path("network"), `link set lo up
link add preauth address 02:77:00:00:01:01 type bridge group_fwd_mask 8 forward_delay 0 mcast_snooping 0
address add 10.77.1.1/24 dev preauth
link set preauth up
tuntap add desk7 mode tap
link set desk7 master preauth up
tuntap add port mode tap
link set port master preauth up
tuntap add uplink mode tap
address add 10.77.0.1/24 dev uplink
link set uplink up
route add 10.77.2.0/24 via 10.77.0.2
`))
	s.Run("nft", "-f", checkout("deploy/nftables/preauth.nft"))
	// lldpd changes its user, which cancels the kill that ends the rest. The end of
	// its PID namespace's first process does not miss it.
	s.Start("lldpd", "unshare", "--pid", "--kill-child", "sh", "-c", `"$@" & wait`, "sh", "lldpd", "-d", "-I", "desk7", "-u", s.path("lldpd.sock"), "-O", write(s.t, s.path("lldpd.conf"),
		"configure system hostname floor-2\nconfigure lldp portidsubtype ifname\nconfigure lldp tx-interval 2\n"))
}

func (s *Site) startDnsmasq() {
	s.dnsmasq = s.Start("dnsmasq", "dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--no-ping",
		"--leasefile-ro", "--dhcp-authoritative", "--dhcp-range=10.77.1.100,10.77.1.199,1h",
		"--local=/fleet.internal/", "--host-record="+BrokerName+","+Services,
		"--enable-tftp", "--tftp-root="+s.TFTP, "--dhcp-optsfile="+write(s.t, s.path("default-image"), ""),
		"--dhcp-hostsfile="+write(s.t, s.BootMap+"/hosts", ""), "--dhcp-optsfile="+write(s.t, s.BootMap+"/options", ""))
	s.dnsmasq.Expect("read .*default-image")
}

// serveBoot makes file the UKI of each host that BootMap does not name.
func (s *Site) serveBoot(file string) {
	write(s.t, s.path("default-image"), "option:bootfile-name,"+file+"\n")
	s.dnsmasq.read = len(s.dnsmasq.Output())
	check(s.t, s.dnsmasq.cmd.Process.Signal(syscall.SIGHUP))
	s.dnsmasq.Expect("read .*default-image")
}

func (s *Site) startStepCA() {
	const url = "https://127.0.0.1:9000"
	password := write(s.t, s.path("step-password"), "bench")
	s.Run("env", "STEPPATH="+s.path("step"), "step", "ca", "init", "--name", "Bench", "--dns", "127.0.0.1", "--address", "127.0.0.1:9000",
		"--provisioner", "admin", "--deployment-type", "standalone", "--password-file", password)
	config := s.path("step/config/ca.json")
	s.Run(Bin("fleetctl"), "ca", "step-ca", "--dir", "broker", "--config", config, "--ca-url", url, "--only")
	s.Start("step-ca", "env", "STEPPATH="+s.path("step"), "step-ca", config, "--password-file", password)
	s.AwaitPort("127.0.0.1:9000")
}

// StartBroker starts the broker, or restarts it, with more flags for serve.
func (s *Site) StartBroker(flags ...string) {
	s.t.Helper()
	if s.Broker != nil {
		s.Broker.Kill()
	}
	s.Broker = s.Start("broker", append([]string{Bin("fleet-broker"), "serve", "--dir", "broker",
		"--listen", "127.0.0.1:8443", "--admin-listen", Services + ":8444", "--proxy", "127.0.0.1/32",
		"--ek-roots", s.path("vendor/swtpm-localca-rootca-cert.pem"), "--ek-roots", s.path("vendor/issuercert.pem")}, flags...)...)
	s.Broker.Expect("msg=listening")
}

// startNginx runs deploy/nginx/fleet.conf, with its two folders moved into the site's.
func (s *Site) startNginx() {
	creds := s.Credential("nginx", "service", BrokerName, Services)
	s.Run(Bin("fleetctl"), "--url", AdminURL, "--creds", creds, "sync", "cert", "--out", s.path("nginx"), "--server-name", BrokerName, "--server-name", Services)
	server := strings.NewReplacer("/var/lib/fleet/cert", s.Dir, "/etc/fleet", s.path("broker")).Replace(read(s.t, checkout("deploy/nginx/fleet.conf")))
	s.Start("nginx", "nginx", "-e", "stderr", "-c", write(s.t, s.path("nginx.conf"),
		"daemon off; master_process off; pid "+s.path("nginx.pid")+"; events {} http { access_log /dev/stdout;\n"+server+"}"))
	s.AwaitPort(Services + ":443")
}

// AwaitPort waits until something in the site listens on a TCP address.
func (s *Site) AwaitPort(address string) {
	s.t.Helper()
	Eventually(s.t, address, func() bool {
		conn, err := s.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
}

// Ctl runs fleetctl as the first admin.
func (s *Site) Ctl(args ...string) string {
	s.t.Helper()
	return s.Run(append([]string{Bin("fleetctl"), "--url", AdminURL, "--creds", s.path("broker/admin")}, args...)...)
}

// Credential has the broker issue one, and returns its folder.
func (s *Site) Credential(name, role string, serverNames ...string) string {
	s.t.Helper()
	dir := s.path("creds-" + name)
	args := []string{"admin", "add", name, "--role", role, "--out", dir}
	for _, serverName := range serverNames {
		args = append(args, "--server-name", serverName)
	}
	s.Ctl(args...)
	return dir
}

// Hosts is `fleetctl hosts`.
func (s *Site) Hosts() (hosts []protocol.Host) {
	s.t.Helper()
	check(s.t, json.Unmarshal([]byte(s.Ctl("hosts", "--json")), &hosts))
	return hosts
}

// Record is what the broker holds about the host with this name.
func (s *Site) Record(name string) protocol.Host {
	s.t.Helper()
	for _, host := range s.Hosts() {
		if host.Name == name {
			return host
		}
	}
	s.t.Fatalf("the broker has no host %s", name)
	return protocol.Host{}
}

// Approve waits for six words from a guest's console or from fleet-enrol, and
// types them into fleetctl.
func (s *Site) Approve(from *Process, name string) protocol.Host {
	s.t.Helper()
	s.Ctl(append([]string{"approve", "--name", name}, from.Words()...)...)
	s.Logf("approved %s", name)
	return s.Record(name)
}

// Words waits for the next six words that a host shows.
func (p *Process) Words() []string {
	p.t.Helper()
	return strings.Fields(p.Expect(`fingerprint:((?: [a-z]+){6})\s`)[1])
}
