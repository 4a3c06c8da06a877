//go:build vm

package vm

import (
	"flag"
	"slices"
	"sync"
	"testing"
	"time"
)

var (
	jobs    = flag.Int("jobs", 2, "how many scenarios run at once")
	startBy = flag.Int64("start-by", 0, "skip each scenario whose turn comes after this Unix time")
)

// order has the longest scenario first, so that the others run beside it, and
// last those that a run short of time can best do without.
var order = []string{"TestLink", "TestEnrol", "TestAlteredUKI", "TestFlippedBlock", "TestRollout", "TestPairAndClocks", "TestPlaintext"}

// always is how many of those run whatever the time.
const always = 2

var (
	turns   = sync.NewCond(&sync.Mutex{}) // guards these two
	waiting []int                         // places in order
	running int
)

// awaitTurn is t.Parallel, which alone would start the scenarios in any order.
func awaitTurn(t *testing.T) {
	place := slices.Index(order, t.Name())
	waiting = append(waiting, place) // no scenario passes t.Parallel before all have come here
	t.Parallel()

	turns.L.Lock()
	defer turns.L.Unlock()
	defer turns.Broadcast()
	for running >= *jobs || place != slices.Min(waiting) {
		turns.Wait()
	}
	i := slices.Index(waiting, place)
	waiting = slices.Delete(waiting, i, i+1)
	if place >= always && *startBy > 0 && time.Now().Unix() > *startBy {
		t.Skip("this machine has used up the time for starting scenarios; run it with make bench-vm SCENARIO=" + t.Name()[len("Test"):])
	}
	running++
	t.Cleanup(func() {
		turns.L.Lock()
		defer turns.L.Unlock()
		running--
		turns.Broadcast()
	})
}
