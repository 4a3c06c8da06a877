// Package suggest finds the word that a typo was meant to be: call [Nearest].
package suggest

import "strings"

// Nearest returns the candidates that are closest to typed, at most three, in
// the order given. It returns none if even those are more than two slips away.
// A slip adds, drops or changes a letter, or swaps two neighbours; a word may
// also be cut short after its fourth letter.
func Nearest(typed string, candidates []string) []string {
	word := []rune(strings.ToLower(typed))
	// Costs are doubled, so that a whole word beats a cut one at equal distance.
	best := 2*min(2, len(word)/2) + 1
	var nearest []string
	for _, candidate := range candidates {
		whole := []rune(strings.ToLower(candidate))
		if len(word) > len(whole)+2 {
			continue
		}
		cost := 2 * distance(word, whole)
		if len(word) >= 4 && len(word) < len(whole) {
			cost = min(cost, 2*distance(word, whole[:len(word)])+1)
		}
		if cost < best {
			best, nearest = cost, nil
		}
		if cost == best && len(nearest) < 3 {
			nearest = append(nearest, candidate)
		}
	}
	return nearest
}

// Hint returns "; did you mean a or b?" to append to an error, or "".
func Hint(typed string, candidates []string) string {
	nearest := Nearest(typed, candidates)
	if len(nearest) == 0 {
		return ""
	}
	return "; did you mean " + strings.Join(nearest, " or ") + "?"
}

// distance is the optimal string alignment distance.
func distance(a, b []rune) int {
	older, above, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range a {
		older, above, row = above, row, older
		row[0] = i + 1
		for j := range b {
			change := above[j]
			if a[i] != b[j] {
				change++
			}
			row[j+1] = min(change, above[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
