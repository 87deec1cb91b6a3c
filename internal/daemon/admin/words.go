package admin

import (
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// link is the address of the fleet's page with some parameters, each a name and then its value.
func link(pairs ...string) string { return linkFrom(url.Values{}, pairs...) }

func linkFrom(query url.Values, pairs ...string) string {
	for pair := range slices.Chunk(pairs, 2) {
		query.Set(pair[0], pair[1])
	}
	return strings.TrimSuffix("fleet?"+query.Encode(), "?")
}

// number has commas between its thousands.
func number(n int) string {
	digits := strconv.Itoa(n)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

// fewNames are names of which only the first show until the others are opened.
type fewNames struct {
	First, Rest string
	More        int
}

func few(names []string) fewNames {
	shown := min(len(names), 3)
	return fewNames{strings.Join(names[:shown], ", "), strings.Join(names[shown:], ", "), len(names) - shown}
}
