// Package nqn derives a host's NVMe names from its host ID, and checks NVMe
// Qualified Names (NVM Express Base Specification, "NVMe Qualified Names").
package nqn

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// DefaultPrefix is the prefix of an image that sets none.
const DefaultPrefix = "nqn.2026-01.internal.fleet"

// maxLength is in bytes. The specification says 223, and Linux counts the final NUL in that.
const maxLength = 222

// Host returns the hostnqn of a host ID.
func Host(prefix, hostID string) string { return prefix + ":host-" + hostID }

// HostID returns the NVMe hostid, which is the 32 hex digits of a host ID as a UUID.
func HostID(id string) string {
	return id[:8] + "-" + id[8:12] + "-" + id[12:16] + "-" + id[16:20] + "-" + id[20:]
}

// Check reports why name is not an NQN that Linux can connect with.
func Check(name string) error {
	if len(name) > maxLength {
		return fmt.Errorf("an NQN has at most %d bytes, and this one has %d", maxLength, len(name))
	}
	// A comma or a line end would start another of the kernel's connect options.
	if !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return r == ',' || r == ' ' || !unicode.IsPrint(r) }) {
		return errors.New("an NQN cannot hold a comma, a space or a control character")
	}
	errForm := errors.New("want an NQN like nqn.2026-01.org.example:name, with a year, a month and a reversed domain name")
	rest, ok := strings.CutPrefix(name, "nqn.")
	date, rest, _ := strings.Cut(rest, ".")
	if _, err := time.Parse("2006-01", date); !ok || err != nil {
		return errForm
	}
	domain, _, _ := strings.Cut(rest, ":")
	for label := range strings.SplitSeq(strings.ToLower(domain), ".") {
		if label == "" || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-") != "" {
			return errForm
		}
	}
	return nil
}

// CheckPrefix reports why prefix cannot begin a hostnqn.
func CheckPrefix(prefix string) error {
	if err := Check(Host(prefix, strings.Repeat("0", 32))); err != nil {
		return fmt.Errorf("as the start of a hostnqn: %w", err)
	}
	if domain, _, _ := strings.Cut(prefix[len("nqn.2026-01."):], ":"); strings.EqualFold(domain, "org.nvmexpress") {
		return errors.New("org.nvmexpress is reserved; use your own reversed domain name")
	}
	return nil
}
