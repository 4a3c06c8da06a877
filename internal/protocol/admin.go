package protocol

import "time"

// Routes of the admin listener, as net/http patterns. {host} is a host ID or a
// name. A service credential opens only the first six.
const (
	AdminHealth      = "GET /enrol/health"       // Health; 503 when it lists problems
	AdminMetrics     = "GET /metrics"            // Prometheus text
	AdminCA          = "GET /enrol/ca"           // the fleet's CA chains, PEM
	AdminCRL         = "GET /enrol/crl"          // as on the public listener
	AdminHosts       = "GET /enrol/hosts"        // []Host; ?state= ?expires_before= ?seen_before= ?seen_after= (RFC 3339) ?alert=1; ?refs=1 gives []HostRef
	AdminCertificate = "POST /enrol/certificate" // CertificateRequest gives Certificate; only for the credential's own server names

	AdminPending      = "GET /enrol/pending"             // []Pending, oldest first; ?words= picks by fingerprint
	AdminApprove      = "POST /enrol/approve/{id}"       // Approval gives Host
	AdminDeny         = "POST /enrol/deny/{id}"          // Act gives Count
	AdminDenyMany     = "POST /enrol/deny"               // Act with IDs gives Count
	AdminHost         = "GET /enrol/hosts/{host}"        // Host
	AdminAct          = "POST /enrol/hosts/{host}/{act}" // Act gives Outcome; {act} is one of the Act constants
	AdminInvitations  = "GET /enrol/invitations"         // []Invitation
	AdminInvite       = "POST /enrol/invitations"        // Invite gives []string, one Invite constant a row
	AdminUninvite     = "DELETE /enrol/invitations/{ek}" // gives Invitation
	AdminAdmins       = "GET /enrol/admins"              // []Admin
	AdminAddAdmin     = "POST /enrol/admins"             // CertificateRequest with Name and Role gives Certificate
	AdminRemoveAdmin  = "DELETE /enrol/admins/{name}"    // gives Count
	AdminFeed         = "GET /enrol/feed"                // journal lines; ?after=SEQ ?wait=SECONDS; a few MB at most: ask until empty; 409 if SEQ is past the end
	AdminReplay       = "POST /enrol/replay"             // journal lines that continue this journal, while held after a restore; gives Count
	AdminResume       = "POST /enrol/resume"             // Act gives Count; ends a hold, and needs AcceptGap unless lines were replayed
	AdminServerName   = "admin.fleet.invalid"            // always in the admin listener's certificate, which the admin CA signs
	HeaderApprover    = "Fleet-Approver"                 // the human behind a manager's request, URL-encoded
	MaxAdminBody      = 256 << 20
	MaxInvitationRows = 200_000
)

// The files of a credential folder, such as D/admin.
const (
	CredsCA   = "ca.pem" // the admin CA
	CredsCert = "cert.pem"
	CredsKey  = "key.pem"
)

// Pending is a request that waits for a human. Show only the first two words of
// its fingerprint: the rest must come from the machine's screen.
type Pending struct {
	ID          string      `json:"enrol_id"`
	Fingerprint string      `json:"fingerprint"`
	Context     Context     `json:"context"`
	Address     string      `json:"address"`
	RequestedAt time.Time   `json:"requested_at"`
	ExpiresAt   time.Time   `json:"expires_at"`
	Attestation Attestation `json:"attestation"`
	// Invitation is the open invitation whose EK this key was the first to prove.
	Invitation *Invitation `json:"invitation,omitempty"`
	Was        *HostRef    `json:"was,omitempty"`      // the host that had the proved EK
	Reenrols   *HostRef    `json:"reenrols,omitempty"` // the host whose order it holds
	// NeedsOverride is set when EK roots are configured and too little is proved.
	NeedsOverride bool `json:"needs_override,omitempty"`
}

// HostRef points at a host.
type HostRef struct {
	ID    string `json:"host_id"`
	Name  string `json:"name"`
	State string `json:"state"`
}

// Approval approves one request, by its words or by its invitation. Empty fields
// of the binding come from the invitation, then from the host that is replaced.
type Approval struct {
	Words   string `json:"words,omitempty"`
	Invited bool   `json:"invited,omitempty"`
	Binding
	Replace  string `json:"replace,omitempty"`  // take over this host's ID and name, and revoke its key
	NewHost  bool   `json:"new_host,omitempty"` // a new identity, though the EK was another host's
	Override string `json:"override,omitempty"` // why a request that NeedsOverride is approved
}

// What an admin can do to a host.
const (
	ActRevoke  = "revoke"
	ActRetire  = "retire"
	ActRotate  = "rotate"
	ActReenrol = "reenrol"
	ActAllow   = "allow"
	ActAdopt   = "adopt"
)

// Act is the body of a simple admin request. It may be empty.
type Act struct {
	Reason    string   `json:"reason,omitempty"`
	IDs       []string `json:"ids,omitempty"`
	AcceptGap bool     `json:"accept_gap,omitempty"`
}

// Outcome is a host after an act.
type Outcome struct {
	Host
	// Warning is set when the act is recorded but the CRL does not show it yet.
	Warning string `json:"warning,omitempty"`
}

// Count says how many things a request changed.
type Count struct {
	Count int `json:"count"`
}

// Invite stores a list of invitations, all or none. A refusal has [Error.Rows].
type Invite struct {
	Invitations []Invitation `json:"invitations"`
	TTLSeconds  int64        `json:"ttl_seconds,omitempty"` // 24 hours if 0
	DryRun      bool         `json:"dry_run,omitempty"`
	Reopen      bool         `json:"reopen,omitempty"` // also invite EKs whose invitation was revoked
}

// What became of one row of an [Invite].
const (
	InviteCreated   = "created"
	InviteUpdated   = "updated"
	InviteUnchanged = "unchanged"
	InviteEnrolled  = "enrolled" // skipped: a host has this EK
	InviteRevoked   = "revoked"  // skipped: see Invite.Reopen
)

// The roles of an admin credential. Its certificate has the name as CN, the role
// as OU and the server names as SANs.
const (
	RoleAdmin   = "admin"
	RoleManager = "manager" // may send HeaderApprover; may not add or remove admins
	RoleService = "service"
)

// Admin is one credential for the admin listener.
type Admin struct {
	Name        string   `json:"name"`
	Role        string   `json:"role"`
	ServerNames []string `json:"server_names,omitempty"`
	Key         string   `json:"key"`
	Removed     bool     `json:"removed,omitempty"`
}

// CertificateRequest asks for a server certificate, or for an admin credential.
type CertificateRequest struct {
	CSR         []byte   `json:"csr"` // DER, P-256, without names
	ServerNames []string `json:"server_names,omitempty"`
	Name        string   `json:"name,omitempty"`
	Role        string   `json:"role,omitempty"`
}

// Certificate is a leaf followed by its intermediates.
type Certificate struct {
	PEM string `json:"pem"`
}

// Health is the broker's view of itself.
type Health struct {
	Version       string    `json:"version"`
	Problems      []string  `json:"problems"`
	Seq           uint64    `json:"seq"` // of the last event
	CANotAfter    time.Time `json:"ca_not_after"`
	CRLNextUpdate time.Time `json:"crl_next_update,omitzero"`
}
