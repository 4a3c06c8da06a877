//go:build realparts

package people

import (
	"testing"

	"fleetidentity/simtest/postgres"
)

func TestRealPostgres(t *testing.T) {
	server := postgres.Start(t)
	for name, run := range cases {
		t.Run(name, func(t *testing.T) { run(newSite(t, server.Database(t))) })
	}
}
