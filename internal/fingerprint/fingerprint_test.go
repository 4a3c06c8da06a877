package fingerprint

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tyler-smith/go-bip39/wordlists"
)

var update = flag.Bool("update", false, "rewrite english.txt")

func TestListIsBIP39(t *testing.T) {
	if *update {
		if err := os.WriteFile("english.txt", []byte(strings.Join(wordlists.English, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	if !slices.Equal(List(), wordlists.English) {
		t.Fatal("english.txt differs from the BIP39 list; run go generate")
	}
}

func TestOfHashesKeyThenNonce(t *testing.T) {
	// SHA-256("abc") starts ba7816bf8f01cfea41, whose 11-bit groups are these.
	var want []string
	for _, i := range []int{1491, 1541, 1407, 240, 231, 1961} {
		want = append(want, wordlists.English[i])
	}
	if got := Of([]byte("ab"), []byte("c")); got != strings.Join(want, " ") {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestPublishedVectors(t *testing.T) {
	dir := os.Getenv("FLEET_REAL_DATA")
	if dir == "" {
		t.Skip("FLEET_REAL_DATA does not name a folder with the BIP39 vectors")
	}
	data, err := os.ReadFile(filepath.Join(dir, "bip39-vectors.json"))
	if err != nil {
		t.Fatal(err)
	}
	var vectors map[string][][]string
	if err := json.Unmarshal(data, &vectors); err != nil || len(vectors["english"]) == 0 {
		t.Fatalf("no English vectors: %v", err)
	}
	for _, v := range vectors["english"] {
		entropy, _ := hex.DecodeString(v[0])
		if got, want := encode(entropy), strings.Join(strings.Fields(v[1])[:Length], " "); got != want {
			t.Errorf("%s: got %q, want %q", v[0], got, want)
		}
	}
}

func TestParse(t *testing.T) {
	const want = "abandon act action zoo mountain wrestle"
	for _, typed := range []string{want, "ABAN act Acti zoo mount wres", " aban,act-acti\nzoo\u00a0moun  wres. ", "1. aban 2. act 3. acti 4. zoo 5. moun 6. wres"} {
		if got, err := Parse(typed); got != want || err != nil {
			t.Errorf("Parse(%q) = %q, %v", typed, got, err)
		}
	}
	for typed, position := range map[string]int{
		"aba act acti zoo moun wres": 1, "aban act acti zzzz moun wres": 4, "aban act acti zoo mounted wres": 5,
	} {
		_, err := Parse(typed)
		if unknown, ok := errors.AsType[*UnknownWordError](err); !ok || unknown.Position != position {
			t.Errorf("Parse(%q): %v, want word %d unknown", typed, err, position)
		}
	}
	if _, err := Parse("aban act"); err == nil {
		t.Error("two words were accepted")
	}
}

func TestFourLettersNameEveryWord(t *testing.T) {
	for _, word := range List() {
		got, err := Parse(strings.Repeat(word[:min(4, len(word))]+" ", Length))
		if err != nil || strings.Fields(got)[0] != word {
			t.Errorf("%s: got %q, %v", word, got, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("ABAN act Acti zoo mount wres")
	f.Fuzz(func(t *testing.T, typed string) {
		words, err := Parse(typed)
		if err != nil {
			return
		}
		if again, err := Parse(words); again != words || err != nil {
			t.Fatalf("%q parses to %q, %v", words, again, err)
		}
	})
}
