//go:build realparts

package bootmap

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"

	"fleetidentity/manager/internal/store"
	"fleetidentity/manager/internal/store/storetest"
	"fleetidentity/simtest/await"
)

// The boot servers' settings are those of docs/manager.md.
const nginxConfig = `daemon off; master_process off; pid nginx.pid; events {}
http {
	access_log off;
	client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
	map_hash_max_size 262144;
	map_hash_bucket_size 128;
	map $fleet_mac $fleet_image { default A; include images.map; }
	server {
		root .;
		listen 127.0.0.1:8080;
		location ~ ^/boot/(?<fleet_mac>[^/]+)/fleet\.efi$ { try_files /$fleet_image/fleet.efi =404; }
	}
}`

func TestRealBootServers(t *testing.T) {
	if os.Getenv("IN_NAMESPACE") == "" {
		again := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		again.Env = append(os.Environ(), "IN_NAMESPACE=1", "PATH="+os.Getenv("PATH")+":/usr/sbin")
		again.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
		if out, err := again.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	for _, args := range []string{"link set lo up", "link add server type veth peer name host", "address add 192.0.2.1/24 dev server", "link set server up", "link set host up"} {
		storetest.Must(t, exec.Command("ip", strings.Fields(args)...).Run())
	}
	dir := t.TempDir()
	w := &Writer{DnsmasqDir: dir, BootFile: Placeholder + "/fleet.efi", NginxFile: filepath.Join(dir, "images.map")}
	storetest.Must(t, cmp.Or(w.write(nil), os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(nginxConfig), 0o600)))
	start := func(args ...string) *os.Process {
		cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
		cmd.Stderr = os.Stderr
		storetest.Must(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() })
		return cmd.Process
	}
	dnsmasq := start("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--port=0", "--no-ping", "--leasefile-ro", "--interface=server", "--dhcp-broadcast",
		"--dhcp-range=192.0.2.10,192.0.2.200", "--dhcp-hostsfile="+dir+"/hosts", "--dhcp-optsfile="+dir+"/options", "--dhcp-option=option:bootfile-name,A/fleet.efi")

	byDHCP := func(text string) string {
		mac, _ := net.ParseMAC(text)
		client, err := nclient4.New("host", nclient4.WithHWAddr(mac), nclient4.WithTimeout(time.Second))
		storetest.Must(t, err)
		defer client.Close()
		offer, err := client.DiscoverOffer(t.Context(), dhcpv4.WithRequestedOptions(dhcpv4.OptionBootfileName))
		if err != nil {
			return ""
		}
		return cmp.Or(strings.TrimRight(offer.BootFileNameOption(), "\x00"), offer.BootFileName)
	}
	byHTTP := func(mac string) string {
		resp, err := http.Get("http://127.0.0.1:8080/boot/" + mac + "/fleet.efi")
		if err != nil {
			return ""
		}
		defer resp.Body.Close()
		body, _ := io.ReadAll(resp.Body)
		return string(body)
	}
	await.True(t, "dnsmasq, on an empty map", func() bool { return byDHCP("52:54:00:00:00:0a") == "A/fleet.efi" })

	images := []string{"2027.1+b~1", "default", "10.0.0.1", strings.Repeat("v", 63)}
	for _, image := range append(images, "A") {
		storetest.Must(t, put(filepath.Join(dir, image, "fleet.efi"), []byte(image+"/fleet.efi")))
	}
	var entries []store.MapEntry
	for i := range 5000 {
		entries = append(entries, store.MapEntry{MAC: storetest.Record(i).Context.MAC, Image: images[i%len(images)]})
	}
	storetest.Must(t, cmp.Or(w.write(entries), dnsmasq.Signal(syscall.SIGHUP)))
	start("nginx", "-p", dir, "-c", "nginx.conf", "-e", "stderr")
	for _, e := range append(entries[8:12], store.MapEntry{MAC: "52:54:00:ff:ff:ff", Image: "A"}) {
		want := e.Image + "/fleet.efi"
		await.True(t, fmt.Sprint(e), func() bool { return byDHCP(e.MAC) == want && byHTTP(strings.ToUpper(e.MAC)) == want })
	}
}
