package edge

import (
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"fleetidentity/internal/lobby"
)

// Proxies are the only peers whose X-Forwarded-For is believed.
type Proxies []netip.Prefix

// Contains reports whether addr is a proxy.
func (p Proxies) Contains(addr netip.Addr) bool {
	return slices.ContainsFunc(p, func(prefix netip.Prefix) bool { return prefix.Contains(addr) })
}

// client takes the last forwarded address, the one that the proxy itself wrote.
func (p Proxies) client(r *http.Request) netip.Addr {
	peer, forwarded := lobby.Peer(r.RemoteAddr), strings.Join(r.Header.Values("X-Forwarded-For"), ",")
	if addr, err := netip.ParseAddr(strings.TrimSpace(forwarded[strings.LastIndexByte(forwarded, ',')+1:])); err == nil && p.Contains(peer) {
		return addr.Unmap().WithZone("")
	}
	return peer
}

// limiter is a token bucket for each key, kept as the time at which it is full again.
type limiter struct {
	interval, burst time.Duration

	mu      sync.Mutex
	full    map[string]time.Time
	sweptAt time.Time
}

func newLimiter(burst int, interval time.Duration) *limiter {
	return &limiter{interval: interval, burst: time.Duration(burst) * interval, full: map[string]time.Time{}}
}

func (l *limiter) allow(key string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if now.Sub(l.sweptAt) > time.Minute {
		maps.DeleteFunc(l.full, func(_ string, full time.Time) bool { return full.Before(now) })
		l.sweptAt = now
	}
	debt := max(l.full[key].Sub(now), 0) + l.interval
	if debt <= l.burst {
		l.full[key] = now.Add(debt)
	}
	return debt <= l.burst
}
