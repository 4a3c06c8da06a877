//go:build realparts

package console

import (
	"testing"

	"fleetidentity/simtest/postgres"
)

func TestRealPagesOnPostgreSQL(t *testing.T) { runCases(t, postgres.Start(t).Database) }
