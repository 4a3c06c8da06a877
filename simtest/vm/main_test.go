//go:build vm

package vm

import (
	"flag"
	"os"
	"testing"

	"fleetidentity/simtest/must"
)

func TestMain(m *testing.M) {
	flag.Parse()
	must.Get(0, flag.Set("test.parallel", "1000")) // awaitTurn sets the limit
	os.Exit(m.Run())
}
