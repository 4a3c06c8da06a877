package supplicant

import (
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"fleetidentity/host/internal/nic"
	"fleetidentity/simtest/must"
)

// A supplicant that is started with -W waits for ATTACH for ever.
func TestAttachOutlastsARefusedCall(t *testing.T) {
	p := &Process{dir: t.TempDir(), port: nic.Link{Name: "eth0"}}
	address := &net.UnixAddr{Name: filepath.Join(p.dir, "control", "eth0")}
	must.Get(0, os.Mkdir(filepath.Dir(address.Name), 0o700))
	must.Get(net.ListenUnixgram("unixgram", address)).Close() // its file stays, and refuses
	p.work.Go(func() { p.listen(func(Event) {}) })
	for {
		if _, err := os.Stat(filepath.Join(p.dir, "monitor")); err == nil {
			break
		}
		time.Sleep(time.Millisecond)
	}
	must.Get(0, os.Remove(address.Name))
	server := must.Get(net.ListenUnixgram("unixgram", address))
	defer server.Close()
	must.Get(0, server.SetReadDeadline(time.Now().Add(20*time.Second)))
	buf := make([]byte, 16)
	if n, err := server.Read(buf); err != nil || string(buf[:n]) != "ATTACH" {
		t.Fatalf("got %q, %v", buf[:max(n, 0)], err)
	}
	// Nobody reads these, and they must not block the keeper.
	for range 5000 {
		p.Poll()
	}
	p.control.Close()
	p.work.Wait()
}
