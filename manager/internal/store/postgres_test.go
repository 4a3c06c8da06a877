//go:build realparts

package store_test

import (
	"testing"

	"fleetidentity/simtest/postgres"
)

func TestRealPostgreSQL(t *testing.T) { runCases(t, postgres.Start(t).Database) }
