package console

import (
	"fmt"
	"html/template"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"

	"fleetidentity/internal/fingerprint"
	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store"
)

// helpers are the functions of the templates. None returns markup.
var helpers = template.FuncMap{
	"ago":      ago,
	"bytes":    byteSize,
	"count":    count,
	"join":     join,
	"labels":   func(labels map[string]string) string { return store.Labels(labels).String() },
	"number":   number,
	"marked":   marked,
	"progress": progress,
	"standing": standing,
	"proof":    proof,
	"sentence": sentence,
	"shown":    shown,
	"span":     span,
	"stamp":    func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
	"static":   staticURL,
	"was":      was,
	"wordlist": sync.OnceValue(func() string { return strings.Join(fingerprint.List(), " ") }),
}

func number(n int) string { return humanize.Comma(int64(n)) }

func byteSize(n float64) string { return humanize.IBytes(uint64(n)) }

func count(n int, thing string) string {
	if n != 1 {
		thing += "s"
	}
	return number(n) + " " + thing
}

func span(d time.Duration) string {
	switch d = d.Abs().Round(time.Minute); {
	case d >= 48*time.Hour:
		return count(int(d.Round(24*time.Hour).Hours())/24, "day")
	case d >= time.Hour:
		return count(int(d.Round(time.Hour).Hours()), "hour")
	}
	return count(int(d.Minutes()), "minute")
}

// ago has no seconds, so that a live region seldom changes.
func ago(t time.Time) string {
	switch d := time.Since(t); {
	case d.Abs() < time.Minute:
		return "just now"
	case d < 0:
		return "in " + span(d)
	default:
		return span(d) + " ago"
	}
}

// join leaves out empty parts.
func join(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}

// sentence turns an error's text into one for a page.
func sentence(text string) string {
	letters := []rune(text)
	if len(letters) == 0 {
		return ""
	}
	letters[0] = unicode.ToUpper(letters[0])
	if !strings.ContainsRune(".?!", letters[len(letters)-1]) {
		letters = append(letters, '.')
	}
	return string(letters)
}

func proof(p protocol.Proof) toned {
	switch p {
	case protocol.ProofVendor:
		return toned{"good", "vendor TPM"}
	case protocol.ProofInvited:
		return toned{"good", "invited TPM"}
	case protocol.ProofUnknown:
		return toned{"", "TPM of unknown origin"}
	}
	return toned{"warn", "no TPM proved"}
}

func was(host *protocol.HostRef) string {
	if host.State == protocol.StateRevoked || host.State == protocol.StateRetired {
		return fmt.Sprintf("was %s host %s", host.State, host.Name)
	}
	return "was host " + host.Name
}

// tones colours the states of hosts, invitations and rollouts, and the types of event.
var tones = map[string]string{
	protocol.InvitationOpen: "info", store.RolloutRunning: "info", store.MemberMapped: "info", store.MemberAsked: "info",

	protocol.InvitationUsed: "good", store.RolloutDone: "good", store.MemberHealthy: "good", protocol.EventApproved: "good",
	protocol.EventReplaced: "good", protocol.EventReenrolled: "good", store.EventAlertResolved: "good", store.EventRolloutDone: "good",

	protocol.StateUnknown: "warn", protocol.StateExpired: "warn", store.MemberDeferred: "warn", protocol.EventAlert: "warn",
	store.EventAlertRaised: "warn", protocol.EventDenied: "warn", store.EventFeedRewound: "warn",

	protocol.StateRevoked: "bad", store.RolloutHalted: "bad", store.MemberFailed: "bad", store.EventRolloutHalted: "bad",
}

func marked(state string) toned { return toned{tones[state], strings.ReplaceAll(state, "-", " ")} }

// standing is the one word that says most about a host.
func standing(h *store.Host) toned {
	switch {
	case h.State != protocol.StateActive:
		return marked(h.State)
	case expired(h):
		return marked(protocol.StateExpired)
	case h.Online:
		return toned{"good", store.FlagOnline}
	}
	return marked(store.FlagOffline)
}

func expired(h *store.Host) bool { return time.Now().After(h.NotAfter) }
