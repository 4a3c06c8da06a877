//go:build realparts

package scenario

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/internal/protocol"
	"fleetidentity/simtest/must"
)

// TestRealBrokerUnderAbuse caps the broker's memory and sends slow, oversized and
// numerous requests to both listeners, while enrolled hosts renew.
func TestRealBrokerUnderAbuse(t *testing.T) {
	p := brokertest.NewProcess(t, "")
	p.Start("prlimit", fmt.Sprint("--data=", 400<<20))
	var hosts []*host
	for range 20 {
		hosts = append(hosts, p.NewHost())
		ok(t, hosts[len(hosts)-1].Enrol(protocol.Approval{}))
	}
	from := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 3)}}
	config := &tls.Config{RootCAs: p.Bundle.Roots, ServerName: "127.0.0.1"}
	public, admin := strings.TrimPrefix(p.URL, "https://"), strings.TrimPrefix(p.AdminURL, "https://")

	var wg sync.WaitGroup
	var held atomic.Int64 // slow connections that the broker never closed
	stall := func(conn net.Conn, text string) {
		_, _ = io.WriteString(conn, text) // a refusal may have closed it
		wg.Go(func() {
			defer conn.Close()
			_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
			_, err := io.Copy(io.Discard, conn)
			if timeout, is := err.(net.Error); is && timeout.Timeout() { //nolint:errorlint // returned as it is
				held.Add(1)
			}
		})
	}
	for range 400 {
		stall(must.Get(from.Dial("tcp", admin)), "")
		stall(must.Get(from.Dial("tcp", public)), "")
		stall(must.Get(tls.DialWithDialer(from, "tcp", public, config)), "POST /enrol/request HTTP/1.1\r\nHost: x\r\n")
		stall(must.Get(tls.DialWithDialer(from, "tcp", public, config)), "POST /enrol/renew HTTP/1.1\r\nHost: x\r\nContent-Length: 65000\r\n\r\n"+strings.Repeat(" ", 60000))
	}

	flooder := &http.Client{Transport: &http.Transport{DialContext: from.DialContext, TLSClientConfig: config, MaxIdleConnsPerHost: 32}}
	var limited, tooLarge atomic.Int64
	for range 16 {
		wg.Go(func() {
			for range 200 {
				_, _, err := brokertest.Do(flooder, http.MethodPost, p.URL+protocol.RouteRequest, nil, unsigned(p.NewHost().CSRPEM(), protocol.Context{Model: strings.Repeat("x", 30000)}), nil)
				if protocol.CodeOf(err) == protocol.CodeRateLimited {
					limited.Add(1)
				}
			}
			_, _, err := brokertest.Do(flooder, http.MethodPost, p.URL+protocol.RouteRenew, http.Header{"Expect": {"100-continue"}}, bytes.Repeat([]byte("["), 100<<10), nil)
			if protocol.CodeOf(err) == protocol.CodeTooLarge {
				tooLarge.Add(1)
			}
		})
	}
	var slowest time.Duration
	for range 9 {
		for _, h := range hosts {
			began := time.Now()
			must.Get(h.CheckIn(forced))
			slowest = max(slowest, time.Since(began))
		}
	}
	if p.Admin(protocol.AdminDenyMany, make([]byte, 2<<20), nil) == nil {
		t.Error("the admin listener took an oversized body")
	}
	wg.Wait()
	t.Logf("slowest renewal %v, peak memory %d MB, %d requests refused for their rate", slowest, p.MemoryMB("VmHWM"), limited.Load())
	if held.Load() > 0 || limited.Load() < 2000 || tooLarge.Load() == 0 {
		t.Errorf("%d slow connections were kept, %d requests limited, %d refused as too large", held.Load(), limited.Load(), tooLarge.Load())
	}
	ok(t, p.Admin(protocol.AdminHealth, nil, nil))
}

// Both limits close a stranger's oldest connection, sooner than the handshake's own limit would.
func TestRealIdleConnectionsKeepNoHostOut(t *testing.T) {
	for name, addresses := range map[string]int{"past one address's share": 1, "past the total": 3} {
		t.Run(name, func(t *testing.T) {
			b := brokertest.Start(t, options{Queue: 1})
			h := b.Enrol("")
			b.CloseIdle()
			var first net.Conn
			for i := range min(addresses*2000, 5001) + 1 {
				dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, byte(2+i%addresses))}}
				conn := must.Get(dialer.Dial("tcp", strings.TrimPrefix(b.URL, "https://")))
				defer conn.Close()
				first = cmp.Or(first, conn)
			}
			must.Get(h.CheckIn(forced))
			ok(t, first.SetReadDeadline(time.Now().Add(5*time.Second)))
			equal(t, "the oldest connection", errOf(first.Read(make([]byte, 1))), io.EOF)
		})
	}
}
