package policy

import (
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// A rule's tests keep some values from its later lines. This file finds those, so that a line is not held against them.

// isKnown reports whether the values that a term may have are all known at load. One that has none is undefined.
func (all origins) isKnown() bool {
	return !slices.ContainsFunc(all, func(o origin) bool { return o.literal == nil })
}

// isFalse reports whether a term fails as a condition, whatever the input.
func (all origins) isFalse() bool {
	return !slices.ContainsFunc(all, func(o origin) bool { return o.literal != ast.Boolean(false) })
}

// differ reports whether two terms are unequal, whatever the input.
func differ(a, b origins) bool {
	return a.isKnown() && b.isKnown() && !slices.ContainsFunc(a, func(x origin) bool {
		return slices.ContainsFunc(b, func(y origin) bool { return x.literal.Compare(y.literal) == 0 })
	})
}

// notePick notes a test of a value against a text that is known at load. If the value is the key or a field of
// an entry, as in `rule.kind == "port"`, the test picks some entries.
func notePick(value, other origins) {
	if !other.isKnown() || other.kinds()&kindString == 0 {
		return
	}
	for _, o := range value {
		switch {
		case o.keyOf != nil:
			o.keyOf.isPicked = true
		case o.place != nil && !o.place.isEntry() && o.place.parent != nil && o.place.parent.isEntry():
			o.place.parent.isPicked = true
		}
	}
}

// mayBeAnyKey reports whether a key comes straight from the input or from data. One that a rule has computed may name only some entries.
func (all origins) mayBeAnyKey() bool {
	return slices.ContainsFunc(all, func(o origin) bool { return o.input != nil || o.place != nil || o.keyOf != nil })
}

// brokenBy returns the kinds at a place that break a use. Where rules pick among entries and some fit the use, the
// others may be for other rules. Only a slip of quotes is then certain.
func (p *place) brokenBy(u use) kinds {
	for outer := p; outer != nil; outer = outer.parent {
		if outer.isPicked && p.kinds&^u.breaks != 0 {
			return u.breaks & (u.fits & (kindNumber | kindBoolean)).lookalikes()
		}
	}
	return u.breaks
}
