package policy

import (
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/types"
)

// This file says what each operation of Rego needs of a value. Rego itself takes any type for most
// of them, and is then undefined or false: 80 > "9000" never holds, and nothing is in "web".

const kindCollection = kindList | kindObject | kindSet

// note adds a use to each place among some origins. In does, a hint may follow a semicolon.
func (s *scope) note(value origins, fits, breaks kinds, does string) {
	u := use{at: s.at, fits: fits, breaks: breaks}
	u.does, u.hint, _ = strings.Cut(does, "; ")
	for _, o := range value {
		if o.place != nil && !slices.Contains(o.place.uses, u) {
			o.place.uses = append(o.place.uses, u)
		}
	}
}

// need notes a use that only some kinds fit. Null does no harm to it, since null has no members and equals nothing else.
func (s *scope) need(value origins, fits kinds, does string) {
	s.note(value, fits, kindAny&^fits&^kindNull, does)
}

// testTruth notes a value that stands as a condition, where all but false holds. One that is
// looked up by a variable, as in data.modes[name], is only asked whether it exists.
func (s *scope) testTruth(value origins) {
	s.hasFailed = s.hasFailed || value.isFalse()
	for _, o := range value {
		if o.place != nil && !o.place.isEntry() {
			s.note(origins{o}, kindBoolean, kindQuotedFalse, "takes it as a condition, which any string meets")
		}
	}
}

func (s *scope) compare(a, b origins, isOrdering bool) {
	for _, pair := range [][2]origins{{a, b}, {b, a}} {
		value, other := pair[0], pair[1]
		notePick(value, other)
		fits := other.kinds().types()
		does := "compares it with " + fits.String()
		switch {
		case fits == 0 || fits == kindAny:
		case isOrdering && fits == kindString && value.kinds()&kindNumber != 0:
			s.note(value, fits, kindAny&^fits, does+"; to order numbers, pass that to to_number")
		case isOrdering:
			s.note(value, fits, kindAny&^fits, does)
		case other.each(func(o origin) bool { return o.isConstant }):
			// A constant may stand for "none" or "all", and need not have the type of the other values.
			s.note(value, fits, other.kinds().lookalikes(), does)
		case fits&kindCollection != 0 && value.kinds()&fits != 0:
			s.note(value, fits, 0, does) // a pattern picks the members that have its form
		case other.kinds() != kindNull:
			s.need(value, fits, does)
		}
	}
}

// enter returns a place below another, and notes that the policy reads it.
func (s *scope) enter(outer *place, key *ast.Term) *place {
	inner := outer.child(key)
	if inner.readers[s.policy] == nil {
		inner.readers[s.policy] = s.at
	}
	return inner
}

// iterate returns the members of a collection, and its keys.
func (s *scope) iterate(collection origins) (members, keys origins) {
	s.need(collection, kindList|kindObject, "goes through it as a list or an object")
	for _, o := range collection {
		own := unknown
		var entries *place
		switch {
		case o.place != nil:
			entries = s.enter(o.place, everyMember)
			own = ofPlace(entries)
		case o.input != nil:
			own = ofInput(types.Values(o.input))
		case o.members != nil:
			own = o.members
		}
		members = append(members, own...)
		if o.kinds&kindSet != 0 {
			keys = append(keys, own...)
		}
		if o.kinds&kindList != 0 {
			keys = append(keys, origin{kinds: kindNumber})
		}
		if o.kinds&kindObject != 0 && o.place == nil && o.input == nil {
			keys = append(keys, unknown...) // a rule may give its object keys of any type
		} else if o.kinds&kindObject != 0 {
			keys = append(keys, origin{kinds: kindString, keyOf: entries})
		}
	}
	return members.bounded(), keys.bounded()
}

// lookUp returns the members of a collection that a key can name.
func (s *scope) lookUp(collection, key origins, isRequired bool) (members origins) {
	s.noteField(collection, key)
	for _, o := range collection {
		switch {
		case o.place != nil:
			s.noteLookUp(o, key)
			for _, step := range key.keys() {
				inner := s.enter(o.place, step)
				_, isName := step.Value.(ast.String)
				inner.isRequired = inner.isRequired || isRequired && isName && !o.isMerged
				inner.isPicked = inner.isPicked || step == everyMember && !key.mayBeAnyKey()
				member := ofPlace(inner)
				member[0].isMerged = o.isMerged
				members = append(members, member...)
			}
		case o.input != nil:
			if o.kinds == kindObject {
				s.need(key, kindString, "looks it up among keys that are strings")
			}
			for _, step := range key.keys() {
				if name, isName := step.Value.(ast.String); isName {
					members = append(members, ofInput(typeOfField(o.input, string(name)))...)
				} else {
					members = append(members, ofInput(types.Values(o.input))...)
				}
			}
		case o.kinds == kindSet && o.members != nil:
			s.compare(key, o.members, false)
			members = append(members, key...)
		case o.members != nil && key.keys()[0] == everyMember:
			members = append(members, o.members...)
		default:
			members = append(members, unknown...)
		}
	}
	return members.bounded()
}

