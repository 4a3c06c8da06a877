package link

import (
	"time"

	"fleetidentity/host/internal/nic"
)

// Key agreement can look healthy while the switch passes no data, as after a
// restart that caught it between two sessions. The only sign is that we send and
// hear nothing. The root disk's keep-alives are answered every few seconds.
const deafLimit, longestDeafLimit = 20 * time.Second, 10 * time.Minute

// hearing follows the packet counts of a port's MACsec interface.
type hearing struct {
	index          int // of the interface that the counts are from
	sent, received uint64
	since          time.Time
	restarts       int // in a row; each doubles the limit, to outlast spanning tree
}

// deaf reports whether a link that once carried the root has gone unanswered for too long.
func (k *keeper) deaf(p *port, link nic.Link) bool {
	if k.pinned == "" || k.args.NoMACsec {
		return false
	}
	h := &p.hearing
	sent, received := k.sys.packets(link)
	if link.Index == h.index && received != h.received {
		h.restarts = 0
	}
	if link.Index != h.index || received != h.received || sent == h.sent {
		h.index, h.sent, h.received, h.since = link.Index, sent, received, time.Now()
	}
	if !due(h.since.Add(backoff(h.restarts+1, deafLimit, longestDeafLimit))) {
		return false
	}
	h.index, h.restarts = 0, h.restarts+1
	return true
}
