package hooks

import (
	"cmp"
	"fmt"
)

// Limits bound a service as JSON, and a hook's answer. Zero means the default.
type Limits struct {
	// Bytes is 512 KiB by default.
	Bytes int
	// Nesting is 64 levels by default.
	Nesting int
	// Claims of one service are 256 by default, and ClaimBytes of a key or a holder 512.
	Claims, ClaimBytes int
}

// WithDefaults returns l with its zero fields filled in.
func (l Limits) WithDefaults() Limits {
	return Limits{Bytes: cmp.Or(l.Bytes, 512<<10), Nesting: cmp.Or(l.Nesting, 64), Claims: cmp.Or(l.Claims, 256), ClaimBytes: cmp.Or(l.ClaimBytes, 512)}
}

func (l Limits) check(what string, document []byte) error {
	l = l.WithDefaults()
	if len(document) > l.Bytes {
		return fmt.Errorf("%s is %d bytes; the limit (limits.service_size) is %d", what, len(document), l.Bytes)
	}
	depth, quoted := 0, false
	for i := 0; i < len(document); i++ {
		switch c := document[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '}' || c == ']':
			depth--
		case c == '{' || c == '[':
			depth++
			if depth > l.Nesting {
				return fmt.Errorf("%s is nested deeper than the limit (limits.nesting) of %d levels", what, l.Nesting)
			}
		}
	}
	return nil
}
