package dmi

import (
	"testing"
	"testing/fstest"
)

func files(pairs ...string) fstest.MapFS {
	dir := fstest.MapFS{}
	for i := 0; i < len(pairs); i += 2 {
		dir[pairs[i]] = &fstest.MapFile{Data: []byte(pairs[i+1] + "\n")}
	}
	return dir
}

func TestPlaceholdersAreNotSet(t *testing.T) {
	for _, v := range []string{
		"To be filled by O.E.M.", "To Be Filled By O.E.M.", "Default string", "Not Specified", "None", "System Serial Number",
		"Chassis Serial Number", "XXXXXXXXXX", "", "      ", "03000200-0400-0500-0006-000700080009",
		"00000000-0000-0000-0000-000000000000", "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF",
	} {
		if got := Read(files("sys_vendor", v, "product_name", v, "product_serial", v, "product_uuid", v)); got != (Info{NotSet, NotSet, NotSet, NotSet}) {
			t.Errorf("%q gives %+v", v, got)
		}
	}
}

func TestRealValuesAreKept(t *testing.T) {
	got := Read(files("sys_vendor", "System manufacturer", "board_vendor", "ASUSTeK", "product_name", "X1", "board_name", "B",
		"product_serial", "Default string", "chassis_serial", "F0X0   ", "product_uuid", "4C4C4544-0042-3510-8054-B7C04F4E3432"))
	if want := (Info{"ASUSTeK", "X1", "F0X0", "4c4c4544-0042-3510-8054-b7c04f4e3432"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
