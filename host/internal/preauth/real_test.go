//go:build realparts

package preauth

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"fleetidentity/host/internal/machine"
)

// TestRealNetworks runs each case in a process with a network of its own, all at
// once, against dnsmasq and lldpd. It needs root.
func TestRealNetworks(t *testing.T) {
	cases := map[string]func(*lab){
		"LateCarrier": lateCarrier, "BlockedPort": blockedPort, "RoutesAndNames": routesAndNames,
		"Renewal": renewal, "WrongNetworks": wrongNetworks, "LLDP": switchPort,
	}
	if name := os.Getenv("PREAUTH_CASE"); name != "" {
		l := &lab{T: t}
		l.sh("mount --make-rprivate /; mount -t tmpfs tmpfs /run; mount -t sysfs sysfs /sys; ip link set lo up; echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter")
		cases[name](l)
		return
	}
	var all sync.WaitGroup
	for name := range cases {
		all.Go(func() {
			t.Run(name, func(t *testing.T) {
				// As the first process of a PID namespace, it takes its daemons with it.
				cmd := exec.Command(os.Args[0], "-test.run=^TestRealNetworks$", "-test.timeout=3m")
				cmd.Env = append(os.Environ(), "PREAUTH_CASE="+name)
				cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID}
				if out, err := cmd.CombinedOutput(); err != nil {
					t.Errorf("%v\n%s", err, out)
				}
			})
		})
	}
	all.Wait()
}

type lab struct{ *testing.T }

func (l *lab) sh(format string, args ...any) string {
	l.Helper()
	out, err := exec.Command("sh", "-ec", fmt.Sprintf(format, args...)).CombinedOutput()
	if err != nil {
		l.Fatalf("%s: %v\n%s", fmt.Sprintf(format, args...), err, out)
	}
	return strings.TrimSpace(string(out))
}

// cable joins our port NAME to a network NAME whose router is 10.0.0.1, and which
// also holds 10.9.9.9. All networks use the same addresses.
func (l *lab) cable(name string) {
	l.sh(`ip netns add %[1]s; ip link add %[1]s type veth peer name sw netns %[1]s
		ip -n %[1]s address add 10.0.0.1/24 dev sw; ip -n %[1]s link set sw up
		ip -n %[1]s address add 10.9.9.9/32 dev lo; ip -n %[1]s link set lo up`, name)
}

func (l *lab) dnsmasq(name, address, options string) {
	l.sh(`if [ -e /run/%[1]s.pid ]; then kill $(cat /run/%[1]s.pid); while ip netns exec %[1]s ss -Hlntu | grep -q ':[56][37] '; do sleep 0.05; done; fi
		ip netns exec %[1]s dnsmasq --conf-file=/dev/null --no-resolv --no-hosts --no-ping --leasefile-ro --dhcp-authoritative --user=root \
		--pid-file=/run/%[1]s.pid --log-facility=/run/%[1]s.log --log-dhcp --dhcp-range=%[2]s,%[2]s,2m %[3]s`, name, address, options)
}

// serve answers TLS on 10.9.9.9:443 of a network, or, as a captive portal, plain HTTP.
func (l *lab) serve(name string, portal bool) *tls.Config {
	listeners := make(chan net.Listener)
	go func() {
		defer close(listeners)
		runtime.LockOSThread() // for good: the thread ends with the goroutine
		if ns, err := os.Open("/run/netns/" + name); err == nil && unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET) == nil {
			listener, _ := net.Listen("tcp", "10.9.9.9:443")
			listeners <- listener
			ns.Close()
		}
	}()
	server := &httptest.Server{Listener: <-listeners, Config: &http.Server{}}
	if portal {
		server.Start()
		return nil
	}
	server.StartTLS()
	config := server.Client().Transport.(*http.Transport).TLSClientConfig
	config.ServerName = "example.com"
	return config
}

// start returns a network that must leave nothing behind.
func (l *lab) start() *Network {
	const state = "ip -o address; ip -4 route show table all; ip rule; cd /proc/sys/net/ipv4/conf; grep . */rp_filter */arp_ignore"
	before := l.sh(state)
	n := Start("", slog.New(slog.NewTextHandler(l.Output(), nil)))
	l.Cleanup(func() {
		if err := n.Close(); err != nil || l.sh(state) != before {
			l.Errorf("Close: %v; before:\n%s\nafter:\n%s", err, before, l.sh(state))
		}
	})
	return n
}

// until outlasts the minute after which a lost renewal is repeated.
func (l *lab) until(what string, done func() bool) {
	l.Helper()
	for deadline := time.Now().Add(90 * time.Second); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			l.Fatalf("waited 90 s for %s", what)
		}
	}
}

func (l *lab) reach(n *Network, address string, config *tls.Config) {
	l.Helper()
	conn, err := n.DialTLS(l.Context(), "tcp", address, config)
	if err != nil {
		l.Fatal(err)
	}
	conn.Close()
}

func lateCarrier(l *lab) {
	l.cable("lan")
	l.sh("ip -n lan link set sw down")
	l.dnsmasq("lan", "10.0.0.7", "--dhcp-broadcast")
	config, n := l.serve("lan", false), l.start()
	for range 2 {
		l.until("no cable", func() bool { return n.Waiting() == "no network cable is connected" })
		l.sh("ip -n lan link set sw up")
		l.reach(n, "10.9.9.9:443", config)
		l.sh("ip -n lan link set sw down")
	}
	l.sh("grep -q 'broadcast response' /run/lan.log")
}

