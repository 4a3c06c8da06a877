package protocol

import (
	"slices"
	"time"
)

// The states of a host. Only the first three are stored.
const (
	StateActive  = "active"
	StateRevoked = "revoked"
	StateRetired = "retired"
	StateExpired = "expired" // active, but its newest certificate has run out
	StateUnknown = "unknown" // holds a certificate from our CA, and waits to be adopted
)

// Proof says how much is known about the TPM that holds a key.
type Proof string

// The levels of proof, weakest first.
const (
	ProofNone    Proof = "none"
	ProofUnknown Proof = "unknown-ek" // an EK of unknown origin
	ProofInvited Proof = "invited"
	ProofVendor  Proof = "vendor"
)

// Rank orders levels of proof; a greater rank proves more.
func (p Proof) Rank() int {
	return slices.Index([]Proof{ProofUnknown, ProofInvited, ProofVendor}, p) + 1
}

// Attestation is what the broker verified. Nothing in it is self-reported.
type Attestation struct {
	Proof  Proof  `json:"proof"`
	EKHash string `json:"ek_hash,omitempty"`
	Note   string `json:"note,omitempty"` // the vendor's CA, or why no more is proved
}

// Binding is what an admin says about a machine.
type Binding struct {
	Name     string            `json:"name"`
	AssetTag string            `json:"asset_tag"`
	Location string            `json:"location"`
	Labels   map[string]string `json:"labels,omitempty"`
}

// Cert describes one issued certificate.
type Cert struct {
	Serial   string    `json:"serial"`
	CA       string    `json:"ca"` // trust.KeyID of the issuer
	IssuedAt time.Time `json:"issued_at"`
	NotAfter time.Time `json:"not_after"`
	DER      []byte    `json:"der,omitempty"` // kept for a key's newest only; left out of lists
}

// Host is the broker's record of one machine.
type Host struct {
	ID string `json:"host_id"`
	Binding
	State        string      `json:"state"`
	Reason       string      `json:"reason,omitempty"` // why it is revoked or retired
	Key          string      `json:"key"`              // trust.KeyID of the current key
	Cert                     // the newest certificate
	Earlier      []Cert      `json:"earlier,omitempty"` // older ones that may not have expired
	Approver     string      `json:"approver"`
	ApprovedAt   time.Time   `json:"approved_at"`
	Fingerprint  string      `json:"fingerprint"`
	Context      Context     `json:"context"`
	Attestation  Attestation `json:"attestation"`
	FormerEKs    []string    `json:"former_eks,omitempty"` // of the boards that it replaced
	Capabilities []string    `json:"capabilities,omitempty"`
	Allowed      bool        `json:"allowed,omitempty"` // may renew once past the grace period
	Alert        *Alert      `json:"alert,omitempty"`
	Rotation     *Rotation   `json:"rotation,omitempty"` // the latest
	Receipt      string      `json:"receipt,omitempty"`  // ID of the last completed rotation
	Reenrol      *Order      `json:"reenrol,omitempty"`
	LastSeen     time.Time   `json:"last_seen,omitzero"` // in lists only; check-ins are not events
}

// The states of a rotation.
const (
	RotationRequested = "requested"
	RotationIssued    = "issued" // both keys work, until the receipt
	RotationDone      = "done"
	RotationExpired   = "expired"
)

// Rotation is the progress of one request to change a host's key.
type Rotation struct {
	Order
	State       string      `json:"state"`
	By          string      `json:"by"`
	Key         string      `json:"key,omitempty"` // the next key, while issued
	Cert        Cert        `json:"cert,omitzero"`
	Attestation Attestation `json:"attestation,omitzero"`
}

// Renewed returns h with cert as its newest certificate. It forgets only what had
// expired a renewal ago, so that one wrong clock reading hides no serial from a revocation.
func (h Host) Renewed(cert Cert) Host {
	h.DER = nil
	earlier := slices.Concat(h.Earlier, []Cert{h.Cert})
	h.Earlier = slices.Clone(slices.DeleteFunc(earlier, func(c Cert) bool { return c.NotAfter.Before(h.IssuedAt) && c.NotAfter.Before(cert.IssuedAt) }))
	h.Cert, h.Allowed = cert, false
	return h
}

// NextKey returns the key that an issued rotation waits to hear from, or "".
func (h *Host) NextKey() string {
	if h.Rotation == nil || h.Rotation.State != RotationIssued {
		return ""
	}
	return h.Rotation.Key
}

// The states of an invitation.
const (
	InvitationOpen    = "open"
	InvitationUsed    = "used"
	InvitationRevoked = "revoked"
	InvitationExpired = "expired" // never stored
)

// Invitation lets the machine with one EK be approved without its words.
type Invitation struct {
	EKHash string `json:"ek_hash"` // 64 lower-case hex digits; also its ID
	Binding
	State     string    `json:"state,omitempty"`
	By        string    `json:"by,omitempty"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	HostID    string    `json:"host_id,omitempty"` // once used
}
