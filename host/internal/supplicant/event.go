package supplicant

import (
	"strconv"
	"strings"
)

// Kind is the kind of an [Event].
type Kind int

// The kinds of event.
const (
	Ready    Kind = iota + 1 // it can answer the switch, with the latest credentials
	Started                  // the switch has begun an authentication
	Accepted                 // it has ended well, for both sides
	Refused                  // it has ended badly
	Report                   // the answer to Poll
	Exited
)

// Event is something that the supplicant did.
type Event struct {
	Kind   Kind
	Reason string // of Refused and Exited; may quote the far end
	// Peer, in a Report, says that the switch still takes part in MACsec key
	// agreement, and Keys counts the keys that it has handed out.
	Peer bool
	Keys int
}

// eventReader turns control messages into events. The cause of a failure comes
// in messages before the failure itself, so it remembers the first.
type eventReader struct {
	reason string
	open   bool // an exchange is under way
}

func (r *eventReader) read(message string) (Event, bool) {
	if !strings.HasPrefix(message, "<") {
		return readReply(message)
	}
	_, message, _ = strings.Cut(message, ">")
	has := func(prefix string) bool { return strings.HasPrefix(message, prefix) }
	switch {
	case has("Associated with "):
		return Event{Kind: Ready}, true
	case has("CTRL-EVENT-EAP-STARTED"):
		r.reason, r.open = "", true
		return Event{Kind: Started}, true
	case has("CTRL-EVENT-EAP-SUCCESS"):
		r.open = false
		return Event{Kind: Accepted}, true
	// When a policy refuses a host after a good handshake, the supplicant notes the
	// EAP-Failure in a status message, and then ignores it.
	case r.open && (has("CTRL-EVENT-EAP-FAILURE") || has("CTRL-EVENT-EAP-STATUS status='completion' parameter='failure'")):
		r.open = false
		r.note("the RADIUS server gave no reason")
		return Event{Kind: Refused, Reason: r.reason}, true
	case has("EAP: Failed to initialize EAP method"), has("CTRL-REQ-PASSPHRASE"):
		return Event{Kind: Refused, Reason: "the supplicant cannot load the key from the TPM"}, true
	case has("CTRL-EVENT-EAP-TLS-CERT-ERROR"):
		r.note("the RADIUS server is not trusted: " + lastQuoted(message, " err='"))
	case has("CTRL-EVENT-EAP-STATUS status='remote TLS alert'"):
		r.note("the RADIUS server says: " + lastQuoted(message, " parameter='"))
	case has("CTRL-EVENT-EAP-STATUS status='local TLS alert'"):
		r.note("TLS with the RADIUS server failed: " + lastQuoted(message, " parameter='"))
	}
	return Event{}, false
}

func (r *eventReader) note(reason string) {
	if r.reason == "" {
		r.reason = reason
	}
}

// lastQuoted returns the quoted value that ends a message.
func lastQuoted(message, key string) string {
	_, value, found := strings.CutLast(message, key)
	if !found {
		return "unknown"
	}
	return strings.TrimSuffix(value, "'")
}

// readReply reads the answer to PING or STATUS. It ignores "Secured=", which
// wpa_supplicant 2.10 turns to "No" after a re-authentication, when the second
// MKA participant fails although the first still carries the traffic.
func readReply(reply string) (Event, bool) {
	if reply == "PONG\n" {
		return Event{Kind: Ready}, true
	}
	var e Event
	for line := range strings.Lines(reply) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		n, _ := strconv.Atoi(value)
		switch key {
		case "wpa_state":
			e.Kind = Report
		case "live_peers":
			e.Peer = e.Peer || n > 0
		case "Number of Keys Received":
			e.Keys = n
		}
	}
	return e, e.Kind == Report
}
