package service

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"os"
	"path/filepath"

	"fleetidentity/internal/atomicfile"
	"fleetidentity/internal/trust"
)

// identity is the manager's certificate, and the CAs that its hosts' come from.
type identity struct {
	cert   *tls.Certificate
	bundle *trust.Bundle
}

// refreshIdentity renews what is due. Both parts are kept on disk, so that hosts
// are served after a restart while the broker is down.
func (s *Service) refreshIdentity(ctx context.Context) error {
	cert, renewed, certErr := s.broker.RefreshCertificate(ctx, filepath.Join(s.Dir, serverFile), s.Names)
	if renewed {
		s.Log.Info("renewed the manager's certificate", "not_after", cert.Leaf.NotAfter)
	}
	path := filepath.Join(s.Dir, bundleFile)
	fresh, caErr := s.broker.CA(ctx)
	if kept, _ := os.ReadFile(path); caErr == nil && !bytes.Equal(kept, fresh) {
		caErr = atomicfile.Write(path, fresh, 0o644)
	}
	bundle, loadErr := trust.Load(path)
	if cert != nil && loadErr == nil {
		s.identity.Store(&identity{cert, bundle})
	}
	return cmp.Or(certErr, caErr, loadErr)
}

func (s *Service) currentIdentity() (*tls.Certificate, *trust.Bundle) {
	id := s.identity.Load()
	return id.cert, id.bundle
}
