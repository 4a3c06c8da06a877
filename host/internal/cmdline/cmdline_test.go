package cmdline

import (
	"strings"
	"testing"

	"fleetidentity/host/internal/nqn"
)

var hash = strings.Repeat("Ab", 32)

func TestParse(t *testing.T) {
	for line, want := range map[string]Args{
		"": {},
		"quiet root=/dev/mapper/root rd.fleeting=1 rd.dot1xy rd.shell=0\n": {},
		"rd.fleet.enrol_url=https://b.example:8443/x?a=b rd.fleet.enrol":   {EnrolURL: "https://b.example:8443/x?a=b", Enrol: true},
		`"rd.fleet.enrol-url=https://b" rd.dot1x.radius_name="r.example"`:  {EnrolURL: "https://b", RADIUSName: "r.example"},
		`other="a rd.dot1x=0 b"`:                             {},
		"rd.dot1x=0 rd.dot1x.macsec=OFF":                     {NoDot1X: true, NoMACsec: true},
		"rd.dot1x=0\trd.dot1x rd.dot1x.macsec=1":             {},
		"quiet -- rd.dot1x=0":                                {},
		"rd.fleet.manager= rd.fleet.nqn_prefix=":             {},
		"rd.fleet.target=nas rd.fleet.manager=[::1]:9":       {Target: "nas:4420", Manager: "[::1]:9"},
		"rd.dot1x.handle=0X81000200":                         {Handle: 0x81000200},
		"rd.dot1x.interface=52:54:00:3F:A7:1C":               {Interface: "52:54:00:3F:A7:1C"},
		"rd.fleet.hashoffset=4096 rd.fleet.roothash=" + hash: {HashOffset: 4096, RootHash: strings.ToLower(hash)},
		"rd.fleet.nqn_prefix=nqn.2020-12.org.example:site rd.fleet.subsystem=nqn.2020-12.org.example:root-1 rd.fleet.image_version=1.2~rc1": {
			NQNPrefix: "nqn.2020-12.org.example:site", Subsystem: "nqn.2020-12.org.example:root-1", ImageVersion: "1.2~rc1",
		},
	} {
		if want.NQNPrefix == "" {
			want.NQNPrefix = nqn.DefaultPrefix
		}
		if got, err := Parse(line); err != nil || got != want {
			t.Errorf("Parse(%q) = %+v, %v; want %+v", line, got, err, want)
		}
	}
}

func TestBadArgumentIsNamedAndChangesNothing(t *testing.T) {
	for _, bad := range []string{
		"rd.dot1x.macsek=0", "rd.dot1x=", "rd.dot1x.macsec=maybe", "rd.fleet.enrol_url=http://b", "rd.fleet.enrol_url=b:443",
		"rd.fleet.target=nas:0", "rd.fleet.target=nas:65536", "rd.fleet.target=a,b:1", "rd.fleet.target=:1", "rd.fleet.manager=m",
		"rd.dot1x.handle=0x01800100", "rd.dot1x.handle=0x817ffffe", "rd.fleet.roothash=abcd", "rd.fleet.hashoffset=100",
		"rd.fleet.subsystem=root", "rd.fleet.nqn_prefix=nqn.2020-13.org", `rd.dot1x.radius_name=a;b`, "rd.dot1x.interface=../x",
	} {
		name, _, _ := strings.Cut(bad, "=")
		got, err := Parse(bad + " rd.fleet.image_version=7")
		if err == nil || !strings.Contains(err.Error(), name) || got != (Args{NQNPrefix: nqn.DefaultPrefix, ImageVersion: "7"}) {
			t.Errorf("Parse(%q) = %+v, %v", bad, got, err)
		}
	}
}

// Whatever is accepted cannot break out of an option string, and nothing but an
// argument that says so weakens the link.
func FuzzParse(f *testing.F) {
	f.Add(`rd.fleet.target=nas:1 rd.fleet.subsystem=nqn.2020-01.a:b rd.dot1x.radius_name="r" rd.dot1x.macsec=0 -- x`)
	f.Add(`rd.fleet.nqn_prefix=nqn.2020-01.a rd.dot1x.interface=eth0 rd.dot1x.handle=81000100 "`)
	f.Fuzz(func(t *testing.T, line string) {
		a, _ := Parse(line)
		if all := a.Target + a.Subsystem + a.NQNPrefix + a.RADIUSName + a.Interface + a.RootHash; strings.ContainsAny(all, ", \"\n\x00") {
			t.Errorf("accepted %+v", a)
		}
		bare := strings.ReplaceAll(line, `"`, "")
		if a.NoDot1X && !strings.Contains(bare, "rd.dot1x=") || a.NoMACsec && !strings.Contains(bare, "rd.dot1x.macsec=") {
			t.Errorf("weakened: %+v", a)
		}
	})
}
