package policy

import (
	"maps"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

var labelsRef = ast.MustParseRef("input.source.attributes.labels")

// labelNames is [hooks.Hook.LabelNames]. If a policy reaches labels by a variable or a
// function, any string in its own rules or in its parameters may be the name of one.
func (p *program) labelNames(policy string, params *ast.Term) []string {
	names, rules, isIndirect := map[string]bool{}, p.rulesInUse(policy), false
	for _, rule := range rules {
		isIndirect = isIndirect || p.reads[rule].words["labels"]
		for _, r := range p.reads[rule].reads {
			if !r.target.HasPrefix(labelsRef) {
				continue
			} else if path := r.target.StringPrefix(); len(path) > len(labelsRef) {
				names[string(path[len(labelsRef)].Value.(ast.String))] = true
			} else {
				isIndirect = true
			}
		}
	}
	if isIndirect {
		for _, rule := range slices.DeleteFunc(rules, isEmbedded) {
			for word := range p.reads[rule].words {
				names[string(word)] = true
			}
		}
		ast.WalkTerms(params, func(term *ast.Term) bool {
			if word, isString := term.Value.(ast.String); isString {
				names[string(word)] = true
			}
			return false
		})
	}
	return slices.Sorted(maps.Keys(names))
}
