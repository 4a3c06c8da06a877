package registry

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"sync"
	"time"

	"fleetidentity/internal/protocol"
)

const crlRefresh, crlRetry = time.Hour, 2 * time.Second

// crlCache holds the last good CRL of each CA.
type crlCache struct {
	sync.Mutex
	lists       map[string]*x509.RevocationList
	published   CRL // shared by all who ask: a copy for each slow reader could fill the memory
	revocations int // the state's count when they were made
	madeAt      time.Time
	failedAt    time.Time // by the real clock
}

// CRL is what the broker can publish now.
type CRL struct {
	PEM        []byte // nil unless every CA has a list: half a file would refuse the other CA's hosts
	NextUpdate time.Time
	Err        error // why PEM is missing or behind
}

// CRL returns the current lists, making them anew if a revocation or their age calls for it.
func (r *Registry) CRL(ctx context.Context) CRL {
	c := &r.crl
	c.Lock()
	defer c.Unlock()
	now, entries, revocations, due := r.now(), map[string][]x509.RevocationListEntry{}, 0, false
	// A list from a restored journal would be newer than the site's, and lack its revocations.
	if err := r.do(func() error {
		revocations = r.revocations
		if due = revocations != c.revocations || now.Sub(c.madeAt).Abs() >= crlRefresh || (c.published.Err != nil && time.Since(c.failedAt) > crlRetry); due {
			for _, cert := range r.revoked {
				if serial, ok := new(big.Int).SetString(cert.Serial, 16); ok && !cert.NotAfter.Before(now) {
					entries[cert.CA] = append(entries[cert.CA], x509.RevocationListEntry{SerialNumber: serial, RevocationTime: cert.at})
				}
			}
		}
		return r.held()
	}); err != nil {
		return CRL{Err: err}
	}
	if due {
		c.revocations, c.madeAt = revocations, now
		c.published, c.failedAt = r.makeCRLs(context.WithoutCancel(ctx), entries), time.Now()
	}
	return c.published
}

func (r *Registry) makeCRLs(ctx context.Context, entries map[string][]x509.RevocationListEntry) (out CRL) {
	var failed error
	for _, ca := range r.CAs {
		der, err := ca.CRL(ctx, r.Now(), entries[ca.ID])
		if list, unparsed := x509.ParseRevocationList(der); unparsed == nil {
			r.crl.lists[ca.ID] = list
		}
		if err != nil {
			failed = errors.Join(failed, fmt.Errorf("CA %d: %w", ca.Number, err))
		}
	}
	if failed != nil {
		out.Err = protocol.Errorf(protocol.CodeCADown, "the CRL is not up to date, and the broker keeps trying: %v", failed)
	}
	for _, ca := range r.CAs {
		list := r.crl.lists[ca.ID]
		if list == nil {
			return CRL{Err: out.Err}
		}
		out.PEM = append(out.PEM, pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: list.Raw})...)
		if out.NextUpdate.IsZero() || list.NextUpdate.Before(out.NextUpdate) {
			out.NextUpdate = list.NextUpdate
		}
	}
	return out
}
