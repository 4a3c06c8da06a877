//go:build realparts

package scenario

import (
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"fleetidentity/broker/brokertest"
)

func TestRealKillsLoseNothingAcknowledged(t *testing.T) {
	p, l, random := brokertest.NewProcess(t, ""), newLedger(), rand.New(rand.NewPCG(1, 2))
	for range 200 {
		p.Start()
		var left atomic.Int64
		left.Store(1 + random.Int64N(20))
		l.load(p.Client, func() {
			if left.Add(-1) == 0 {
				p.Kill()
			}
		})
		if left.Load() > 0 {
			t.Fatal("the load failed before the kill")
		}
	}
	p.Start()
	l.check(t, p.Client)
}
