// Package cmdline reads the product's kernel arguments into typed settings.
//
// Call [Read] once at start-up and use the fields of [Args] as the defaults of a
// command's flags. Arguments of other software are ignored. One of ours that is
// misspelt or malformed is an error: a typo must not quietly select a default.
package cmdline

import (
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"fleetidentity/host/internal/nqn"
)

// Args holds the settings. A zero field is an argument that was not given, and
// the zero value asks for 802.1X with MACsec.
type Args struct {
	EnrolURL     string // rd.fleet.enrol_url
	Enrol        bool   // rd.fleet.enrol: this is a provisioning image
	NQNPrefix    string // rd.fleet.nqn_prefix; nqn.DefaultPrefix when not given
	Target       string // rd.fleet.target, as HOST:PORT
	Subsystem    string // rd.fleet.subsystem
	RootHash     string // rd.fleet.roothash, in lower-case hex
	HashOffset   uint64 // rd.fleet.hashoffset, in bytes
	ImageVersion string // rd.fleet.image_version
	Manager      string // rd.fleet.manager, as HOST:PORT
	NoDot1X      bool   // rd.dot1x=0
	NoMACsec     bool   // rd.dot1x.macsec=0
	Handle       uint32 // rd.dot1x.handle
	Interface    string // rd.dot1x.interface: a name or a MAC address
	RADIUSName   string // rd.dot1x.radius_name
}

// MACsec reports whether the link must be encrypted.
func (a Args) MACsec() bool { return !a.NoDot1X && !a.NoMACsec }

// Read parses the running kernel's command line.
func Read() (Args, error) {
	line, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return Args{NQNPrefix: nqn.DefaultPrefix}, fmt.Errorf("read the kernel command line: %w", err)
	}
	return Parse(string(line))
}

// Parse parses a command line. As in the kernel, the last of a repeated argument
// counts, "-" and "_" in a name are the same, and "--" ends the arguments. With
// an error, the result still holds every argument that was good.
func Parse(line string) (Args, error) {
	given := map[string]string{}
	for _, word := range split(line) {
		name, value, hasValue := strings.Cut(word, "=")
		name = strings.ReplaceAll(name, "-", "_")
		if !hasValue && switches[name] {
			value = "1"
		}
		if name == "rd.dot1x" || strings.HasPrefix(name, "rd.dot1x.") || strings.HasPrefix(name, "rd.fleet.") {
			given[name] = value
		}
	}
	args := Args{NQNPrefix: nqn.DefaultPrefix}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(given)) {
		value, next := given[name], args
		set, known := setters[name]
		if !known {
			errs = append(errs, fmt.Errorf("unknown kernel argument %q", name))
		} else if value == "" && !switches[name] {
			continue // an image template with an unset variable
		} else if err := set(&next, value); err != nil {
			errs = append(errs, fmt.Errorf("kernel argument %s=%q: %w", name, value, err))
		} else {
			args = next
		}
	}
	return args, errors.Join(errs...)
}

// split cuts at white space outside double quotes, and drops the quotes.
func split(line string) []string {
	quoted := false
	var words []string
	var word []byte
	for _, c := range []byte(line + " ") {
		switch {
		case c == '"':
			quoted = !quoted
		case quoted || !strings.ContainsRune(" \t\r\n", rune(c)):
			word = append(word, c)
		case string(word) == "--":
			return words
		case len(word) > 0:
			words, word = append(words, string(word)), nil
		}
	}
	if len(word) > 0 { // an unclosed quote runs to the end
		words = append(words, strings.TrimSpace(string(word)))
	}
	return words
}

var switches = map[string]bool{"rd.fleet.enrol": true, "rd.dot1x": true, "rd.dot1x.macsec": true}

var setters = map[string]func(a *Args, v string) error{
	"rd.fleet.enrol_url": func(a *Args, v string) error {
		a.EnrolURL = v
		if u, err := url.Parse(v); err != nil || u.Scheme != "https" || u.Hostname() == "" {
			return errors.New("want https://HOST[:PORT]")
		}
		return nil
	},
	"rd.fleet.enrol":      func(a *Args, v string) error { return setSwitch(&a.Enrol, v, true) },
	"rd.fleet.nqn_prefix": func(a *Args, v string) error { a.NQNPrefix = v; return nqn.CheckPrefix(v) },
	"rd.fleet.target":     func(a *Args, v string) error { return setHostPort(&a.Target, v, "4420") },
	"rd.fleet.subsystem":  func(a *Args, v string) error { a.Subsystem = v; return nqn.Check(v) },
	"rd.fleet.roothash": func(a *Args, v string) error {
		a.RootHash = strings.ToLower(v)
		if sum, err := hex.DecodeString(v); err != nil || len(sum) != 32 && len(sum) != 64 {
			return errors.New("want the 64 or 128 hex digits of a dm-verity root hash")
		}
		return nil
	},
	"rd.fleet.hashoffset": func(a *Args, v string) (err error) {
		if a.HashOffset, err = strconv.ParseUint(v, 10, 63); err != nil || a.HashOffset == 0 || a.HashOffset%512 != 0 {
			return errors.New("want a number of bytes that is a positive multiple of 512")
		}
		return nil
	},
	"rd.fleet.image_version": func(a *Args, v string) error { a.ImageVersion = v; return checkWord(v, "._-+~:") },
	"rd.fleet.manager":       func(a *Args, v string) error { return setHostPort(&a.Manager, v, "") },
	"rd.dot1x":               func(a *Args, v string) error { return setSwitch(&a.NoDot1X, v, false) },
	"rd.dot1x.macsec":        func(a *Args, v string) error { return setSwitch(&a.NoMACsec, v, false) },
	"rd.dot1x.handle": func(a *Args, v string) error {
		// The parent and the next key take the two handles that follow.
		h, err := strconv.ParseUint(strings.TrimPrefix(strings.ToLower(v), "0x"), 16, 32)
		if err != nil || h < 0x81000000 || h > 0x817FFFFD {
			return errors.New("want a persistent owner handle from 0x81000000 to 0x817ffffd")
		}
		a.Handle = uint32(h)
		return nil
	},
	"rd.dot1x.interface":   func(a *Args, v string) error { a.Interface = v; return checkWord(v, "._-:") },
	"rd.dot1x.radius_name": func(a *Args, v string) error { a.RADIUSName = v; return checkWord(v, "._-") },
}

// setSwitch sets *field to whether v has the truth value when.
func setSwitch(field *bool, v string, when bool) error {
	switch strings.ToLower(v) {
	case "1", "yes", "true", "on":
		*field = when
	case "0", "no", "false", "off":
		*field = !when
	default:
		return errors.New("want 0 or 1")
	}
	return nil
}

func setHostPort(field *string, v, defaultPort string) error {
	if defaultPort != "" && !strings.Contains(v, ":") {
		v += ":" + defaultPort
	}
	*field = v
	host, port, err := net.SplitHostPort(v)
	if n, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || n == 0 || host == "" {
		return errors.New("want HOST:PORT")
	}
	return checkWord(host, "._-:")
}

// checkWord keeps a value safe to write into the supplicant's configuration and
// the kernel's option strings.
func checkWord(v, punctuation string) error {
	if len(v) > 253 {
		return errors.New("longer than 253 bytes")
	}
	for _, r := range v {
		if (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune(punctuation, r) {
			return fmt.Errorf("holds %q; want letters, digits and any of %s", r, punctuation)
		}
	}
	return nil
}
