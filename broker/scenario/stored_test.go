package scenario

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"fleetidentity/broker/brokertest"
	"fleetidentity/broker/internal/issuer"
	"fleetidentity/internal/protocol"
	"fleetidentity/simtest/must"
)

// stored is what a broker said of its folder when it wrote it.
type stored struct {
	At    time.Time
	Lists map[string]any    // by route
	Certs map[string][]byte // by the name of a key in the folder hosts
}

// testdata/version1 is a folder as release 0.1.0 wrote it, and must never change.
// Its keys were made for this test and protect nothing.
func TestAFolderOfVersion1OpensWhole(t *testing.T) {
	t.Parallel()
	const fixture = "testdata/version1"
	var want stored
	ok(t, json.Unmarshal(must.Get(os.ReadFile(fixture+"/said.json")), &want))
	for name, lost := range map[string]string{"with its snapshot": "none", "from the journal alone": "snapshot"} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "broker")
			ok(t, os.CopyFS(dir, os.DirFS(fixture+"/broker")))
			ok(t, os.RemoveAll(filepath.Join(dir, "journal", lost)))
			b := brokertest.Start(t, options{Dir: dir, At: want.At})
			equal(t, "lists", len(want.Lists), 3)
			for route, list := range want.Lists {
				if diff := cmp.Diff(list, get[any](b, route)); diff != "" {
					t.Errorf("%s:\n%s", route, diff)
				}
			}
			holder := func(name string) *host {
				h := b.NewHost()
				h.Key, h.Cert = must.Get(issuer.ReadKey(fixture+"/hosts/"+name+".pem")), want.Certs[name]
				h.CSR = issuer.NewCSR(h.Key)
				return h
			}
			renewed := holder("renewed")
			equal(t, "the same words", must.Get(renewed.Request()).Fingerprint, record(b, "renewed").Fingerprint)
			equal(t, "renews as itself", must.Get(renewed.CheckIn(forced)).HostID, record(b, "renewed").ID)
			refused(t, errOf(holder("revoked").CheckIn(plain)), protocol.CodeRevoked)
			refused(t, errOf(holder("dead").CheckIn(plain)), protocol.CodeKeyRetired)
			equal(t, "on the CRL", onCRL(b, want.Certs["revoked"]) && onCRL(b, want.Certs["dead"]), true)
			equal(t, "still denied", must.Get(holder("denied").Status(0)).Status, protocol.StatusDenied)
			equal(t, "a rotation ends", must.Get(holder("next").CheckIn(plain)).Receipt, record(b, "rotating").Rotation.ID)
		})
	}
}
