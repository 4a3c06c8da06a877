// Package protocol holds what travels between a host, the broker and an admin:
// the JSON types, the error codes and the digests that are signed.
// docs/protocol.md describes the exchanges.
//
// Every exchange of a host takes two POSTs. First a [Hello], unsigned, to
// [RouteRenew]: the answer is a 401 [Error] with [CodeChallenge] and a fresh
// challenge. Then an [EnrolRequest] or a [CheckIn] that repeats the challenge,
// with the key's signature over [RequestDigest] in [HeaderSignature]. The broker
// signs its answer to a request whose signature is good, refusals included, over
// [AnswerDigest]. A host acts only on signed answers, and takes the time from them.
package protocol

import (
	"crypto/sha256"
	"fmt"
	"time"
)

// Routes of the public listener.
const (
	RouteRequest = "/enrol/request" // POST EnrolRequest gives EnrolAnswer
	RouteStatus  = "/enrol/status/" // GET {id}[?wait=SECONDS] gives Status; 404 once forgotten: ask again
	RouteRenew   = "/enrol/renew"   // POST Hello gives a challenge; POST CheckIn gives CheckInAnswer
	RouteCRL     = "/enrol/crl"     // GET gives one PEM CRL for each CA
)

// Headers of signed messages. Binary values are in standard base64.
const (
	HeaderSignature = "Fleet-Signature" // ASN.1 ECDSA; on requests and answers
	HeaderSigner    = "Fleet-Signer"    // the broker's DER leaf: serverAuth, with trust.BrokerURI
	HeaderTime      = "Fleet-Time"      // the broker's clock, RFC 3339
)

// MaxBody bounds a request to the public listener, and MaxWait a waiting poll.
const (
	MaxBody = 64 << 10
	MaxWait = 55 * time.Second
)

// RequestDigest is what a host signs: the route and the whole body.
func RequestDigest(route string, body []byte) []byte {
	return digest("request", []byte(route), body)
}

// AnswerDigest is what the broker signs. The request's body holds the host's
// nonce, so an answer fits one request only. now is the value of [HeaderTime].
func AnswerDigest(request []byte, now string, answer []byte) []byte {
	return digest("answer", request, []byte(now), answer)
}

// OrderDigest is what the old key signs to hand its re-enrol order to a new key.
func OrderDigest(orderID string, newSPKI []byte) []byte {
	return digest("re-enrol", []byte(orderID), newSPKI)
}

// NextKeyDigest is what a rotation's new key signs. Its CSR alone would not do:
// a CSR is public, and a host could offer another machine's.
func NextKeyDigest(orderID string, oldSPKI []byte) []byte {
	return digest("next key", []byte(orderID), oldSPKI)
}

func digest(purpose string, parts ...[]byte) []byte {
	h := sha256.New()
	fmt.Fprintf(h, "fleet-identity v1 %s\x00", purpose)
	for _, part := range parts {
		fmt.Fprintf(h, "%d:", len(part))
		h.Write(part)
	}
	return h.Sum(nil)
}

// Hello asks for a challenge and, if it has evidence, for a credential to activate.
type Hello struct {
	Evidence *Evidence `json:"evidence,omitempty"`
}

// Evidence says which TPM holds a key. It proves nothing without Secret.
type Evidence struct {
	KeyPublic []byte   `json:"key_public"`         // TPMT_PUBLIC of the signing key
	EKPublic  []byte   `json:"ek_public"`          // TPMT_PUBLIC of the EK
	EKCert    []byte   `json:"ek_cert,omitempty"`  // as read from NV, padding and all
	EKChain   [][]byte `json:"ek_chain,omitempty"` // each index as read from NV
	Secret    []byte   `json:"secret,omitempty"`   // what TPM2_ActivateCredential returned
	// Plain goes with a high-range EK, and has a Hello of its own. It is for the TPM's
	// uncertified P-256 EK, whose hash is recorded if the broker knows that one better.
	Plain *Evidence `json:"plain,omitempty"`
}

// Credential holds the arguments of TPM2_ActivateCredential, without their size fields.
type Credential struct {
	IDObject        []byte `json:"id_object"`
	EncryptedSecret []byte `json:"encrypted_secret"`
}

// Signed is the part that every signed request shares.
type Signed struct {
	Challenge []byte `json:"challenge,omitempty"`  // from the last Hello; good once, for two minutes
	HostNonce []byte `json:"host_nonce,omitempty"` // fresh random bytes
	// Capabilities lists what this host can do: CapRotate, CapReenrol.
	Capabilities []string `json:"capabilities,omitempty"`
	// Trusts lists trust.KeyID of each certificate in the host's CA bundle. The
	// broker signs with the newest of its CAs that the host trusts.
	Trusts []string `json:"trusts,omitempty"`
}

