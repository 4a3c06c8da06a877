package invitecsv

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"fleetidentity/internal/protocol"
)

const (
	hashA = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"
	hashB = "60303ae22b998861bce3b28f33eec1be758a213c86c93c076dbe9f558c11c752"
	clean = "ek_hash,name,asset_tag,location\n{A},ws-1,0042,\"Zürich, room 1\"\n{B},ws-2,,Oslo\n"
)

var hashes = strings.NewReplacer("{A}", hashA, "{B}", hashB)

func read(text string) (*List, error) { return Read(strings.NewReader(hashes.Replace(text))) }

func invitation(hash, name, tag, location string) protocol.Invitation {
	return protocol.Invitation{EKHash: hash, Name: name, AssetTag: tag, Location: location}
}

func TestListsAsPeopleSaveThem(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(
		hashes.Replace("ek_hash\tname\tasset_tag\tlocation\r\n{A}\tws-1\t0042\tZürich, room 1\r\n{B}\tws-2\t\tOslo\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	var colons []string
	for i := 0; i < len(hashA); i += 2 {
		colons = append(colons, strings.ToUpper(hashA[i:i+2]))
	}
	want := []protocol.Invitation{invitation(hashA, "ws-1", "0042", "Zürich, room 1"), invitation(hashB, "ws-2", "", "Oslo")}
	for name, text := range map[string]string{
		"clean":             clean,
		"BOM and CRLF":      "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16 with tabs":  utf16,
		"no last newline":   strings.TrimSpace(clean),
		"titles and gaps":   "Delivery 7, \"north\" wing\n\n,,,\n" + strings.ReplaceAll(clean, "\n", "\n,,,\n\n"),
		"colons":            strings.Replace(clean, "{A}", strings.Join(colons, ":"), 1),
		"accents apart":     strings.Replace(clean, "ü", "u\u0308", 1),
		"a total":           clean + ",Total:,2,\n",
		"two lists in one":  clean + "# the second delivery\n" + clean,
		"zeros kept by a =": strings.Replace(clean, "0042", `"=""0042"""`, 1),
		"spaces":            "ek_hash , name , asset_tag , location\n {A} ,\u00a0ws-1, 0042, \"Zürich, room 1\"\n{B}, ws-2, , Oslo\n",
		"a supplier's own":  "sep=;\nLocation;Price;Asset Tag;NAME;EK Hash\nZürich, room 1;1,50;0042;ws-1;{A}\nOslo;27\" screen;;ws-2;sha256:{B}\n",
		"a last separator":  "ek_hash;name;asset_tag;location\n{A};ws-1;0042;Zürich, room 1;\n{B};ws-2;;Oslo;\n",
		"two column orders": "ek_hash;name;asset_tag;location\n{A};ws-1;0042;Zürich, room 1\nEK Hash;Location;Name\n{B};Oslo;ws-2\n",
	} {
		list, err := read(text)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if diff := cmp.Diff(want, list.Invitations); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestFaultsNameTheirRowAndCause(t *testing.T) {
	const header = "ek_hash,name,asset_tag,location\n"
	for text, want := range map[string]string{
		"":                                                   "no row has a column titled ek_hash",
		"PK\x03\x04\x00\xff":                                 "save the list as CSV",
		header:                                               "no machines",
		"ek_hash,Name,name\n":                                "row 1: columns 2 and 3 are both name",
		header + "{A}\n\nabc,ws\n":                           "row 4: the EK hash has 3 hex digits",
		header + "{A}g\n":                                    `row 2: the EK hash "` + hashA + `g" has "g"`,
		header + ",ws-1\n":                                   "row 2: the EK hash is missing",
		header + "1.23457E+63\n":                             "row 2: a spreadsheet turned the EK hash into the number 1.23457E+63",
		header + "\"1,2E+63\"\n":                             "row 2: a spreadsheet turned the EK hash",
		header + "{A},a,4.0012E+13\n":                        "row 2: a spreadsheet turned the asset tag",
		header + "{A},a\n{A},b\n":                            "row 3: row 2 has the same EK hash",
		header + "{A},a,1,Oslo, room 1\n":                    "row 2: it has 5 cells and the header 4",
		header + "{A},a,A,1,\n{B},b,2,Oslo\n":                "row 2: it has 5 cells and the header 4",
		header + "{A},a,1,Z\xfcrich\n":                       "row 2: location \"Z\ufffdrich\" is not UTF-8",
		header + "{A},a,1,\"Oslo\n{B},b,2,x":                 "row 2: a quote",
		header + "{A},a,1,\"two\nlines\"\nx\ny":              "row 3: the EK hash \"x\" has \"x\", which is not a hex digit\nrow 4:",
		header + "{A},a,\"x\" 1,Oslo":                        "row 2: a quote",
		header + "#N/A,ws-1\n{A},a,#REF!":                    "row 2: ek_hash is the spreadsheet error #N/A; mend the formula that makes it\nrow 3: asset_tag",
		"ek_hash,labels\n{A},render\n":                       "row 2: the label \"render\" is not KEY=VALUE",
		header + strings.Repeat("x\n", 5000):                 "row 1002: not checked from here on",
		header + "{A}," + strings.Repeat("n", 201):           "row 2: name is longer than 200",
		header + "123456789012345" + strings.Repeat("0", 49): "row 2: a spreadsheet turned the EK hash",
	} {
		if list, err := read(text); list != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %.200v, want %q", text, err, want)
		}
	}
}

func TestLabelsAndUnreadColumns(t *testing.T) {
	list, err := read("ek_hash;Label: team;labels;Locaton;;\n{A};render;\"gpu=yes; floor=2\";x;;y\n")
	if err != nil {
		t.Fatal(err)
	}
	want := &List{
		Invitations: []protocol.Invitation{{EKHash: hashA, Labels: map[string]string{"team": "render", "gpu": "yes", "floor": "2"}}},
		Rows:        []int{2}, Ignored: []string{"Locaton", "column 6 (no title)"},
	}
	if diff := cmp.Diff(want, list, cmp.AllowUnexported(List{})); diff != "" {
		t.Error(diff)
	}
}

func TestFormattedAssetTagsAreDoubted(t *testing.T) {
	for tag, want := range map[string]bool{"104202.0": true, "104,202": true, "1 104 202": true, "104202": false, "2027.14": false} {
		list, err := read("ek_hash;asset_tag\n{A};" + tag)
		if err != nil || list.Invitations[0].AssetTag != tag || strings.HasPrefix(list.Doubt(), "row 2:") != want {
			t.Errorf("%s: %v, %v", tag, list, err)
		}
	}
}

func TestALabelKeyInAHeadingsCapitalsIsDoubted(t *testing.T) {
	for title, want := range map[string]bool{"LABEL:TEAM": true, "Label:Team": true, "Label:team": false, "label:GPU": false} {
		list, err := read("ek_hash;" + title + "\n{A};render")
		if err != nil || list.Invitations[0].Labels[title[len(LabelPrefix):]] != "render" || strings.Contains(list.Doubt(), title) != want {
			t.Errorf("%s: %v, %v", title, list, err)
		}
	}
}

func TestExplainUsesTheFilesRows(t *testing.T) {
	list, err := read("Title\n\n" + clean)
	if err != nil {
		t.Fatal(err)
	}
	if got := list.Explain(&protocol.Error{Rows: []protocol.RowError{{Index: 1, Message: "taken"}}}); got.Error() != "row 5: taken" {
		t.Errorf("got %q", got)
	}
}

func TestLongList(t *testing.T) {
	text := []byte("ek_hash,name\n")
	for i := range 100_000 {
		text = fmt.Appendf(text, "a%063x,ws-%d\n", i, i)
	}
	list, err := Read(bytes.NewReader(text))
	if err != nil || len(list.Rows) != 100_000 || list.Rows[99_999] != 100_001 {
		t.Fatalf("the list was not read whole: %v", err)
	}
}

func TestGuard(t *testing.T) {
	for text, want := range map[string]string{
		"ws-1": "ws-1", "=1+1": "'=1+1", "\t@SUM(A1)": "'@SUM(A1)", "-2": "'-2", "'+x": "''+x", "a;=1": "a;'=1", "a\n=1": "a =1",
	} {
		if got := Guard(text); got != want || unguard(got) != protocol.Clean(text) {
			t.Errorf("Guard(%q) = %q, which reads back as %q; want %q", text, got, unguard(got), want)
		}
	}
}

// FuzzRead demands that whatever is read survives an export and a second reading.
func FuzzRead(f *testing.F) {
	f.Add(hashes.Replace(clean))
	f.Add(hashes.Replace("t\nname;EK hash;label:a\n'=x;{A};\"b\n;-c\"\n"))
	f.Fuzz(func(t *testing.T, text string) {
		list, err := Read(strings.NewReader(text))
		if err != nil {
			if faults, ok := errors.AsType[Errors](err); list != nil || ok && faults[0].Row < 1 {
				t.Fatalf("%v beside %v", err, list)
			}
			return
		}
		var hosts Export
		for i := range list.Invitations {
			inv := &list.Invitations[i]
			inv.Labels = nil // the broker, not this package, limits their keys
			if len(Guard(inv.Name)+Guard(inv.AssetTag)+Guard(inv.Location)) > protocol.MaxText {
				return
			}
			hosts.Add(&protocol.Host{Binding: inv.Binding, Attestation: protocol.Attestation{EKHash: inv.EKHash}})
		}
		var export bytes.Buffer
		if err := hosts.Write(&export); err != nil {
			t.Fatal(err)
		}
		again, err := Read(&export)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(list.Invitations, again.Invitations); diff != "" {
			t.Error(diff)
		}
	})
}
