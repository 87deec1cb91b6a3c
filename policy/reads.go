package policy

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/policy-registrar/registrar/hooks"
)

// dataRead is the constant start of a reference to data.
type dataRead struct {
	ref ast.Ref
	at  *ast.Location
	// isRule is set if it names a rule or a part of one, which no data file can give.
	isRule bool
	// hasRules is set if a rule gives any part of it.
	hasRules bool
}

func (r dataRead) path() (names []string) {
	for _, term := range r.ref[1:] {
		names = append(names, string(term.Value.(ast.String)))
	}
	return names
}

// reachedBy returns the rules that a policy's answers and defaults rest on, helpers included.
func (p *program) reachedBy(policy string) (rules []*ast.Rule) {
	for _, module := range p.policies[policy] {
		for _, rule := range module.Rules {
			if ruleName(rule) == defaultsRule || slices.Contains(answerRules, ruleName(rule)) {
				for ; rule != nil; rule = rule.Else { // each has dependencies of its own
					rules = append(rules, rule)
				}
			}
		}
	}
	for i := 0; i < len(rules); i++ {
		for dependency := range p.compiler.Graph.Dependencies(rules[i]) {
			if rule := dependency.(*ast.Rule); !slices.Contains(rules, rule) {
				rules = append(rules, rule)
			}
		}
	}
	return rules
}

// dataReads returns what the policies that are on read, through helpers too, in the order of the text.
func (p *program) dataReads(configured map[string]Config) (reads []dataRead) {
	var rules []*ast.Rule
	for name := range p.policies {
		if configured[name].Mode != hooks.Off {
			rules = append(rules, p.reachedBy(name)...)
		}
	}
	var supplied []ast.Ref // by `with`
	for _, rule := range rules {
		ast.WalkWiths(rule, func(with *ast.With) bool {
			if target, ok := with.Target.Value.(ast.Ref); ok {
				supplied = append(supplied, target)
			}
			return false
		})
	}

	for _, rule := range slices.DeleteFunc(rules, isEmbedded) {
		aliases := aliasesIn(rule)
		ast.WalkTerms(rule, func(term *ast.Term) bool {
			ref, ok := term.Value.(ast.Ref)
			if !ok {
				return false
			}
			ref = p.resolve(ref, aliases).StringPrefix()
			if ref.HasPrefix(ast.DefaultRootRef) && !slices.ContainsFunc(supplied, ref.HasPrefix) {
				reads = append(reads, dataRead{
					ref: ref, at: cmp.Or(term.Location, rule.Location), isRule: len(p.compiler.GetRulesForVirtualDocument(ref)) > 0,
					hasRules: len(p.compiler.GetRulesDynamicWithOpts(ref, ast.RulesOptions{})) > 0,
				})
			}
			return false
		})
	}
	order := func(a, b dataRead) int {
		return cmp.Or(cmp.Compare(a.at.File, b.at.File), cmp.Compare(a.at.Row, b.at.Row), a.ref.Compare(b.ref))
	}
	slices.SortFunc(reads, order)
	return slices.CompactFunc(reads, func(a, b dataRead) bool { return order(a, b) == 0 })
}

// aliasesIn returns the variables of a compiled rule that stand for a reference, as in `org := data.org`.
func aliasesIn(rule *ast.Rule) map[ast.Var]ast.Ref {
	aliases := map[ast.Var]ast.Ref{}
	ast.WalkExprs(rule, func(expr *ast.Expr) bool {
		if expr.IsEquality() && !expr.Negated {
			name, isVar := expr.Operand(0).Value.(ast.Var)
			if ref, isRef := expr.Operand(1).Value.(ast.Ref); isVar && isRef && aliases[name] == nil {
				aliases[name] = expand(ref, aliases)
			}
		}
		return false
	})
	return aliases
}

func expand(ref ast.Ref, aliases map[ast.Var]ast.Ref) ast.Ref {
	if name, ok := ref[0].Value.(ast.Var); ok && aliases[name] != nil {
		return aliases[name].Concat(ref[1:])
	}
	return ref
}

// resolve follows a reference that reaches into a variable or a rule which only stands for another.
func (p *program) resolve(ref ast.Ref, aliases map[ast.Var]ast.Ref) ast.Ref {
	ref = expand(ref, aliases)
	rules := p.compiler.GetRulesForVirtualDocument(ref.StringPrefix())
	if len(rules) != 1 || rules[0].Head.Value == nil || rules[0].Else != nil || len(rules[0].Head.Args) > 0 {
		return ref
	}
	rule := rules[0]
	name, _ := rule.Head.Value.Value.(ast.Var)
	own := rule.Module.Package.Path.Extend(rule.Head.Ref())
	if target := aliasesIn(rule)[name]; target != nil && len(ref) > len(own) && ref.HasPrefix(own) {
		return target.Concat(ref[len(own):])
	}
	return ref
}

// lackOf says why a read has no value, or is empty.
func (src *sources) lackOf(read dataRead) string {
	if read.hasRules {
		return ""
	}
	path := read.path()
	value, found := lookUp(src.data, path)
	switch {
	case value != nil:
		return ""
	case found:
		return fmt.Sprintf("%s is null; for nothing on purpose, write [] or {}", read.ref)
	}
	return fmt.Sprintf("%s does not exist: no data file and no rule gives it%s", read.ref, src.hintFor(path))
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
	object, _ := parent.(map[string]any)
	if near := closest(path[known], slices.Sorted(maps.Keys(object))); near != "" {
		return fmt.Sprintf("; did you mean %q?", near)
	}
	return ""
}
