package server

import (
	"crypto/tls"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"fleetidentity/broker/internal/issuer"
	"fleetidentity/broker/internal/registry"
	"fleetidentity/broker/internal/statedir"
	"fleetidentity/internal/atomicfile"
	"fleetidentity/internal/trust"
)

func (s *Server) certificateFile() string { return filepath.Join(s.Dir, statedir.ServerFile) }

func (s *Server) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if cert := s.cert.Load(); cert != nil {
		return cert, nil
	}
	return nil, errors.New("the broker has no certificate yet")
}

// loadCertificate lets the broker start while step-ca is down.
func (s *Server) loadCertificate() {
	if cert, err := tls.LoadX509KeyPair(s.certificateFile(), s.certificateFile()); err == nil {
		s.cert.Store(&cert)
	}
}

// renewCertificate replaces the broker's own at half-life, or when its CA or names have changed.
func (s *Server) renewCertificate() {
	if cert := s.cert.Load(); cert != nil {
		leaf, now := cert.Leaf, s.Now()
		life := min(leaf.NotAfter.Sub(leaf.NotBefore), s.ServerLifetime)
		if leaf.NotBefore.Sub(now) < time.Hour && leaf.NotAfter.Sub(now) > life/2 && slices.Equal(leaf.AuthorityKeyId, s.CAs[0].Certificates[0].SubjectKeyId) &&
			!slices.ContainsFunc(s.names, func(name string) bool { return leaf.VerifyHostname(name) != nil }) {
			return
		}
	}
	if time.Now().Before(s.retryAt) {
		return
	}
	key := issuer.NewKey()
	chain, err := s.ServerCertificate(s.ctx, registry.Actor{}, issuer.NewCSR(key), s.names, trust.BrokerURI)
	if err == nil {
		err = errors.Join(os.MkdirAll(filepath.Dir(s.certificateFile()), 0o700),
			atomicfile.Write(s.certificateFile(), append(chain, issuer.KeyPEM(key)...), 0o600))
	}
	if s.loadCertificate(); err != nil {
		s.retryAt = time.Now().Add(5 * time.Second)
		s.Log.Error("cannot renew the broker's own certificate", "error", err)
	}
}