func blockedPort(l *lab) {
	l.cable("lan")
	l.sh(`ip netns exec lan nft 'add table netdev stp; add chain netdev stp in { type filter hook ingress device "sw" priority 0; policy drop; }'`)
	l.dnsmasq("lan", "10.0.0.7", "")
	config, n := l.serve("lan", false), l.start()
	ctx, cancel := context.WithTimeout(l.Context(), 50*time.Second)
	defer cancel()
	if err := n.Wait(ctx, nil); err == nil || !strings.Contains(err.Error(), "no DHCP server has answered on lan") {
		l.Errorf("while blocked: %v", err)
	}
	l.sh("ip netns exec lan nft flush ruleset")
	l.reach(n, "10.9.9.9:443", config)
}

func routesAndNames(l *lab) {
	l.cable("lan")
	// The router of option 3 and the first name server are dead. The offer is unicast.
	l.dnsmasq("lan", "10.0.0.7", "--dhcp-option=3,10.0.0.99 --dhcp-option=121,10.9.0.0/16,10.0.0.1,10.8.0.0/16,0.0.0.0 "+
		"--dhcp-option=6,10.0.0.98,10.0.0.1 --domain=fleet.test --host-record=broker.fleet.test,10.9.9.9 --local=/fleet.test/")
	config, n := l.serve("lan", false), l.start()
	l.reach(n, "broker:443", config)
	l.sh("! grep 'broadcast response' /run/lan.log")
	routes := l.sh("ip -4 route show table all type unicast | cut -d' ' -f1-3")
	if routes != "10.0.0.0/24 dev lan\n10.8.0.0/16 dev lan\n10.9.0.0/16 via 10.0.0.1" {
		l.Errorf("routes:\n%s", routes)
	}
	if _, err := n.DialContext(l.Context(), "tcp", "nobody.fleet.test:443"); err == nil || !strings.Contains(err.Error(), "10.0.0.1: no such host") {
		l.Errorf("an unknown name: %v", err)
	}
	for _, address := range []string{"10.9.9.9:443", "10.0.0.1:53"} {
		if _, err := net.Dial("tcp", address); err == nil {
			l.Errorf("an ordinary socket reached %s over the pre-auth network", address)
		}
	}
}

func renewal(l *lab) {
	l.cable("lan")
	l.dnsmasq("lan", "10.0.0.7", "--dhcp-option=option:T1,3 --dhcp-rapid-commit")
	config, n := l.serve("lan", false), l.start()
	l.reach(n, "10.9.9.9:443", config)
	l.until("a renewal", func() bool { return strings.Count(l.sh("cat /run/lan.log"), "DHCPACK") >= 2 })
	if log := l.sh("cat /run/lan.log"); strings.Count(log, "DHCPOFFER") > 0 || !strings.Contains(log, "DHCPREQUEST") {
		l.Errorf("want a rapid commit and then a renewal:\n%s", log)
	}
	l.dnsmasq("lan", "10.0.0.8", "") // refuses the next renewal
	l.until("the new address alone", func() bool { return l.sh("ip -o -4 address show lan | awk '{print $4}'") == "10.0.0.8/24" })
	l.reach(n, "10.9.9.9:443", config)
}

func wrongNetworks(l *lab) {
	for _, name := range []string{"portal", "elsewhere", "nodhcp", "fleet"} {
		l.cable(name)
	}
	l.dnsmasq("portal", "10.0.0.7", "")
	l.dnsmasq("elsewhere", "10.0.0.8", "--dhcp-option=3,10.0.0.99")
	l.serve("portal", true)
	config, n := l.serve("fleet", false), l.start()
	if _, err := n.DialTLS(l.Context(), "tcp", "10.9.9.9:443", config); err == nil {
		l.Fatal("reached the broker over a network that does not lead to it")
	}
	l.dnsmasq("fleet", "10.0.0.7", "")
	l.until("the right network", func() bool { return l.sh("ip -4 address show fleet") != "" })
	l.reach(n, "10.9.9.9:443", config)
	if port, _ := n.Port(); port.Name != "fleet" {
		l.Errorf("the port is %s", port.Name)
	}
}

func switchPort(l *lab) {
	l.cable("lan")
	watcher := machine.Watch(l.Context(), slog.Default())
	l.until("a listener on the port that is still down", func() bool { return strings.Contains(l.sh("cat /proc/net/packet"), "88cc") })
	l.start()
	port, err := machine.Port("lan")
	if c := watcher.Context(port); err != nil || c.MAC != l.sh("cat /sys/class/net/lan/address") || c.Switch != "" {
		l.Fatalf("before LLDP: %+v, %v", c, err)
	}
	l.sh(`printf 'configure system hostname floor-2\nconfigure lldp tx-interval 1\n' >/run/lldpd.conf
		ip netns exec lan lldpd -u /run/lldpd.sock -O /run/lldpd.conf >/dev/null 2>&1`)
	l.until("LLDP", func() bool {
		c := watcher.Await(l.Context(), port)
		return c.Switch == "floor-2" && c.Port == "sw"
	})
}
