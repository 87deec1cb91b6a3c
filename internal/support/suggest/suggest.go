// Package suggest finds the word that was meant.
package suggest

import (
	"fmt"
	"strings"

	"github.com/agext/levenshtein"
)

// Closest returns the candidate that word is, or is a slip of the hand away from, or "".
func Closest(word string, candidates []string) string {
	best, bestDistance := "", 3
	for _, candidate := range candidates {
		if len(word) > 4*(len(candidate)+bestDistance) { // far off, and slow to measure
			continue
		}
		distance := levenshtein.Distance(strings.ToLower(word), strings.ToLower(candidate), nil)
		if distance < bestDistance && (distance < 2 || len(candidate) > 3) {
			best, bestDistance = candidate, distance
		}
	}
	return best
}

// Hint is Closest as the end of an error message, or "".
func Hint(word string, candidates []string) string {
	if closest := Closest(word, candidates); closest != "" {
		return fmt.Sprintf("; did you mean %q?", closest)
	}
	return ""
}
