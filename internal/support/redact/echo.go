package redact

import (
	"regexp"
	"strings"
)

// echoLength is how many characters in a row a word must share with a source to count as quoted from it.
const echoLength = 5

var wordPattern = regexp.MustCompile(`[\p{L}\p{N}]+`)

// Echoes hides the words of a text that may come from a source of which any part is secret, however they were cut, cased or escaped.
func Echoes(text, source string) string {
	pieces := map[string]bool{}
	for _, word := range wordPattern.FindAllString(strings.ToLower(source), -1) {
		pieces[word] = true
		for i := 0; i+echoLength <= len(word); i++ {
			pieces[word[i:i+echoLength]] = true
		}
	}
	return wordPattern.ReplaceAllStringFunc(text, func(word string) string {
		lower := strings.ToLower(word)
		isEcho := pieces[lower] || strings.IndexByte("nrt", lower[0]) >= 0 && pieces[lower[1:]] // after an escape such as \n
		for i := 0; i+echoLength <= len(lower) && !isEcho; i++ {
			isEcho = pieces[lower[i:i+echoLength]]
		}
		if isEcho {
			return Placeholder
		}
		return word
	})
}
