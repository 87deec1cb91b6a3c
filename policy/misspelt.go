package policy

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/types"
)

// misspeltKeys has an error for each field from p down that an entry lacks, where it has a key that is
// nearly the same and that no rule reads. Only that tells a typo from an optional field.
func (p *place) misspeltKeys() error {
	var errs []error
	for _, p := range p.all()[1:] {
		field, isField := p.ref[len(p.ref)-1].Value.(ast.String)
		// checkPresent and undeclaredParams report what is missing at a constant path.
		if !isField || p.count == p.parent.count || p.isRequired && !slices.Contains(p.ref, everyMember) || len(p.readers) == 0 {
			continue
		}
		var err error
		p.parent.visit(true, func(path ast.Ref, value any) {
			entry, _ := value.(map[string]any)
			if _, hasField := entry[string(field)]; hasField || err != nil {
				return
			}
			for _, key := range slices.Sorted(maps.Keys(entry)) {
				if isTypoOf(key, string(field)) && p.parent.children[ast.String(key)] == nil {
					at := slices.MinFunc(slices.Collect(maps.Values(p.readers)), (*ast.Location).Compare)
					err = errorAt(at, "%s has no %s, which this line reads, but has %q; is one of them misspelt?", path, field, key)
				}
			}
		})
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

var separators = strings.NewReplacer("_", "", "-", "")

// isTypoOf is stricter than closest, since min_port and max_port may both be meant.
func isTypoOf(a, b string) bool {
	a, b = separators.Replace(strings.ToLower(a)), separators.Replace(strings.ToLower(b))
	switch {
	case a == b:
		return true
	case min(len(a), len(b)) <= 5 || strings.ContainsAny(a+b, "0123456789"):
		return false
	case len(a) == len(b):
		return sameLetters(a, b) && levenshtein.Distance(a, b, nil) == 2
	}
	return levenshtein.Distance(a, b, nil) == 1
}

// fieldRead is a field that an expression looks up in what may be a part of the input.
type fieldRead struct {
	at   *ast.Location
	name ast.String
}

// noteField notes whether a value can have the field that a key names. OPA holds only
// plain references to the input's schema, and neither a function's arguments nor object.get.
func (s *scope) noteField(value, key origins) {
	name, isName := key.keys()[0].Value.(ast.String)
	if !isName || len(key) > 1 || !key[0].isConstant || strings.HasPrefix(s.at.File, libraryPrefix) {
		return
	}
	lacksIt := value.each(func(o origin) bool { return o.input != nil && types.Select(o.input, string(name)) == nil })
	read := fieldRead{s.at, name}
	s.canExist[read] = s.canExist[read] || !lacksIt
}

// unknownFields has an error for each field that the input lacks wherever it is read.
func (t *tracer) unknownFields() error {
	var errs []error
	order := func(a, b fieldRead) int { return cmp.Or(a.at.Compare(b.at), cmp.Compare(a.name, b.name)) }
	for _, read := range slices.SortedFunc(maps.Keys(t.canExist), order) {
		if !t.canExist[read] {
			errs = append(errs, errorAt(read.at, "this part of the input has no field %s", read.name))
		}
	}
	return errors.Join(errs...)
}
