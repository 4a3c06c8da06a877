//go:build realparts

package service_test

import (
	"testing"

	"fleetidentity/simtest/postgres"
)

func TestRealPostgreSQL(t *testing.T) { runCases(t, postgres.Start(t).Database) }
