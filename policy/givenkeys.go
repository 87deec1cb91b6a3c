package policy

import (
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// A lookup in a rule can find more than the rule's whole value holds. With `open contains port if data.ports[port]`,
// open[80] reads data.ports[80], where the number finds the key "80". The whole value has only the string.
// So a rule in which that can happen is no constant.

// givenKeys has the variables of each head to which any reader may give a value.
type givenKeys map[*ast.Rule]ast.VarSet

func (p *program) findGivenKeys() givenKeys {
	given := givenKeys{}
	for rule := range p.reads {
		given[rule] = ast.NewVarSet()
	}
	for reader, own := range p.reads {
		readersKeys := ast.NewTerm(keysOf(reader)).Vars() // which its own readers may give a value
		for _, r := range own.reads {
			for _, rule := range r.mayReach {
				keys := keysOf(rule)
				for i := 1; i < min(len(keys), len(r.ref)); i++ {
					if name, isVar := r.ref[i].Value.(ast.Var); !isVar || !r.unbound.Contains(name) || readersKeys.Contains(name) {
						given[rule].Update(keys[i].Vars())
					}
				}
			}
		}
	}
	return given
}

// takesKeyToData reports whether a key that a reader gives to a rule becomes a key into data, there or in another rule.
func (p *program) takesKeyToData(rule *ast.Rule, given givenKeys) (does bool) {
	reach([]*ast.Rule{rule}, func(rule *ast.Rule) (next []*ast.Rule) {
		for _, r := range p.reads[rule].reads {
			if !r.ref.HasPrefix(ast.DefaultRootRef) || !isFirstUseOfKey(rule, r, given[rule]) {
				continue
			}
			does = does || !p.isRule(r.ref)
			next = append(next, r.mayReach...)
		}
		return next
	})
	return does
}

// isFirstUseOfKey reports whether a read has one of some variables as a key, to which no earlier step has given a value.
func isFirstUseOfKey(rule *ast.Rule, r read, variables ast.VarSet) bool {
	return slices.ContainsFunc(r.ref[1:], func(key *ast.Term) bool {
		return len(key.Vars().Intersect(variables).Diff(rule.Body[:r.step].Vars(ast.VarVisitorParams{SkipClosures: true}))) > 0
	})
}
