package protocol

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
	"time"
)

// JournalVersion is the format of the journal's lines, and so of the feed.
const JournalVersion = 1

// The types of event.
const (
	EventApproved          = "approved"
	EventReenrolled        = "reenrolled"
	EventReplaced          = "replaced"
	EventAdopted           = "adopted"
	EventDenied            = "denied"
	EventRenewed           = "renewed"
	EventRecovered         = "recovered" // a host showed a certificate that a restore had lost
	EventDiscarded         = "discarded" // a certificate that an admin's act overtook is revoked
	EventReported          = "reported"  // the host's capabilities changed
	EventAlert             = "alert"
	EventAlertCleared      = "alert-cleared"
	EventRevoked           = "revoked"
	EventRetired           = "retired"
	EventAllowed           = "allowed"
	EventReenrolOrdered    = "reenrol-ordered"
	EventRotationRequested = "rotation-requested"
	EventRotationIssued    = "rotation-issued"
	EventRotationDone      = "rotation-done"
	EventRotationExpired   = "rotation-expired"
	EventInvited           = "invited"
	EventUninvited         = "invitation-revoked"
	EventAdminAdded        = "admin-added"
	EventAdminRemoved      = "admin-removed"
	EventServerCert        = "server-certificate"
	EventResumed           = "resumed"
)

// Event is one record of the journal, the audit log and the feed. Type is for
// people: a follower applies whichever of the other fields are present.
type Event struct {
	Version int       `json:"v"`
	Seq     uint64    `json:"seq"` // from 1, without gaps
	Time    time.Time `json:"time"`
	Type    string    `json:"type"`
	Actor   string    `json:"actor,omitempty"` // the admin; empty when a host or the broker acted
	Via     string    `json:"via,omitempty"`   // the manager's credential that vouched for Actor
	Reason  string    `json:"reason,omitempty"`
	Gap     bool      `json:"gap,omitempty"` // an admin accepted that records before this one are lost

	HostID      string       `json:"host_id,omitempty"`
	Host        *Host        `json:"host,omitempty"`        // the whole record, after the event
	Renewal     *Cert        `json:"renewal,omitempty"`     // in place of Host: apply Host.Renewed
	Revoked     []Cert       `json:"revoked,omitempty"`     // go on the CRL
	DeadKeys    []string     `json:"dead_keys,omitempty"`   // are never signed again
	Denied      []Pending    `json:"denied,omitempty"`      // until their ExpiresAt
	Invitations []Invitation `json:"invitations,omitempty"` // the whole records
	Admins      []Admin      `json:"admins,omitempty"`      // the whole records
}

// A line is {"hash":"H","event":E} and a newline, where H is the hex SHA-256 of
// the line before's H (nothing for the first) followed by E.
const (
	lineStart  = `{"hash":"`
	lineMiddle = `","event":`
	lineEnd    = "}\n"
	hashEnd    = len(lineStart) + 2*sha256.Size
	eventStart = hashEnd + len(lineMiddle)
)

// ErrBrokenChain reports a line that is damaged or does not follow the one before.
var ErrBrokenChain = errors.New("the record is damaged, or does not follow the one before it")

// SealLine returns the line for an event's JSON, and its hash.
func SealLine(prev string, event []byte) (line []byte, hash string) {
	hash = chain(prev, event)
	return slices.Concat([]byte(lineStart+hash+lineMiddle), event, []byte(lineEnd)), hash
}

// SplitLine returns the parts of a line, which includes its newline, unverified.
func SplitLine(line []byte) (event []byte, hash string, err error) {
	if len(line) < eventStart+len(lineEnd) || !bytes.HasPrefix(line, []byte(lineStart)) ||
		string(line[hashEnd:eventStart]) != lineMiddle || !bytes.HasSuffix(line, []byte(lineEnd)) {
		return nil, "", ErrBrokenChain
	}
	return line[eventStart : len(line)-len(lineEnd)], string(line[len(lineStart):hashEnd]), nil
}

// OpenLine is [SplitLine], and checks that the line follows the hash prev.
func OpenLine(prev string, line []byte) (event []byte, hash string, err error) {
	if event, hash, err = SplitLine(line); err != nil || hash != chain(prev, event) {
		return nil, "", ErrBrokenChain
	}
	return event, hash, nil
}

func chain(prev string, event []byte) string {
	h := sha256.New()
	h.Write([]byte(prev))
	h.Write(event)
	return hex.EncodeToString(h.Sum(nil))
}