// Capabilities that a host can declare.
const (
	CapRotate  = "rotate"
	CapReenrol = "reenrol"
)

// Context is what a machine says about itself. It is untrusted text.
type Context struct {
	MAC    string `json:"mac,omitempty"`
	Vendor string `json:"vendor,omitempty"`
	Model  string `json:"model,omitempty"`
	Serial string `json:"serial,omitempty"`
	UUID   string `json:"uuid,omitempty"`
	EKHash string `json:"ek_hash,omitempty"`
	Switch string `json:"switch,omitempty"`
	Port   string `json:"port,omitempty"`
}

// EnrolRequest asks for a place in the queue. Unsigned, only CSR and Context
// count, and only the first time. Signed again, it replaces the context and keeps
// whatever was proved.
type EnrolRequest struct {
	Signed
	CSR      string      `json:"csr"` // PEM
	Context  Context     `json:"context"`
	Evidence *Evidence   `json:"evidence,omitempty"`
	Order    *OrderProof `json:"order,omitempty"`
}

// OrderProof ties a new key to the re-enrol order of the old one.
type OrderProof struct {
	ID        string `json:"id"`
	OldKey    []byte `json:"old_key"`   // PKIX
	Signature []byte `json:"signature"` // by the old key, over OrderDigest
}

// The states of an enrolment request.
const (
	StatusPending  = "PENDING"
	StatusApproved = "APPROVED"
	StatusDenied   = "DENIED"
	StatusExpired  = "EXPIRED"
)

// EnrolAnswer answers an [EnrolRequest].
type EnrolAnswer struct {
	EnrolID     string `json:"enrol_id"`
	Status      string `json:"status"`
	Nonce       []byte `json:"nonce"`
	Fingerprint string `json:"fingerprint"` // a host computes its own, and never shows this
	// ExpiresAt is when a pending request, or a denial, lapses.
	ExpiresAt time.Time `json:"expires_at"`
}

// Status is the state of an enrolment request. It is not signed: the host checks
// the certificate itself.
type Status struct {
	Status string `json:"status"`
	Cert   string `json:"cert,omitempty"` // PEM leaf; may have expired
}

// CheckIn is the one message of an enrolled host.
//
// A check-in signed by a rotation's new key is that rotation's receipt: the old
// key dies with it.
type CheckIn struct {
	Signed
	CSR []byte `json:"csr"` // DER, without names, of the key that signs this check-in
	// Certificate is the DER that the host holds for that key, if any. It lets a
	// restored broker recognise a host that it has forgotten.
	Certificate []byte `json:"certificate,omitempty"`
	Force       bool   `json:"force,omitempty"` // renew even if not due
	// Alert says why the host cannot authenticate. A check-in without one clears it.
	Alert    *Alert   `json:"alert,omitempty"`
	Rotation *NextKey `json:"rotation,omitempty"`
}

// Alert is a host's own report of a fault.
type Alert struct {
	Code    string    `json:"code"` // short and stable, such as "dot1x-refused"
	Message string    `json:"message"`
	Since   time.Time `json:"since,omitzero"` // set by the broker
}

// NextKey offers the new key of a rotation. A host that enrolled with a proved
// EK must prove the same EK for it.
type NextKey struct {
	ID        string    `json:"id"`        // of the order
	CSR       []byte    `json:"csr"`       // DER
	Signature []byte    `json:"signature"` // by the new key, over NextKeyDigest
	Evidence  *Evidence `json:"evidence,omitempty"`
}

// Order is an admin's request that a host change its key.
type Order struct {
	ID        string    `json:"id"`
	ExpiresAt time.Time `json:"expires_at"`
}

// CheckInAnswer answers a [CheckIn]. When it answers the current key and has
// neither order, a next key that the host holds will never be used.
type CheckInAnswer struct {
	HostID string `json:"host_id"`
	Name   string `json:"name"`
	// State is StateActive, or StateRevoked or StateRetired for a host that holds a
	// re-enrol order. Without one such a host gets CodeRevoked or CodeRetired.
	State string `json:"state"`
	// Certificate is the newest DER for the key that signed, renewed if it was due.
	Certificate []byte    `json:"certificate,omitempty"`
	RenewAt     time.Time `json:"renew_at,omitzero"`
	Rotate      *Order    `json:"rotate,omitempty"`
	// NextCertificate is the DER for the rotation's new key, once issued.
	NextCertificate []byte `json:"next_certificate,omitempty"`
	// Receipt is the ID of the last rotation that was completed.
	Receipt string `json:"receipt,omitempty"`
	Reenrol *Order `json:"reenrol,omitempty"`
}
