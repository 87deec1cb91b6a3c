package redact

import (
	"iter"
	"regexp"
	"strings"
	"unicode"
)

var (
	optionName = regexp.MustCompile(`^--[a-z][a-z-]*$`)
	// unremarkable is a word that messages hold for their own reasons: a plain one, a number or an address.
	unremarkable = regexp.MustCompile(`^([A-Za-z][a-z]{0,11}|[\d.]+)$`)
)

// Content hides all of a text whose meaning is not known, such as a request's body or a command's argument.
func (f *Finder) Content(text string) string {
	if f == nil || optionName.MatchString(text) { // a rule may well name an option that it forbids
		return Placeholder
	}
	f.argument(text)
	f.Contents = append(f.Contents, text)
	previous := ""
	for word := range Words(text) { // a hook may take the text apart before it quotes it
		if !optionName.MatchString(word) && (!unremarkable.MatchString(word) || credentialName.MatchString(previous)) {
			f.Contents = append(f.Contents, word)
		}
		previous = word
	}
	return Placeholder
}

// Words splits a text where JSON, a form or a shell would.
func Words(text string) iter.Seq[string] {
	return strings.FieldsFuncSeq(text, func(r rune) bool {
		return unicode.IsSpace(r) || strings.ContainsRune("\"'`\\{}[]()<>,:;=&|", r)
	})
}
