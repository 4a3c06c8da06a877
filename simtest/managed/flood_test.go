//go:build realparts

package managed

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"fleetidentity/simtest/await"
	"fleetidentity/simtest/internal/rig"
)

// capMemory lets a process take only so many more megabytes. Past that it dies.
func (s *site) capMemory(p *rig.Process, more int) {
	limit := uint64(int(megabytes(p, "VmData"))+more) << 20
	s.check(unix.Prlimit(p.PID(), unix.RLIMIT_DATA, &unix.Rlimit{Cur: limit, Max: limit}, nil))
}

// flood opens n connections, sends text on each, and leaves them open.
func (s *site) flood(address string, n int, text []byte) (conns []net.Conn) {
	for range n {
		conn, err := net.Dial("tcp", address)
		s.check(err)
		s.t.Cleanup(func() { conn.Close() })
		go func() { _, _ = conn.Write(text) }() // may be refused half-way
		conns = append(conns, conn)
	}
	return conns
}

// stayOpen returns how many of conns the server has not closed within patience.
func stayOpen(conns []net.Conn, patience time.Duration) (n int) {
	deadline := time.Now().Add(patience)
	for _, conn := range conns {
		_ = conn.SetReadDeadline(time.Now().Add(max(time.Until(deadline), 50*time.Millisecond)))
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			n++
		}
	}
	return n
}

func TestRealFlood(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	console, api := rig.FreeAddress(), rig.FreeAddress()
	manager := s.manager("--report-interval", "200ms", "--console-listen", console)
	agent := s.agent("ws", "--poll", "50ms")
	hostAPI := s.started(s.Start("fleet-hostapi", "--listen", api, "--agent-state", "ws.json", "--link-status", "link.json"))
	served := func() bool { return strings.Contains(get("http://"+api+"/v1/status"), `"connected":true`) }
	await.True(t, "the agent's session", served)
	s.capMemory(manager, 256)
	s.capMemory(hostAPI, 128)

	// The time-outs are 20 s and more, so these are closed for their size or number.
	fragment := append([]byte{22, 3, 1, 0x40, 0}, make([]byte, 0x4000)...)
	hello := bytes.Repeat(fragment, 3)
	copy(hello[5:], []byte{1, 0, 0xff, 0xff}) // a hello of 64 KiB, which never ends
	if n := stayOpen(s.flood(s.agents, 500, hello), 15*time.Second); n > 0 {
		t.Errorf("%d oversized handshakes are kept", n)
	}
	host := s.enrol(1)[0]
	cert, err := host.Certificate()
	s.check(err)
	var idle []net.Conn
	for range 100 {
		conn, err := tls.Dial("tcp", s.agents, &tls.Config{RootCAs: s.client.Bundle.Roots, Certificates: []tls.Certificate{cert}, NextProtos: []string{"h2"}})
		s.check(err)
		defer conn.Close()
		_, _ = io.WriteString(conn, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00")
		idle = append(idle, conn)
	}
	if n := stayOpen(idle, 5*time.Second); n > 1 {
		t.Errorf("one host holds %d connections without a session", n)
	}

	slow := s.flood(s.agents, 1200, fragment[:100])
	for address, path := range map[string]string{console: "/", s.metrics: "/metrics", api: "/v1/status"} {
		request := "GET " + path + " HTTP/1.1\r\nHost: localhost\r\n"
		slow = slices.Concat(slow,
			s.flood(address, 50, []byte(request+"Cookie: "+strings.Repeat("x", 1<<20))),
			s.flood(address, 100, []byte(request+"Cookie: "+strings.Repeat("x", 12<<10))),
			s.flood(address, 100, []byte(request+"Content-Length: 1000\r\n\r\nx")))
	}
	before := s.awaitHost("ws", "online", func(r record) bool { return r.Online })
	s.awaitHost("ws", "heard during the flood", func(r record) bool { return r.Samples > before.Samples+1 })
	if n := stayOpen(slow, 90*time.Second); n > 0 {
		t.Errorf("%d slow connections are kept for good", n)
	}

	if !served() || s.metric("streams") != 1 || strings.Count(agent.Output(), "msg=connected") != 1 {
		t.Errorf("the agent was not served throughout:\n%s", agent.Output())
	}
	s.powerOn(host, 100*time.Millisecond)
	await.True(t, "another host's session", host.Connected.Load)
	ours, apis := megabytes(manager, "VmHWM"), megabytes(hostAPI, "VmHWM")
	if t.Logf("peak memory in MB: manager %v, host API %v", ours, apis); apis > 64 {
		t.Error("the host API is past its unit's MemoryMax")
	}
}
