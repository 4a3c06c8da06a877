package export_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"fleetidentity/manager/internal/export"
	"fleetidentity/manager/internal/store"
	"fleetidentity/manager/internal/store/storetest"
)

// The rest of the package is tested in package service.

func TestARestoredDatabaseLosesNoLine(t *testing.T) {
	dir := t.TempDir()
	log := export.AuditLog{Path: filepath.Join(dir, "audit.jsonl"), Bookmark: filepath.Join(dir, "last")}
	histories := map[string]int{"first": 3, "shorter": 1, "longer": 5}
	for _, name := range []string{"first", "shorter", "longer"} {
		st := storetest.Open(t)
		for range histories[name] {
			storetest.Must(t, st.Audit(t.Context(), store.Event{Type: name}))
		}
		storetest.Must(t, log.Sync(t.Context(), st))
		storetest.Must(t, log.Sync(t.Context(), st))
		text, err := os.ReadFile(log.Path)
		if err != nil || strings.Count(string(text), name) != histories[name] {
			t.Fatalf("after the %s history: %v\n%s", name, err, text)
		}
	}
}
