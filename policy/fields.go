package policy

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
)

// fieldsOf returns the parts of the input, besides its parameters, on which rules can depend. None is a
// part of another. It errs toward more: the reference `input` alone stands for all of it.
func (p *program) fieldsOf(ctx context.Context, rules []*ast.Rule, params *ast.Term) []ast.Ref {
	return fieldsAmong(p.inputRefsOf(ctx, rules, params))
}

func fieldsAmong(refs []ast.Ref) (fields []ast.Ref) {
	for _, ref := range refs {
		if field := ref.StringPrefix(); !slices.ContainsFunc(fields, field.HasPrefix) {
			fields = append(slices.DeleteFunc(fields, func(part ast.Ref) bool { return part.HasPrefix(field) }), field)
		}
	}
	return fields
}

// inputRefsOf returns the references behind [program.fieldsOf], with their variables.
func (p *program) inputRefsOf(ctx context.Context, rules []*ast.Rule, params *ast.Term) (refs []ast.Ref) {
	ctx, cancel := context.WithTimeout(ctx, hooks.DefaultTimeout)
	defer cancel()
	reach(rules, func(rule *ast.Rule) []*ast.Rule {
		if p.isSwitchedOff(ctx, rule, params) {
			return nil
		}
		// `with` may replace the parameters, or move one field to the place of another.
		if len(p.reads[rule].replaced) > 0 {
			refs = append(refs, ast.InputRootRef)
		}
		for _, r := range p.reads[rule].reads {
			if r.isCounted && r.ref.Equal(checksRef) {
				refs = append(refs, checkCountRef)
			} else if r.isCutToLine && isField(r.ref) {
				refs = append(refs, r.ref.Append(firstLineKey))
			} else if isField(r.ref) {
				refs = append(refs, r.ref)
			}
		}
		return p.mayReach(rule)
	})
	return refs
}

// firstLineKey ends the reference to a text of which only the first line is read. It is no string, so it is no part of a field.
var firstLineKey = ast.VarTerm("first line")

// probePathsAmong returns the parts of the results of probes that references can reach.
func probePathsAmong(refs []ast.Ref) (paths []model.ProbePath) {
	for _, ref := range refs {
		if !overlaps(ref.StringPrefix(), []ast.Ref{probesRef}) {
			continue
		}
		var path model.ProbePath
		if len(ref) > len(probesRef) && ref.HasPrefix(probesRef) {
			name, _ := ref[len(probesRef)].Value.(ast.String)
			path.Probe = string(name)
			for _, term := range ref[len(probesRef)+1:] {
				key, isKey := term.Value.(ast.String)
				if !isKey {
					path.OnlyFirstLine = term == firstLineKey
					break
				}
				path.Keys = append(path.Keys, string(key))
			}
		}
		paths = append(paths, path)
	}
	return paths
}

// checkCountRef is the field of a rule that only counts the checks.
var (
	sizeKey       = ast.StringTerm("#")
	checkCountRef = checksRef.Append(sizeKey)
)

// unlistedRefs are the parts of the input that the catalog does not show.
var unlistedRefs = []ast.Ref{
	checksRef, ast.MustParseRef("input.service.connect.sidecar_service.checks"),
	callerRef, previousRef, ast.MustParseRef("input.source"), ast.MustParseRef("input.consul"),
}

// readsUnlisted reports whether more than a warning can depend on what the catalog does not show.
func (ph *phase) readsUnlisted() bool {
	return slices.ContainsFunc(ph.decisive, func(field ast.Ref) bool { return overlaps(field, unlistedRefs) })
}

// overlaps reports whether ref is a part of one of others, or has one as a part.
func overlaps(ref ast.Ref, others []ast.Ref) bool {
	return slices.ContainsFunc(others, func(other ast.Ref) bool { return ref.HasPrefix(other) || other.HasPrefix(ref) })
}

func isField(ref ast.Ref) bool { return ref.HasPrefix(ast.InputRootRef) && !ref.HasPrefix(paramsRef) }

func (p *program) mayReach(rule *ast.Rule) (rules []*ast.Rule) {
	for _, r := range p.reads[rule].reads {
		rules = append(rules, r.mayReach...)
	}
	return rules
}

// isSwitchedOff reports whether a rule starts with tests of the parameters alone, and they fail.
// A compiled body is evaluated in order, so the rest is then never reached.
func (p *program) isSwitchedOff(ctx context.Context, rule *ast.Rule, params *ast.Term) bool {
	if len(rule.Head.Args) > 0 {
		return false
	}
	isMoreThanTests := func(other *ast.Rule) bool { return p.leadingTests(other) != math.MaxInt }
	throughTests := func(other *ast.Rule) []*ast.Rule {
		if isMoreThanTests(other) { // which settles it, whatever lies behind
			return nil
		}
		return p.mayReach(other)
	}
	tests := min(len(rule.Body), p.leadingTests(rule))
	for _, r := range p.reads[rule].reads {
		if r.step < tests && slices.ContainsFunc(reach(r.mayReach, throughTests), isMoreThanTests) {
			tests = r.step
		}
	}
	if tests == 0 {
		return false
	}
	input := ast.NewObject(ast.Item(paramsKey, params))
	stopAtFirst := func(topdown.QueryResult) error { return errors.New("the tests pass") }
	return p.solve(ctx, topdown.NewQuery(rule.Body[:tests]), input, stopAtFirst) == nil
}

// leadingTests returns how many steps at the start of a rule read only parameters and rules, and
// call only cheap operators. It is math.MaxInt if all do.
func (p *program) leadingTests(rule *ast.Rule) int {
	tests := p.reads[rule].firstCall
	for _, r := range p.reads[rule].reads {
		if isField(r.ref) || r.ref.HasPrefix(ast.DefaultRootRef) && !p.isRule(r.ref) {
			tests = min(tests, r.step)
		}
	}
	return tests
}
