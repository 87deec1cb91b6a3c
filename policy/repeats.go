package policy

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
)

// regoToken matches a comment, a string, a word or a number, `:=`, or any other character but white space.
var regoToken = regexp.MustCompile("#.*|\"(?:[^\"\\\\\n]|\\\\.)*\"|`[^`]*`|[\\w.]+|:=|\\S")

// checkRegoText finds what must be seen before OPA parses a module.
func (src *sources) checkRegoText(file, rego string) error {
	if strings.HasPrefix(file, libraryPrefix) {
		return nil
	}
	return cmp.Or(checkMetadataSize(file, rego), src.unlessAccepted(checkRepeatedKeys(file, rego)))
}

// checkRepeatedKeys refuses an object that has a key twice. It reads the text, since OPA's parser keeps only the last.
func checkRepeatedKeys(file, rego string) error {
	var open []map[string]bool // the keys within each brace
	var beforeLast, last string
	for offset := 0; ; {
		match := regoToken.FindStringIndex(rego[offset:])
		if match == nil {
			return nil
		}
		token := rego[offset+match[0] : offset+match[1]]
		offset += match[1]
		switch {
		case token[0] == '#':
			continue
		case token == "{":
			open = append(open, map[string]bool{})
		case len(open) == 0:
		case token == "}":
			open = open[:len(open)-1]
		case token == ":" && (beforeLast == "{" || beforeLast == ",") && last != ")" && last != "]" && last != "}":
			keys := open[len(open)-1]
			if keys[last] {
				line := 1 + strings.Count(rego[:offset], "\n")
				return fmt.Errorf("%s:%d: the key %.100s is repeated, so its first value would be dropped", file, line, last)
			}
			keys[last] = true
		}
		beforeLast, last = last, token
	}
}
