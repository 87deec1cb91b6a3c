package policy

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
)

// dataRead is the constant start of a reference to data.
type dataRead struct {
	ref ast.Ref
	at  *ast.Location
	// isRule is set if it names a rule or a part of one, which no data file can give.
	isRule bool
	// hasRules is set if a rule gives any part of it.
	hasRules bool
	// optional, if set, is the start of ref for whose absence a rule has a `default` or an `else`.
	optional ast.Ref
}

func (r dataRead) path() []string { return pathOfData(r.ref) }

func pathOfData(ref ast.Ref) (names []string) {
	for _, term := range ref[1:] {
		names = append(names, string(term.Value.(ast.String)))
	}
	return names
}

// rulesInUse returns the rules that a policy's answers and defaults rest on, helpers included.
func (p *program) rulesInUse(policy string) []*ast.Rule {
	return p.neededBy(append(p.rulesNamed(policy, answerRules...), p.rulesNamed(policy, defaultsRule, editsExemptRule)...))
}

// dataReads returns what rules read, in the order of the text. It leaves out what they replace by `with`, or tests do.
func (p *program) dataReads(rules []*ast.Rule) (reads []dataRead) {
	var replaced []ast.Ref
	for rule, own := range p.reads {
		if len(own.replaced) > 0 && (p.isUnderTest || slices.Contains(rules, rule)) {
			replaced = append(replaced, own.replaced...)
		}
	}
	for _, rule := range slices.DeleteFunc(slices.Clone(rules), isEmbedded) {
		for _, r := range p.reads[rule].reads {
			ref := r.target.StringPrefix()
			if ref.HasPrefix(ast.DefaultRootRef) && !slices.ContainsFunc(replaced, ref.HasPrefix) {
				hasRules := len(p.rulesAt(ref)) > 0
				reads = append(reads, dataRead{ref: ref, at: r.at, isRule: p.isRule(ref), hasRules: hasRules, optional: p.optionalPart(rule, r)})
			}
		}
	}
	order := func(a, b dataRead) int {
		return cmp.Or(cmp.Compare(a.at.File, b.at.File), cmp.Compare(a.at.Row, b.at.Row), a.ref.Compare(b.ref))
	}
	slices.SortFunc(reads, order)
	return slices.CompactFunc(reads, func(a, b dataRead) bool { return order(a, b) == 0 })
}

// optionalPart returns the data that a read rests on, if it is the whole value of a rule that has
// another for its absence. The read may be in that rule, or go through it. Otherwise it is nil.
func (p *program) optionalPart(reader *ast.Rule, r read) ast.Ref {
	candidates := []*ast.Rule{reader}
	if written := expand(r.ref, aliasesIn(reader)); written.HasPrefix(ast.DefaultRootRef) {
		candidates = append(candidates, p.compiler.GetRulesForVirtualDocument(written.StringPrefix())...)
	}
	for _, rule := range candidates {
		if rule.Head.Value == nil {
			continue
		}
		name, _ := rule.Head.Value.Value.(ast.Var)
		source := aliasesIn(rule)[name]
		hasOther := rule.Else != nil || slices.ContainsFunc(p.compiler.GetRulesExact(rule.Ref().GroundPrefix()), func(r *ast.Rule) bool { return r.Default })
		if source != nil && hasOther {
			if source = p.resolve(source).StringPrefix(); r.target.HasPrefix(source) {
				return source
			}
		}
	}
	return nil
}

// checkPresent refuses a read of data that has no value, unless its policy provides for that.
func (src *sources) checkPresent(read dataRead, data *place) error {
	path := read.path()
	value, found := lookUp(src.data, path)
	switch {
	case read.hasRules || value != nil:
		return nil
	case found:
		for _, step := range read.ref[1:] {
			data = data.child(step)
		}
		if data.expected()&kindNull != 0 {
			return nil
		}
		return errorAt(read.at, "%s is null; for nothing on purpose, write [] or {}", read.ref)
	}
	hint := src.hintFor(path)
	if read.optional != nil {
		if _, found := lookUp(src.data, pathOfData(read.optional)); !found {
			if hint != "" {
				src.warn(read.at.File, read.at.Row, "%s does not exist, so its rule has the other value%s", read.ref, hint)
			}
			return nil
		}
	}
	hint = cmp.Or(hint, "; if it is optional, read it with object.get, or as the value of a rule with a default")
	return errorAt(read.at, "%s does not exist: no data file and no rule gives it%s", read.ref, hint)
}

// hintFor guesses what was meant by a path that leads nowhere.
func (src *sources) hintFor(path []string) string {
	known := len(path) - 1
	parent, found := lookUp(src.data, path[:known])
	for !found {
		known--
		parent, found = lookUp(src.data, path[:known])
	}
	for _, file := range src.dataFiles {
		name := filepath.Base(file.path)
		if slices.Equal(file.at, path[:known]) && strings.TrimSuffix(name, filepath.Ext(name)) == path[known] {
			return fmt.Sprintf("; only folders name data, so move %s into a folder %q", file.path, path[known])
		}
	}
	for _, file := range src.dataFiles {
		for depth := 1; depth <= len(file.at); depth++ {
			if _, found := lookUp(src.data, slices.Concat(file.at[:depth], path)); found {
				return fmt.Sprintf("; the folder %q has it, so make that the policy path, by --policy or --config, or move its data up", strings.Join(file.at[:depth], "/"))
			}
		}
	}
	object, _ := parent.(map[string]any)
	if near := closest(path[known], slices.Sorted(maps.Keys(object))); near != "" {
		return fmt.Sprintf("; did you mean %q?", near)
	}
	return ""
}
