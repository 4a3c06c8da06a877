// Package await lets a test wait for something that sends no event.
package await

import (
	"testing"
	"time"
)

// patience is long, because nothing that works comes near it.
const patience = 2 * time.Minute

// True polls until ready, and ends the test if that never comes.
func True(t testing.TB, what string, ready func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !ready(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
