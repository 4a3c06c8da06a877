// Package fingerprint turns a host's key into the six words on its screen.
//
// The host and the broker both call [Of]. Whatever reads an admin's typing calls
// [Parse] and compares the result with ==.
package fingerprint

import (
	"crypto/sha256"
	_ "embed"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"sync"
	"unicode"
)

// Length is the number of words in a fingerprint.
const Length = 6

//go:generate go test -run TestListIsBIP39 -update
//go:embed english.txt
var english string

// List returns the 2,048 BIP39 English words, sorted. Callers must not change it.
var List = sync.OnceValue(func() []string { return strings.Fields(english) })

// Of returns the first 66 bits of SHA-256(spki || nonce) as six words, joined by spaces.
func Of(spki, nonce []byte) string {
	sum := sha256.Sum256(slices.Concat(spki, nonce))
	return encode(sum[:])
}

func encode(entropy []byte) string {
	bits := new(big.Int).SetBytes(entropy)
	words := make([]string, Length)
	for i := range words {
		index := new(big.Int).Rsh(bits, uint(8*len(entropy)-11*(i+1)))
		words[i] = List()[index.Uint64()&2047]
	}
	return strings.Join(words, " ")
}

// Parse reads six words as people type them: in any letter case, separated by
// anything but letters, and each cut to no fewer than four letters. It returns
// them as [Of] would. A word that is not on the list gives an [*UnknownWordError].
func Parse(typed string) (string, error) {
	words := strings.FieldsFunc(strings.ToLower(typed), func(r rune) bool { return !unicode.IsLetter(r) })
	if len(words) != Length {
		return "", fmt.Errorf("a fingerprint has %d words, not %d", Length, len(words))
	}
	for i, word := range words {
		at, exact := slices.BinarySearch(List(), word)
		// No two words on the list share their first four letters.
		if !exact && (len(word) < 4 || at == len(List()) || !strings.HasPrefix(List()[at], word)) {
			return "", &UnknownWordError{Position: i + 1, Word: word}
		}
		words[i] = List()[at]
	}
	return strings.Join(words, " "), nil
}

// UnknownWordError reports a typed word that no screen can show.
type UnknownWordError struct {
	Position int // from 1
	Word     string
}

func (e *UnknownWordError) Error() string {
	return fmt.Sprintf("word %d, %.20q, is not on the word list", e.Position, e.Word)
}
