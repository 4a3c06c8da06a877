package brokertest

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"

	"fleetidentity/broker/internal/issuer"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
	"fleetidentity/simtest/must"
)

// Host is a machine whose key is in memory. It does not verify the broker's signatures.
type Host struct {
	ID           string // once enrolled
	Key          *ecdsa.PrivateKey
	CSR          *x509.CertificateRequest
	Cert         []byte // DER; follows the answers to its check-ins
	Context      protocol.Context
	Capabilities []string
	Trusts       []string
	// Attest, if set, gives the evidence for a Hello when called with nil, and
	// then the evidence with its secret for the credential that came back.
	Attest func(*protocol.Credential) *protocol.Evidence
	Order  *protocol.OrderProof

	client *Client
}

// NewHost returns a machine that the broker has not heard from.
func (c *Client) NewHost() *Host {
	h := &Host{Key: issuer.NewKey(), Capabilities: []string{protocol.CapRotate, protocol.CapReenrol}, client: c}
	h.CSR = issuer.NewCSR(h.Key)
	id := h.KeyID()
	h.Context = protocol.Context{
		MAC:    fmt.Sprintf("02:%s:%s:%s:%s:%s", id[:2], id[2:4], id[4:6], id[6:8], id[8:10]),
		Vendor: "Example", Model: "Workstation 7", Serial: "SN" + id[10:18],
	}
	for _, cert := range c.Bundle.Certificates {
		h.Trusts = append(h.Trusts, trust.KeyID(cert.RawSubjectPublicKeyInfo))
	}
	return h
}

// KeyID is also the ID of the host's enrolment request.
func (h *Host) KeyID() string { return trust.KeyID(h.CSR.RawSubjectPublicKeyInfo) }

// CSRPEM returns the host's CSR as an enrolment request carries it.
func (h *Host) CSRPEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: h.CSR.Raw}))
}

// Leaf returns the host's certificate.
func (h *Host) Leaf() *x509.Certificate { return must.Get(x509.ParseCertificate(h.Cert)) }

// Hello fetches a challenge and, if attest is set, the evidence to go with it.
func (h *Host) Hello(attest bool) (signed protocol.Signed, evidence *protocol.Evidence, err error) {
	if attest = attest && h.Attest != nil; attest {
		evidence = h.Attest(nil)
	}
	_, _, err = Do(h.client.Public, http.MethodPost, h.client.URL+protocol.RouteRenew, nil, marshal(protocol.Hello{Evidence: evidence}), nil)
	refusal, ok := errors.AsType[*protocol.Error](err)
	if !ok || refusal.Code != protocol.CodeChallenge {
		return signed, nil, fmt.Errorf("no challenge: %w", err)
	}
	if attest && refusal.Credential != nil {
		evidence = h.Attest(refusal.Credential)
	}
	return protocol.Signed{Challenge: refusal.Challenge, HostNonce: []byte(rand.Text()), Capabilities: h.Capabilities, Trusts: h.Trusts}, evidence, nil
}

// Sign returns a message's body and the header that authenticates it.
func (h *Host) Sign(route string, message any) (http.Header, []byte) {
	body := marshal(message)
	signature := must.Get(ecdsa.SignASN1(rand.Reader, h.Key, protocol.RequestDigest(route, body)))
	return http.Header{protocol.HeaderSignature: {base64.StdEncoding.EncodeToString(signature)}}, body
}

func (h *Host) post(route string, message, out any) error {
	header, body := h.Sign(route, message)
	_, _, err := Do(h.client.Public, http.MethodPost, h.client.URL+route, header, body, out)
	return err
}

// Request asks for a place in the queue.
func (h *Host) Request() (out protocol.EnrolAnswer, err error) {
	signed, evidence, err := h.Hello(true)
	if err == nil {
		err = h.post(protocol.RouteRequest, protocol.EnrolRequest{Signed: signed, CSR: h.CSRPEM(), Context: h.Context, Evidence: evidence, Order: h.Order}, &out)
	}
	return out, err
}

// Status polls, waiting up to the given seconds, and keeps a certificate that arrives.
func (h *Host) Status(wait int) (out protocol.Status, err error) {
	_, _, err = Do(h.client.Public, http.MethodGet, fmt.Sprintf("%s%s%s?wait=%d", h.client.URL, protocol.RouteStatus, h.KeyID(), wait), nil, nil, &out)
	if out.Cert != "" {
		leaf := must.Get(trust.DecodePEM([]byte(out.Cert)))[0]
		h.ID, h.Cert = trust.HostID(leaf), leaf.Raw
	}
	return out, err
}

// Enrol requests, has the admin approve with the right words, and fetches the certificate.
func (h *Host) Enrol(a protocol.Approval) error {
	answer, err := h.Request()
	if err != nil {
		return err
	}
	if !a.Invited {
		a.Words = answer.Fingerprint
	}
	if err := h.client.Admin(protocol.AdminApprove, a, nil, answer.EnrolID); err != nil {
		return err
	}
	_, err = h.Status(0)
	return err
}

// CheckIn completes a check-in with the host's key, certificate and a challenge, and sends it.
func (h *Host) CheckIn(in protocol.CheckIn) (out protocol.CheckInAnswer, err error) {
	in.CSR, in.Certificate = h.CSR.Raw, h.Cert
	if in.Signed, _, err = h.Hello(false); err == nil {
		err = h.post(protocol.RouteRenew, in, &out)
	}
	if out.Certificate != nil {
		h.ID, h.Cert = out.HostID, out.Certificate
	}
	return out, err
}

// Offer hands a rotation order to next, which gets its certificate. A check-in by next is the receipt.
func (h *Host) Offer(orderID string, next *Host) (protocol.CheckInAnswer, error) {
	_, evidence, err := next.Hello(true)
	if err != nil {
		return protocol.CheckInAnswer{}, err
	}
	signature := must.Get(ecdsa.SignASN1(rand.Reader, next.Key, protocol.NextKeyDigest(orderID, h.CSR.RawSubjectPublicKeyInfo)))
	out, err := h.CheckIn(protocol.CheckIn{Rotation: &protocol.NextKey{ID: orderID, CSR: next.CSR.Raw, Signature: signature, Evidence: evidence}})
	next.ID, next.Cert = h.ID, out.NextCertificate
	return out, err
}

// HandOver gives a re-enrol order to next, for its next request.
func (h *Host) HandOver(orderID string, next *Host) {
	signature := must.Get(ecdsa.SignASN1(rand.Reader, h.Key, protocol.OrderDigest(orderID, next.CSR.RawSubjectPublicKeyInfo)))
	next.Order = &protocol.OrderProof{ID: orderID, OldKey: h.CSR.RawSubjectPublicKeyInfo, Signature: signature}
}
