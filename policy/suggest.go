package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
)

// closest returns the candidate that name is a misspelling of, or "".
func closest(name string, candidates []string) string {
	best, bestDistance := "", 3
	for _, candidate := range candidates {
		distance := levenshtein.Distance(strings.ToLower(name), candidate, nil)
		if sameLetters(name, candidate) {
			distance = min(distance, 1)
		}
		if distance < bestDistance && (distance < 2 || len(candidate) > 5) {
			best, bestDistance = candidate, distance
		}
	}
	return best
}

func sameLetters(a, b string) bool {
	return slices.Equal(slices.Sorted(slices.Values([]byte(a))), slices.Sorted(slices.Values([]byte(b))))
}

func choices(name string, candidates []string) string {
	if near := closest(name, candidates); near != "" {
		return fmt.Sprintf("; did you mean %q?", near)
	}
	if len(candidates) == 0 {
		return ""
	}
	return "; there are: " + strings.Join(candidates, ", ")
}
