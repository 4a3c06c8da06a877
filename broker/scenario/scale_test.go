//go:build benchmark

package scenario

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/broker/internal/issuer"
	"fleetidentity/broker/internal/journal"
	"fleetidentity/internal/protocol"
	"fleetidentity/simtest/must"
)

type unsynced struct{ *os.File }

func (unsynced) Sync() error { return nil }

func randomHex(bytes int) string {
	b := make([]byte, bytes)
	rand.Read(b)
	return hex.EncodeToString(b)
}

// TestStartUp measures the broker's binary on a journal with 70 renewals of each
// host, three years' worth, at the worst moment: just before a snapshot is due.
func TestStartUp(t *testing.T) {
	const rounds, tail = 70, 19_999
	for _, hosts := range []int{1000, 10_000, 100_000} {
		t.Run(fmt.Sprint(hosts), func(t *testing.T) {
			b := brokertest.Start(t, options{Journal: journal.Options{Wrap: func(f *os.File) journal.File { return unsynced{f} }}})
			sample := b.Enrol("")
			der, ca := must.Get(sample.CheckIn(forced)).Certificate, must.Get(issuer.Load(b.Dir))[0].ID
			ids, total := make([]string, hosts), hosts*(rounds+1)
			event := func(n int) protocol.Event {
				at := time.Now().UTC().Truncate(time.Second).Add(-16 * day / time.Duration(hosts) * time.Duration(total-n))
				cert := protocol.Cert{Serial: randomHex(16), CA: ca, IssuedAt: at, NotAfter: at.Add(30 * day), DER: der}
				if n >= hosts {
					return protocol.Event{Time: at, Type: protocol.EventRenewed, HostID: ids[n%hosts], Renewal: &cert}
				}
				ids[n] = cert.Serial
				ek := randomHex(32)
				return protocol.Event{Time: at, Type: protocol.EventApproved, Actor: "admin", HostID: ids[n], Host: &protocol.Host{
					ID: ids[n], State: protocol.StateActive, Key: randomHex(16), Cert: cert, Approver: "admin", ApprovedAt: at,
					Name: fmt.Sprint("workstation-", n), AssetTag: fmt.Sprint("A-", n), Location: fmt.Sprint("Room ", n/40),
					Fingerprint: "abandon ability able about above " + randomHex(3), Capabilities: []string{protocol.CapRotate, protocol.CapReenrol},
					Attestation: protocol.Attestation{Proof: protocol.ProofVendor, EKHash: ek, Note: "CN=Example TPM Root CA,O=Example"},
					Context: protocol.Context{
						MAC: "02:" + randomHex(7), Vendor: "Example", Model: "Workstation 7", Serial: randomHex(5), UUID: randomHex(18), EKHash: ek,
						Switch: fmt.Sprint("switch-", n/48), Port: fmt.Sprint("Gi1/0/", n%48),
					},
				}}
			}
			var at journal.Position
			write := func(from, to int) {
				b.Stop()
				j := must.Get(journal.Open(filepath.Join(b.Dir, "journal"), b.Journal))
				ok(t, j.Replay(at, func([]byte) error { return nil }))
				for n := from; n < to; n++ {
					e := event(n)
					if e.Version, e.Seq = protocol.JournalVersion, j.Head().Seq+1; n == to-1 {
						e.Time = time.Now() // or the broker would doubt its clock
					}
					if ok(t, j.Append(must.Get(json.Marshal(&e)))); n%100 == 0 {
						ok(t, j.Sync(e.Seq))
					}
				}
				at = j.Head()
				ok(t, j.Close())
			}
			write(0, total-tail)
			began := time.Now()
			b.Restart()
			whole := time.Since(began)
			b.Jump(0) // writes the snapshot
			write(total-tail, total)

			p := brokertest.NewProcess(t, b.Dir)
			began = time.Now()
			p.Start()
			took := time.Since(began)
			ok(t, p.Admin(protocol.AdminHost, nil, nil, ids[hosts-1]))
			fmt.Printf("broker, %7d hosts, %8d records: start %6.2f s, peak memory %4d MB (target at 100,000: 2 s, 200 MB); %.1f s without a snapshot\n",
				hosts, total, took.Seconds(), p.MemoryMB("VmHWM"), whole.Seconds())
		})
	}
}