var metaType = types.NewObject(nil, types.NewDynamicProperty(types.S, types.S))

// typeOfField adds what OPA drops from the input's schema: that the values of meta are strings.
func typeOfField(object types.Type, name string) types.Type {
	field := types.Select(object, name)
	if name == "meta" && kindsOfType(field) == kindObject {
		return metaType
	}
	return field
}

func (s *scope) noteLookUp(collection origin, key origins) {
	fits, does := kindObject, "looks up a key in it"
	switch k := key.kinds(); {
	case key.each(func(o origin) bool { return o.input != nil && o.kinds == kindNumber }):
		// A port is no position in a list, and the keys of data are strings.
		fits, does = 0, `looks up a number in it; write "… in" to search a list, and $"{…}" to make a key`
	case k == 0 || k&kindNumber != 0:
		fits |= kindList
	case collection.kinds&kindList != 0:
		does += `; write "… in" to search a list`
	}
	if key.keys()[0] != everyMember && collection.kinds&fits != 0 {
		s.note(origins{collection}, fits, 0, does) // the other members only lack the field, as a comment among entries does
	} else {
		s.need(origins{collection}, fits, does)
	}
}

// builtin notes how a built-in uses its arguments, and returns its result.
func (s *scope) builtin(b *ast.Builtin, args []origins, operands []*ast.Term) origins {
	switch b {
	case ast.Equal, ast.NotEqual:
		s.compare(args[0], args[1], false)
		if b == ast.Equal && differ(args[0], args[1]) {
			return ofLiteral(ast.Boolean(false))
		}
	case ast.GreaterThan, ast.GreaterThanEq, ast.LessThan, ast.LessThanEq:
		s.compare(args[0], args[1], true)
	case ast.Member, ast.MemberWithKey:
		members, _ := s.iterate(args[len(args)-1])
		s.compare(args[len(args)-2], members, false)
	case ast.ObjectGet:
		s.need(args[0], kindObject, "passes it to object.get, which takes an object")
		value, keys := args[0], []origins{args[1]}
		if path, isPath := operands[1].Value.(*ast.Array); isPath {
			keys = nil
			path.Foreach(func(key *ast.Term) { keys = append(keys, s.term(key)) })
		} else if args[1].kinds()&kindList != 0 {
			return unknown
		}
		for _, key := range keys {
			value = s.lookUp(value, key, false)
		}
		return slices.Concat(value, args[2]).bounded()
	case ast.ArrayConcat, ast.Sort:
		s.noteArguments(b, args)
		members, _ := s.iterate(slices.Concat(args...))
		return ofCollection(kindList, members)
	case ast.Max, ast.Min:
		s.noteArguments(b, args)
		members, _ := s.iterate(args[0])
		return members
	case ast.ObjectUnion:
		s.noteArguments(b, args)
		return slices.Concat(args...).merged()
	case ast.Or:
		s.noteArguments(b, args)
		return ofCollection(kindSet, slices.Concat(args[0].builtMembers(), args[1].builtMembers()))
	case ast.And, ast.Minus:
		s.noteArguments(b, args)
		s.compare(args[0].builtMembers(), args[1].builtMembers(), false)
	default:
		s.noteArguments(b, args)
	}
	return origins{{kinds: kindsOfType(b.Decl.Result())}}
}

func (s *scope) noteArguments(b *ast.Builtin, args []origins) {
	if strings.HasPrefix(b.Name, "is_") || strings.HasSuffix(b.Name, "is_valid") || b == ast.TypeNameBuiltin {
		s.note(args[0], kindAny, 0, "")
		return
	}
	if len(args) >= 2 && kindsOfType(b.Decl.Result()) == kindBoolean {
		first, last := args[0], args[len(args)-1]
		notePick(first, last) // as in startswith(key, "max_")
		notePick(last, first) // as in regex.match("^max_", key)
	}
	name := b.Name
	if b.Infix != "" {
		name = b.Infix
	}
	for i, arg := range args {
		takes := kindsOfType(b.Decl.FuncArgs().Arg(i))
		fits := takes
		if takes&kindCollection != 0 && takes&^kindCollection != 0 || takes&kindString != 0 && takes != kindString {
			fits = 0 // that count takes a string too does not show that the author expects one
		}
		s.note(arg, fits, kindAny&^takes&^kindNull, "passes it to "+name+", which takes "+takes.String())
	}
}
