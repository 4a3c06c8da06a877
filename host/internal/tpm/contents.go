package tpm

import (
	"bytes"
	"errors"

	"github.com/google/go-tpm/tpm2"
)

// A Slot is one of the two handles that can hold a signing key.
type Slot int

// The slots. Next is in use only while the host changes its key.
const (
	Home Slot = iota
	Next
)

// A Copy is one of the two NV indices that hold a certificate.
type Copy int

// The copies.
const (
	Main Copy = iota
	Backup
)

// Contents is everything of ours in a TPM, read under one lock.
type Contents struct {
	Keys [2]*Key // by Slot; nil if there is none of ours
	// Certificates holds, by Copy, one DER element that nothing has checked, or nil.
	Certificates [2][]byte
	// NoParent is set when the parent's handle is empty. Keys are then ours by
	// their template alone, until [Session.MakeParent] has checked them.
	NoParent bool
	// Foreign is an [ErrForeign] if something else is at one of our handles.
	Foreign error
}

// Equal reports whether nothing changed between two readings.
func (c Contents) Equal(other Contents) bool {
	for i := range 2 {
		if c.Keys[i].ID() != other.Keys[i].ID() || !bytes.Equal(c.Certificates[i], other.Certificates[i]) {
			return false
		}
	}
	return c.NoParent == other.NoParent
}

// Read changes nothing, and needs no owner password. On an enrolled host it takes
// six commands, if there is no such password and a certificate fits the TPM's NV buffer.
func (s *Session) Read() (Contents, error) {
	var c Contents
	parent, err := s.parent()
	if errors.Is(err, ErrForeign) {
		c.Foreign = err
	} else if err != nil {
		return Contents{}, err
	}
	c.NoParent = parent == nil && err == nil
	for _, slot := range []Slot{Next, Home} {
		key, err := s.key(slot, parent)
		switch {
		case errors.Is(err, ErrForeign):
			c.Foreign = err
		case err != nil:
			return Contents{}, err
		case parent != nil || c.NoParent:
			c.Keys[slot] = key
		}
	}
	hasKey := c.Keys != [2]*Key{}
	for _, which := range []Copy{Main, Backup} {
		c.Certificates[which], err = s.certificate(which, hasKey)
		if errors.Is(err, ErrForeign) {
			c.Foreign = err
		} else if err != nil {
			return Contents{}, err
		}
	}
	if c.NoParent && !hasKey {
		// With the storage hierarchy off, the TPM answers as if it were empty.
		const shEnable = 1 << 1
		p, err := s.properties(tpm2.TPMPTStartupClear, tpm2.TPMPTStartupClear)
		if err != nil {
			return Contents{}, err
		}
		if p[tpm2.TPMPTStartupClear]&shEnable == 0 {
			return Contents{}, ErrDisabled
		}
	}
	return c, nil
}
