//go:build realparts

package blackbox

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"fleetidentity/internal/protocol"
	"fleetidentity/simtest/internal/rig"
)

const roomSize = 500

type desk struct {
	name, tag, ekHash string
	enrol             *rig.Process
}

// TestRealRoom enrols a room from one file and with one command. Every machine
// has its own swtpm and its own fleet-enrol, and all come from one address.
func TestRealRoom(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	site, err := rig.NewSite(t.TempDir())
	check(err)
	t.Cleanup(site.Close)
	_, err = site.Broker()
	check(err)

	room := make([]desk, roomSize)
	atEachDesk := func(atOnce int, do func(*desk) error) {
		t.Helper()
		var group errgroup.Group
		group.SetLimit(atOnce)
		for i := range room {
			group.Go(func() error { return do(&room[i]) })
		}
		check(group.Wait())
	}
	for i := range room {
		room[i] = desk{name: fmt.Sprintf("desk-%03d", i), tag: fmt.Sprintf("%05d", 7*i)}
	}
	few := 2 * runtime.NumCPU()
	atEachDesk(few, func(d *desk) (err error) {
		if _, err = site.Swtpm(d.name); err == nil {
			d.ekHash, err = site.Run("fleet-enrol", "ek-hash", "--tpm", rig.Socket(d.name))
		}
		return err
	})
	list := "\ufeffAsset Tag;Name;EK Hash\r\n"
	for _, d := range room {
		list += d.tag + ";" + d.name + ";" + strings.ToUpper(strings.TrimSpace(d.ekHash)) + "\r\n"
	}
	check(os.WriteFile(site.File("room.csv"), []byte(list), 0o600))

	start := time.Now()
	last := start
	lap := func(what string) {
		t.Logf("%-46s %6.2f s", what, time.Since(last).Seconds())
		last = time.Now()
	}
	_, err = site.Run("fleetctl", "invite", "--csv", "room.csv")
	check(err)
	lap("fleetctl invite --csv")
	atEachDesk(roomSize, func(d *desk) (err error) {
		if d.enrol, err = site.Start(site.Host("fleet-enrol", d.name)...); err == nil {
			_, err = d.enrol.Words()
		}
		return err
	})
	lap("all start at once, prove their EKs and wait")
	_, err = site.Run("fleetctl", "approve", "--invited")
	check(err)
	lap("fleetctl approve --invited")
	atEachDesk(few, func(d *desk) error { return d.enrol.Wait() })
	lap("the last certificate is in its TPM")
	t.Logf("%d hosts, from the file to the last certificate: %.2f s on %d cores", roomSize, time.Since(start).Seconds(), runtime.NumCPU())

	query := func(into any, args ...string) error {
		out, err := site.Run(args...)
		if err != nil {
			return err
		}
		return json.Unmarshal([]byte(out), into)
	}
	var hosts []protocol.Host
	if check(query(&hosts, "fleetctl", "hosts", "--json")); len(hosts) != roomSize {
		t.Fatalf("the broker has %d hosts", len(hosts))
	}
	byID := map[string]protocol.Host{}
	for _, host := range hosts {
		byID[host.ID] = host
	}
	atEachDesk(few, func(d *desk) error {
		var inTPM protocol.Host // status has the same names for these fields
		if err := query(&inTPM, "fleet-enrol", "status", "--json", "--tpm", rig.Socket(d.name)); err != nil {
			return err
		}
		host := byID[inTPM.ID]
		if inTPM.Name != d.name || host.Name != d.name || host.AssetTag != d.tag || host.Key != inTPM.Key || host.Attestation.Proof != protocol.ProofInvited {
			return fmt.Errorf("%s, tag %s, holds a certificate for %q, and the broker has %+v", d.name, d.tag, inTPM.Name, host)
		}
		return nil
	})
}
