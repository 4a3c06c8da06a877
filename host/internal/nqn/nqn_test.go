package nqn

import (
	"strings"
	"testing"
)

func TestNames(t *testing.T) {
	const id = "00112233445566778899aabbccddeeff"
	if got := Host(DefaultPrefix, id) + " " + HostID(id); got != "nqn.2026-01.internal.fleet:host-"+id+" 00112233-4455-6677-8899-aabbccddeeff" {
		t.Error(got)
	}
}

func TestCheck(t *testing.T) {
	const stem = "nqn.2014-08.com.example:"
	for name, good := range map[string]bool{
		stem + "nvme:nvm-subsystem-sn-d78432":                                  true,
		"nqn.2014-08.org.nvmexpress:uuid:f81d4fae-7dec-11d0-a765-00a0c91e6bf6": true,
		stem + "bücher": true,
		stem + strings.Repeat("a", 222-len(stem)): true,
		stem + strings.Repeat("a", 223-len(stem)): false,
		stem + "a,hostid=1":                       false,
		stem + "a\n":                              false,
		"iqn.2014-08.com.example:a":               false,
		"nqn.2014-8.com.example:a":                false,
		"nqn.2014-00.com.example:a":               false,
		"nqn.2014-08:a":                           false,
		"nqn.2014-08.com..example":                false,
		"":                                        false,
	} {
		if err := Check(name); (err == nil) != good {
			t.Errorf("Check(%q) = %v", name, err)
		}
	}
	room := 222 - len(":host-") - 32 - len(stem)
	for prefix, good := range map[string]bool{
		DefaultPrefix: true, stem + strings.Repeat("a", room): true, stem + strings.Repeat("a", room+1): false,
		"nqn.2014-08.org.nvmexpress": false, "nqn.2014-08.": false,
	} {
		if err := CheckPrefix(prefix); (err == nil) != good {
			t.Errorf("CheckPrefix(%q) = %v", prefix, err)
		}
	}
}
