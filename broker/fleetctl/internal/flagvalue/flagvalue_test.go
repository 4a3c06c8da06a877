package flagvalue

import "testing"

func TestALabelsValueMayHoldACommaButNoSecondLabel(t *testing.T) {
	for text, want := range map[string]string{
		"k=left, by the door": "left, by the door", "k=a=b": "a=b", `k="so-called"`: `"so-called"`, `k="OU=lab,DC=org"`: "OU=lab,DC=org",
		"k=1,b=2": "", "k=1; b=2": "", `k="1",b="2"`: "", "k": "", "=1": "",
	} {
		var l Labels
		if err := l.Set(text); l["k"] != want || (err == nil) != (want != "") {
			t.Errorf("%q: got %v, %v", text, l, err)
		}
	}
}
