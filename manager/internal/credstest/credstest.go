// Package credstest gives a test the credential that a manager needs for its broker.
package credstest

import (
	"os"
	"path/filepath"
	"testing"

	"fleetidentity/broker/brokertest"
	"fleetidentity/internal/adminclient"
	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store/storetest"
	"fleetidentity/simtest/must"
)

// New returns the folder of a credential with the role manager, which may serve 127.0.0.1.
func New(t testing.TB, b *brokertest.Broker) string {
	key, csr, err := adminclient.NewKey()
	storetest.Must(t, err)
	var issued protocol.Certificate
	request := protocol.CertificateRequest{CSR: csr, Name: "manager", Role: protocol.RoleManager, ServerNames: []string{"127.0.0.1"}}
	storetest.Must(t, b.Admin(protocol.AdminAddAdmin, request, &issued))
	dir, ca := t.TempDir(), must.Get(os.ReadFile(filepath.Join(b.CredsDir, protocol.CredsCA)))
	for name, data := range map[string][]byte{protocol.CredsCA: ca, protocol.CredsCert: []byte(issued.PEM), protocol.CredsKey: key} {
		storetest.Must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	return dir
}
