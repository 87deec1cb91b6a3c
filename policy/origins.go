package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/types"
)

// maxOrigins bounds what is followed of one value.
const maxOrigins = 32

// origins are all that a term may stand for, as far as that is known at load.
type origins []origin

// origin is one of them. It has at most one of place, input, keyOf and members.
type origin struct {
	kinds kinds
	place *place
	// input is the type of a part of the input, besides its parameters.
	input types.Type
	// keyOf has the entries whose key it is.
	keyOf *place
	// literal is a scalar in the policy's text, or the one value of a place.
	literal ast.Value
	// isConstant is set for a scalar in the policy's text, and for many that have been merged.
	isConstant bool
	// isMerged is set for a place whose fields may come from another object instead.
	isMerged bool
	// members are those of a collection that a rule builds. Their own members are not followed.
	members origins
}

var unknown = origins{{kinds: kindAny}}

func ofPlace(p *place) origins { return origins{{kinds: p.kinds, place: p, literal: p.scalar}} }

func ofInput(t types.Type) origins {
	if t == nil {
		return unknown
	}
	return origins{{kinds: kindsOfType(t), input: t}}
}

func ofLiteral(value ast.Value) origins {
	plain, _ := ast.JSON(value) // a scalar
	return origins{{kinds: kindOf(plain), literal: value, isConstant: true}}
}

func ofCollection(kind kinds, members origins) origins {
	members = slices.Clone(members.bounded())
	for i := range members {
		members[i].members = nil
	}
	return origins{{kinds: kind, members: members}}
}

// bounded merges origins that are too many into one, which keeps only their kinds. It keeps places while they are few enough.
func (all origins) bounded() (kept origins) {
	if len(all) <= maxOrigins {
		return all
	}
	rest := origin{isConstant: true}
	for _, o := range all {
		switch {
		case o.place != nil && slices.ContainsFunc(kept, func(k origin) bool { return k.place == o.place }):
		case o.place != nil && len(kept) < maxOrigins-1:
			kept = append(kept, o)
		default:
			rest.kinds, rest.isConstant = rest.kinds|o.kinds, rest.isConstant && o.isConstant
		}
	}
	return append(kept, rest)
}

func (all origins) kinds() (k kinds) {
	for _, o := range all {
		k |= o.kinds
	}
	return k
}

// merged returns the origins as parts of one object.
func (all origins) merged() origins {
	all = slices.Clone(all)
	for i := range all {
		all[i].isMerged = true
	}
	return all.bounded()
}

// builtMembers returns the members of the collections that rules have built.
func (all origins) builtMembers() (members origins) {
	for _, o := range all {
		if o.members == nil {
			return unknown
		}
		members = append(members, o.members...)
	}
	return members.bounded()
}

func (all origins) each(holds func(origin) bool) bool {
	return len(all) > 0 && !slices.ContainsFunc(all, func(o origin) bool { return !holds(o) })
}

// keys returns the steps that a key can be: its literals, or else everyMember.
func (all origins) keys() (keys []*ast.Term) {
	if !all.each(func(o origin) bool { return o.literal != nil && o.kinds&(kindString|kindNumber) != 0 }) {
		return []*ast.Term{everyMember}
	}
	for _, o := range all {
		keys = append(keys, ast.NewTerm(o.literal))
	}
	return keys
}

// String tells origins apart well enough to know a call that has been followed.
func (all origins) String() string {
	var text strings.Builder
	for _, o := range all {
		fmt.Fprintf(&text, "(%d %p %p %p %t %v %s)", o.kinds, o.place, o.input, o.keyOf, o.isMerged, o.literal, o.members)
	}
	return text.String()
}
