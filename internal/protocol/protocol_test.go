package protocol

import (
	"bytes"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestDigestsDoNotCollide(t *testing.T) {
	seen := map[string]bool{}
	for i, sum := range [][]byte{
		RequestDigest("a", []byte("bc")), RequestDigest("ab", []byte("c")), RequestDigest("a", []byte("1:b")),
		OrderDigest("a", []byte("bc")), NextKeyDigest("a", []byte("bc")), AnswerDigest([]byte("a"), "b", []byte("c")),
	} {
		if seen[string(sum)] {
			t.Errorf("digest %d repeats an earlier one", i)
		}
		seen[string(sum)] = true
	}
}

// The line is from the first release. Every later one must read it.
func TestJournalLineVersion1(t *testing.T) {
	const line = `{"hash":"97a37c1ab8b7642f106d5d8e7b6aba15d3a07f3fb82e856d9daeb006708877d6","event":{"v":1,"seq":1}}` + "\n"
	event, _, err := OpenLine("", []byte(line))
	if sealed, _ := SealLine("", event); err != nil || !bytes.Equal(sealed, []byte(line)) {
		t.Fatalf("%s, %v", sealed, err)
	}
}

func FuzzClean(f *testing.F) {
	for _, seed := range []string{"plain text", " two  spaces ", "a\x1b[2J\u202e\r\nb\xff", strings.Repeat("é ", 300)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		clean := Clean(text)
		if !utf8.ValidString(clean) || utf8.RuneCountInString(clean) > MaxText || strings.ContainsFunc(clean, func(r rune) bool { return !unicode.IsPrint(r) }) ||
			Clean(clean) != clean || Clean("\n"+text) != clean {
			t.Fatalf("Clean(%q) = %q", text, clean)
		}
	})
}
