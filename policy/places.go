package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
)

// place is a part of the data, or of a policy's parameters, that rules read. Its path may
// have a step for every member, as in data.teams[_].max_port, and it then has many values.
type place struct {
	ref    ast.Ref
	parent *place
	// root is the value of a place without a parent, with encoding/json's types.
	root any
	// kinds are those of its values, and count is how many it has.
	kinds kinds
	count int
	// scalar is the value of a place that has only that one, and no step for every member.
	scalar   ast.Value
	children map[ast.Value]*place
	uses     []use
	// readers has where each policy first reads it.
	readers map[string]*ast.Location
	// isRequired is set if a rule reads it by name and without object.get.
	isRequired bool
	// isPicked is set for the entries of a collection if some rule takes only some of them.
	isPicked bool
}

// use is what one expression needs of a place. A kind that neither fits nor breaks it does no harm there.
type use struct {
	at           *ast.Location
	fits, breaks kinds
	// does says what the expression does with the value, such as "compares it with a number".
	does string
	// hint, if set, says how to mend the expression, which is more likely at fault than the value.
	hint string
}

// everyMember is the step to all the members of a list or an object.
var everyMember = ast.VarTerm("_")

func newRoot(ref ast.Ref, value any) *place {
	return &place{ref: ref, root: value, kinds: kindOf(value), count: 1, children: map[ast.Value]*place{}, readers: map[string]*ast.Location{}}
}

// child takes a string, a number or everyMember.
func (p *place) child(key *ast.Term) *place {
	if known := p.children[key.Value]; known != nil {
		return known
	}
	child := &place{ref: p.ref.Append(key), parent: p, children: map[ast.Value]*place{}, readers: map[string]*ast.Location{}}
	hasEntries := slices.Contains(child.ref, everyMember)
	child.visit(false, func(_ ast.Ref, value any) {
		child.kinds |= kindOf(value)
		child.count++
		if child.kinds&kindCollection == 0 && !hasEntries {
			child.scalar = ast.MustInterfaceToValue(value)
		}
	})
	p.children[key.Value] = child
	return child
}

// isEntry reports whether the last step is to every member.
func (p *place) isEntry() bool { return p.ref[len(p.ref)-1] == everyMember }

// visit calls f with each value. With withPaths, which is slow, it does so in order and with the value's own path.
func (p *place) visit(withPaths bool, f func(path ast.Ref, value any)) {
	if p.parent == nil {
		f(p.ref, p.root)
		return
	}
	step := p.ref[len(p.ref)-1]
	name := step.String()
	if text, isString := step.Value.(ast.String); isString {
		name = string(text)
	}
	index, err := strconv.Atoi(name)
	isIndex := err == nil && index >= 0
	p.parent.visit(withPaths, func(path ast.Ref, outer any) {
		list, _ := outer.([]any)
		object, _ := outer.(map[string]any)
		switch value, isMember := object[name]; {
		case step == everyMember:
			visitMembers(path, list, object, withPaths, f)
		case isMember:
			f(path.Append(step), value)
		case isIndex && index < len(list):
			f(path.Append(step), list[index])
		}
	})
}

func visitMembers(path ast.Ref, list []any, object map[string]any, withPaths bool, f func(ast.Ref, any)) {
	if !withPaths {
		for _, value := range list {
			f(nil, value)
		}
		for name, value := range object {
			if !isNote(name) {
				f(nil, value)
			}
		}
		return
	}
	for i, value := range list {
		f(path.Append(ast.IntNumberTerm(i)), value)
	}
	for _, name := range slices.Sorted(maps.Keys(object)) {
		if !isNote(name) {
			f(path.Append(ast.StringTerm(name)), object[name])
		}
	}
}

// isNote reports whether a key is for a file's readers and not one of its entries, as _comment and $schema are.
func isNote(key string) bool {
	return strings.HasPrefix(key, "//") || key != "" && strings.Contains("_$#", key[:1])
}

// all returns the place and those below it, in the order of their paths.
func (p *place) all() []*place {
	all := []*place{p}
	for _, key := range slices.SortedFunc(maps.Keys(p.children), ast.Value.Compare) {
		all = append(all, p.children[key].all()...)
	}
	return all
}

// expected returns the kinds that some use is written for.
func (p *place) expected() (fits kinds) {
	for _, u := range p.uses {
		fits |= u.fits
	}
	return fits
}

// misfits has an error for each place from p down with a value that breaks a use and fits none.
// A value that fits another use is one of several types that the author has provided for.
func (p *place) misfits() error {
	var errs []error
	for _, p := range p.all() {
		unexpected := p.kinds &^ p.expected()
		if i := slices.IndexFunc(p.uses, func(u use) bool { return p.brokenBy(u)&unexpected != 0 }); i >= 0 {
			u := p.uses[i]
			path, kind := p.first(p.brokenBy(u) & unexpected)
			errs = append(errs, errorAt(u.at, "%s is %s, and this line %s%s", path, kind, u.does, u.hintFor(kind)))
		}
	}
	return errors.Join(errs...)
}

// first returns the path and the kind of the first value that has one of some kinds.
func (p *place) first(among kinds) (path ast.Ref, kind kinds) {
	p.visit(true, func(at ast.Ref, value any) {
		if path == nil && kindOf(value)&among != 0 {
			path, kind = at, kindOf(value)
		}
	})
	return path, kind
}

// hintFor says how to mend a value of some kind.
func (u use) hintFor(kind kinds) string {
	switch wanted := u.fits; {
	case u.hint != "":
		return "; " + u.hint
	case kind == kindQuotedNumber && wanted&kindNumber != 0:
		return "; write the number without quotes"
	case kind&(kindQuotedTrue|kindQuotedFalse) != 0 && wanted&kindBoolean != 0:
		return fmt.Sprintf("; write %t, without quotes", kind == kindQuotedTrue)
	case kind&(kindNumber|kindBoolean) != 0 && wanted&kindString != 0:
		return "; quote it"
	case kind&(kindString|kindNumber) != 0 && wanted&kindList != 0:
		return "; a list of one needs its dash or its brackets too"
	}
	return ""
}
