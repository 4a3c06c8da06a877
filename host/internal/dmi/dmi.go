// Package dmi reads what the firmware says about the machine.
//
// Call [Read] with os.DirFS([Dir]). Values that vendors leave as placeholders
// become [NotSet], so that forty machines do not seem to share a serial number.
package dmi

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Dir is where the kernel shows the values. Only root may read serials and the UUID.
const Dir = "/sys/class/dmi/id"

// NotSet stands for a value that is missing, unreadable or a placeholder.
const NotSet = "not set"

const uuid = "product_uuid"

var serials = []string{"product_serial", "chassis_serial", "board_serial"}

// Info describes the machine.
type Info struct{ Vendor, Model, Serial, UUID string }

// Read returns the system's values. Where a self-built machine has none, the
// mainboard's or the chassis's take their place.
func Read(dir fs.FS) Info {
	first := func(names ...string) string {
		for _, name := range names {
			raw, _ := fs.ReadFile(dir, name) // unreadable is as good as blank
			if value := strings.Trim(string(raw), "\x00 \t\r\n"); !placeholder(value) {
				return value
			}
		}
		return NotSet
	}
	return Info{
		Vendor: first("sys_vendor", "board_vendor"),
		Model:  first("product_name", "board_name"),
		Serial: first(serials...),
		UUID:   strings.ToLower(first(uuid)),
	}
}

// Share lets a group read those values in dir that only root may.
func Share(dir string, group int) error {
	var errs []error
	for _, name := range append(slices.Clone(serials), uuid) {
		path := filepath.Join(dir, name)
		if err := cmp.Or(os.Chown(path, -1, group), os.Chmod(path, 0o440)); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

var placeholders = []string{
	"to be filled by o.e.m.", "to be filled by oem", "default string", "not specified", "not applicable", "not available",
	"not present", "not settable", "none", "n/a", "unknown", "invalid", "oem", "o.e.m.",
	"system manufacturer", "system product name", "system serial number", "chassis serial number", "base board serial number",
	"123456789", "0123456789", "1234567890",
	"03000200-0400-0500-0006-000700080009", "00020003-0004-0005-0006-000700080009",
}

func placeholder(value string) bool {
	value = strings.ToLower(value)
	// Fillers are one character over and over, perhaps in a UUID's groups.
	filler := slices.ContainsFunc([]string{"0-", "f-", "x-", ". "}, func(set string) bool { return strings.Trim(value, set) == "" })
	return filler || slices.Contains(placeholders, value)
}
