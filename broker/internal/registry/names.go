package registry

import (
	"cmp"
	"encoding/hex"
	"maps"
	"regexp"
	"strings"

	"fleetidentity/internal/protocol"
)

const maxLabels = 32

var (
	validName  = regexp.MustCompile(`^[\pL\pN][\pL\pM\pN ._-]*$`)
	validLabel = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._/-]*$`)

	virtues = strings.Fields("agile bold brave bright daring eager gallant intrepid keen loyal nimble noble resolute serene swift valiant")
	ships   = strings.Fields("aurora comet corona eclipse horizon meridian meteor nebula nova odyssey orion pulsar quasar sirius vega zenith")
)

func cleanBinding(b protocol.Binding) (protocol.Binding, error) {
	bad := func(format string, args ...any) (protocol.Binding, error) {
		return b, protocol.Errorf(protocol.CodeBadRequest, format, args...)
	}
	if max(len([]rune(b.AssetTag)), len([]rune(b.Location))) > protocol.MaxText {
		return bad("an asset tag or a location has at most %d characters", protocol.MaxText)
	}
	b.Name, b.AssetTag, b.Location = protocol.Clean(b.Name), protocol.Clean(b.AssetTag), protocol.Clean(b.Location)
	if b.Name != "" && (len(b.Name) > 64 || !validName.MatchString(b.Name)) {
		return bad("the name %.80q is not up to 64 letters, digits, spaces, dots, dashes and underscores, starting with a letter or digit", b.Name)
	}
	if id, err := hex.DecodeString(b.Name); err == nil && len(id) == 16 {
		return bad("the name %q could be taken for a host ID", b.Name)
	}
	if len(b.Labels) > maxLabels {
		return bad("a host has at most %d labels", maxLabels)
	}
	for key, value := range b.Labels {
		if len(key) > 64 || !validLabel.MatchString(key) || value != protocol.Clean(value) {
			return bad("the label %.80q needs a short key of letters, digits and ._/- and a value of one plain line", key)
		}
	}
	return b, nil
}

// merge fills what b leaves empty.
func merge(b, from protocol.Binding) protocol.Binding {
	if len(b.Labels) == 0 {
		b.Labels = from.Labels
	} else {
		labels := maps.Clone(b.Labels)
		maps.Copy(labels, from.Labels)
		maps.Copy(labels, b.Labels)
		b.Labels = labels
	}
	b.Name, b.AssetTag, b.Location = cmp.Or(b.Name, from.Name), cmp.Or(b.AssetTag, from.AssetTag), cmp.Or(b.Location, from.Location)
	return b
}

// nameFree checks that a name is nobody's but the given host's or EK's.
func (r *Registry) nameFree(name, hostID, ek string) error {
	e := r.byName[fold(name)]
	if e != nil && e.ID != hostID {
		return protocol.Errorf(protocol.CodeConflict, "the name %s is taken by host %s", name, e.ID)
	}
	if other := r.invitedAs(name); e == nil && other != "" && other != ek {
		return protocol.Errorf(protocol.CodeConflict, "the name %s is kept for the invitation of EK %s", name, other)
	}
	return nil
}

// starshipName derives a free name from a key's ID.
func (r *Registry) starshipName(key string) string {
	digit := func(i int) int { return strings.IndexByte("0123456789abcdef", key[i]) }
	for n := 6; ; n++ {
		if name := virtues[digit(0)] + "-" + ships[digit(1)] + "-" + key[2:n]; n == len(key) || r.nameFree(name, "", "") == nil {
			return name
		}
	}
}
