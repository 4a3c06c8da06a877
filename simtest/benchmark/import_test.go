//go:build benchmark

package benchmark

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

// TestImport compares the time a row of two lists, each sent to a new broker.
func TestImport(t *testing.T) {
	importing := func(rows int) func() time.Duration {
		list := []byte("EK Hash;Name;Asset Tag;Location\r\n")
		for n := range rows {
			list = fmt.Appendf(list, "F%063X;ws-%d;A-%06d;Room %d\r\n", n, n, n, n/40)
		}
		return func() time.Duration {
			b := newBench(t)
			defer b.started(b.Broker()).Stop()
			b.check(os.WriteFile(b.File("list.csv"), list, 0o600))
			return timed(func() {
				if out := b.run("fleetctl", "invite", "--csv", "list.csv"); !strings.Contains(out, fmt.Sprint(rows, " invited")) {
					t.Fatal(out)
				}
			})
		}
	}
	took := medians(3, importing(large/10), importing(large))
	ratio := float64(took[1]) / float64(took[0])
	fmt.Printf("%-36s %6.2fx  %s for 100,000 rows against %s for 10,000; target about 10x, at most 15x: %s\n", "import", ratio, ms(took[1]), ms(took[0]), verdict(ratio <= 15))
}
