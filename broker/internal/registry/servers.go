package registry

import (
	"context"
	"crypto/x509"
	"strings"

	"fleetidentity/broker/internal/issuer"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

// ServerCertificate returns a serverAuth leaf and its intermediates. It comes from
// the oldest CA, which every image still trusts. Only the broker's own has a URI,
// and only that one is signed after a restore, or no host could show itself.
func (r *Registry) ServerCertificate(ctx context.Context, by Actor, csr *x509.CertificateRequest, names []string, uri string) ([]byte, error) {
	return r.query(func() ([]byte, error) {
		own := uri == trust.BrokerURI && r.clockJumped() == nil
		err := r.held()
		if err != nil && !own {
			return nil, err
		}
		var leaf *x509.Certificate
		req := issuer.Request{CSR: csr, Name: names[0], URI: uri, ServerNames: names, Now: r.now(), Lifetime: r.ServerLifetime}
		if r.unlocked(func() { leaf, err = r.CAs[0].Issue(ctx, req) }); own {
			r.ownErr = err
		}
		if err != nil {
			return nil, caDown(err)
		}
		if !own || !r.restored {
			err = r.commit(by, protocol.Event{Type: protocol.EventServerCert, Reason: "serial " + trust.Serial(leaf) + " for " + strings.Join(names, ", ")})
		}
		return r.CAs[0].ChainPEM(leaf), err
	})
}
