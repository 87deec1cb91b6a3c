package policy

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/policy-registrar/registrar/hooks"
)

var (
	probesRef    = ast.MustParseRef("input.probes")
	resultFields = []string{"code", "output", "json", "error"}
)

// ProbeUse is a probe whose result a policy reads.
type ProbeUse struct {
	Policy, Probe string
	// File and Line are empty for a policy of the library, which gets the name from its parameters.
	File string
	Line int
}

// probeReads returns the references to input.probes in one rule, with those that object.get makes.
func (p *program) probeReads(rule *ast.Rule) (reads []read) {
	reads = slices.Clone(p.reads[rule].reads)
	aliases := aliasesIn(rule)
	ast.WalkExprs(rule.Body, func(expr *ast.Expr) bool {
		if expr.IsCall() && expr.Operator().Equal(ast.ObjectGet.Ref()) {
			keys := []*ast.Term{expr.Operand(1)}
			if path, isPath := keys[0].Value.(*ast.Array); isPath {
				keys = nil
				path.Foreach(func(key *ast.Term) { keys = append(keys, key) })
			}
			reads = append(reads, read{target: expand(refOf(expr.Operand(0)), aliases).Concat(keys), at: expr.Location})
		}
		return false
	})
	return slices.DeleteFunc(reads, func(r read) bool { return !r.target.HasPrefix(probesRef) })
}

// lintProbeReads finds the reads of input.probes that can never have a value. The schema
// cannot tell: it knows no phases, and OPA does not apply it to the values of a map.
func (p *program) lintProbeReads(policy string) error {
	for _, name := range slices.Concat(validateRules, strictRules) {
		// A rule may ask the library what it would add, which for most parameters has nothing to do with probes.
		for _, rule := range slices.DeleteFunc(p.neededBy(p.rulesNamed(policy, name)), isEmbedded) {
			if reads := p.probeReads(rule); len(reads) > 0 {
				const message = "%s of policy %q reads input.probes, which only set, add_tags and remove_tags can see; " +
					"set a tag or meta from the result, and judge that"
				return errorAt(reads[0].at, message, name, policy)
			}
		}
	}
	var errs []error
	for _, rule := range p.neededBy(p.rulesNamed(policy, mutateRules...)) {
		for _, r := range p.probeReads(rule) {
			if len(r.target) < len(probesRef)+2 {
				continue
			}
			if field, isName := r.target[len(probesRef)+1].Value.(ast.String); isName && !slices.Contains(resultFields, string(field)) {
				errs = append(errs, errorAt(r.at, "the result of a probe has no field %s%s", field, choices(string(field), resultFields)))
				break // the rule's other references may be the same one, by another name
			}
		}
	}
	return errors.Join(errs...)
}

// noteProbeUses lists each probe that a policy names, in its text or by its parameters.
func (p *program) noteProbeUses(hook hooks.Hook, found *Findings) error {
	params, err := ast.ValueFromReader(bytes.NewReader(hook.Params))
	if err != nil {
		return fmt.Errorf("the parameters of policy %q: %w", hook.Name, err)
	}
	seen := map[ast.String]bool{}
	for _, rule := range p.neededBy(p.rulesNamed(hook.Name, mutateRules...)) {
		for _, r := range p.probeReads(rule) {
			if len(r.target) == len(probesRef) {
				continue
			}
			for _, key := range p.valuesOfKey(r.target[len(probesRef)], rule, params) {
				if name, isName := key.Value.(ast.String); isName && !seen[name] {
					seen[name] = true
					use := ProbeUse{Policy: hook.Name, Probe: string(name)}
					if !isEmbedded(rule) {
						use.File, use.Line = r.at.File, r.at.Row
					}
					found.Probes = append(found.Probes, use)
				}
			}
		}
	}
	return nil
}

// valuesOfKey knows a constant, a parameter, and a variable that runs over the keys of a parameter.
func (p *program) valuesOfKey(key *ast.Term, rule *ast.Rule, params ast.Value) []*ast.Term {
	variable, isVariable := key.Value.(ast.Var)
	if !isVariable {
		return []*ast.Term{key}
	}
	parameter := func(ref ast.Ref) (value ast.Value) {
		if ref.HasPrefix(paramsRef) {
			value, _ = params.Find(ref[len(paramsRef):]) // nil if there is none
		}
		return value
	}
	if value := parameter(aliasesIn(rule)[variable]); value != nil {
		return []*ast.Term{ast.NewTerm(value)}
	}
	for _, r := range p.reads[rule].reads {
		if last := len(r.target) - 1; r.target[last].Equal(key) {
			if object, isObject := parameter(r.target[:last]).(ast.Object); isObject {
				return object.Keys()
			}
		}
	}
	return nil
}
