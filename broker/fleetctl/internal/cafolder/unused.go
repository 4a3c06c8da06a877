package cafolder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"fleetidentity/broker/fleetctl/internal/backup"
	"fleetidentity/broker/fleetctl/internal/display"
	"fleetidentity/broker/fleetctl/internal/feedfile"
	"fleetidentity/broker/internal/issuer"
	"fleetidentity/broker/internal/statedir"
	"fleetidentity/internal/adminclient"
	"fleetidentity/internal/protocol"
)

var errHeld = errors.New("the broker is held after a restore, so it may not know every host that uses a CA")

// CheckUnused fails if an active host has a certificate from one of the CAs. It
// reads the journal itself, so that it works with the broker stopped.
func (f *Folder) CheckUnused(cas []*issuer.CA) error {
	if len(cas) == 0 {
		return nil
	}
	if _, err := os.Stat(filepath.Join(f.dir, statedir.HoldFile)); err == nil {
		return errHeld
	}
	segments, err := fs.Glob(os.DirFS(f.dir), backup.Segments)
	uses := map[string]string{} // the CA of each active host
	var at adminclient.Cursor
	for _, name := range segments {
		if err != nil {
			break
		}
		at, err = feedfile.Scan(filepath.Join(f.dir, name), at, func(r adminclient.Record) error {
			if err := r.Decode(); err != nil {
				return err
			}
			switch e := r.Event; {
			case e.Host != nil && e.Host.State == protocol.StateActive:
				uses[e.Host.ID] = e.Host.CA
			case e.Host != nil:
				delete(uses, e.Host.ID)
			case e.Renewal != nil && uses[e.HostID] != "":
				uses[e.HostID] = e.Renewal.CA
			}
			return nil
		})
	}
	counts := map[string]int{}
	for _, id := range uses {
		counts[id]++
	}
	for _, ca := range cas {
		if n := counts[ca.ID]; err == nil && n > 0 {
			err = fmt.Errorf("CA %d is still used by %s", ca.Number, display.Plural(n, "active host"))
		}
	}
	return err
}
