package client

import (
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

// VerifySince returns leaf's chain if there is a moment, at floor or after it, at
// which the whole chain is valid for usage. It is the date check of a machine
// that knows only that floor has passed.
func VerifySince(bundle *trust.Bundle, leaf *x509.Certificate, usage x509.ExtKeyUsage, floor time.Time) ([]*x509.Certificate, error) {
	if floor.Before(leaf.NotBefore) {
		floor = leaf.NotBefore
	}
	chain, err := bundle.Verify(leaf, usage, floor)
	// A backdated leaf can start before its CA does.
	for _, ca := range bundle.Certificates {
		if err != nil && ca.NotBefore.After(floor) {
			if chain, err := bundle.Verify(leaf, usage, ca.NotBefore); err == nil {
				return chain, nil
			}
		}
	}
	return chain, err
}

func (c *Client) floor() time.Time {
	if c.config.Floor.IsZero() {
		return time.Now()
	}
	return c.config.Floor
}

func (c *Client) verifyServer(state tls.ConnectionState) error {
	leaf := state.PeerCertificates[0]
	if _, err := VerifySince(c.config.Bundle, leaf, x509.ExtKeyUsageServerAuth, c.floor()); err != nil {
		return untrusted(err)
	}
	return untrusted(leaf.VerifyHostname(c.base.Hostname()))
}

// verifyAnswer accepts r only as the broker's own answer to request.
func (c *Client) verifyAnswer(request []byte, r *response) error {
	if r.Header.Get(protocol.HeaderSignature) == "" {
		return r.unexpected()
	}
	now, err := c.signedTime(request, r)
	if err != nil {
		return untrusted(err)
	}
	c.time.Store(&now)
	if c.config.OnTime != nil {
		c.config.OnTime(now)
	}
	return nil
}

func (c *Client) signedTime(request []byte, r *response) (time.Time, error) {
	stamp := r.Header.Get(protocol.HeaderTime)
	now, timeErr := time.Parse(time.RFC3339, stamp)
	signature, signatureErr := base64.StdEncoding.DecodeString(r.Header.Get(protocol.HeaderSignature))
	der, signerErr := base64.StdEncoding.DecodeString(r.Header.Get(protocol.HeaderSigner))
	signer, parseErr := x509.ParseCertificate(der)
	if errors.Join(timeErr, signatureErr, signerErr, parseErr) != nil {
		return now, errors.New("the answer's signature is malformed")
	}
	if !slices.ContainsFunc(signer.URIs, func(u *url.URL) bool { return u.String() == trust.BrokerURI }) {
		return now, errors.New("the answer is signed by a certificate that is not the broker's")
	}
	if key, ok := signer.PublicKey.(*ecdsa.PublicKey); !ok || !ecdsa.VerifyASN1(key, protocol.AnswerDigest(request, stamp, r.body), signature) {
		return now, errors.New("the answer was altered, or is the answer to another request")
	}
	// The floor stops an old key from naming an old time; the time then holds the signer to its dates.
	chain, err := c.config.Bundle.Verify(signer, x509.ExtKeyUsageServerAuth, now)
	if err != nil {
		return now, err
	}
	for _, cert := range chain {
		if cert.NotAfter.Before(c.floor()) {
			return now, fmt.Errorf("the answer's signer expired on %s", cert.NotAfter.Format(time.DateOnly))
		}
	}
	if r.TLS != nil && r.TLS.PeerCertificates[0].NotAfter.Before(now) {
		c.Close() // a new connection may be given a newer certificate
		return now, fmt.Errorf("its TLS certificate expired on %s", r.TLS.PeerCertificates[0].NotAfter.Format(time.DateOnly))
	}
	return now, nil
}
