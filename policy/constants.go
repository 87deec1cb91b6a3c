package policy

import (
	"context"
	"slices"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/support/overrun"
)

// A constant is a rule that reads only parameters and data, so that it has one value for all services.
// The load computes those that a policy needs. One that fails or passes a limit is left to each evaluation
// that comes to it, which then fares as in plain OPA.

// A load gives constantTimeout to one constant, and loadTimeout to all.
const constantTimeout = 3 * hooks.DefaultTimeout

// constantBudget is what the constants of one load have used.
type constantBudget struct {
	took  time.Duration
	bytes int64
}

// constantFinder computes the constants of one policy.
type constantFinder struct {
	*program
	input ast.Value
	found *constants
	// isKept has an entry for each path that has been looked at.
	isKept map[string]bool
	// scratch has the rules that earlier constants have needed.
	scratch topdown.VirtualCache
}

// constantsOf computes the constants that a policy's other rules read. Those that only constants read are not kept.
func (p *program) constantsOf(ctx context.Context, policy string, params *ast.Term) *constants {
	f := &constantFinder{
		program: p, input: ast.NewObject(ast.Item(paramsKey, params)),
		found: newConstants(), isKept: map[string]bool{}, scratch: topdown.NewVirtualCache(),
	}
	isOff := p.switchedOffBy(ctx, params)
	reach(p.rulesNamed(policy, answerRules...), func(rule *ast.Rule) []*ast.Rule {
		path := p.cachePathOf(rule)
		key := path.String()
		if _, isKnown := f.isKept[key]; !isKnown {
			f.isKept[key] = f.keep(ctx, path)
		}
		if f.isKept[key] || isOff(rule) {
			return nil
		}
		return slices.SortedFunc(slices.Values(p.reads[rule].needs), byLocation)
	})
	return f.found
}

// cachePathOf returns where OPA caches the value that a rule gives a part of: a rule p.a.b is a part of p if there is a p[key].
func (p *program) cachePathOf(rule *ast.Rule) ast.Ref {
	path, node := rule.Ref().GroundPrefix(), p.compiler.RuleTree
	for i, key := range path {
		if node = node.Child(key.Value); node != nil && len(node.Values) > 0 {
			return path[:i+1]
		}
	}
	return path
}

// keep reports whether the rules at a path are a constant, and its value is now among those found.
func (f *constantFinder) keep(ctx context.Context, path ast.Ref) bool {
	rules := f.rulesAt(path)
	if slices.ContainsFunc(rules, f.mustRunOnDemand) {
		return false
	}
	prints := false
	for _, rule := range reach(rules, f.mayReach) {
		if slices.ContainsFunc(f.reads[rule].reads, func(r read) bool { return isField(r.ref) }) {
			return false
		}
		prints = prints || f.reads[rule].prints
	}
	value, err := f.compute(ctx, path)
	if err != nil || !f.budget.admit(value, f.memoryLimit) {
		f.scratch = topdown.NewVirtualCache() // OPA caches what it has found up to a failure
		return false
	}
	f.found.put(path, value, prints)
	return true
}

// mustRunOnDemand is true for a function, and for a rule that gives an answer, since a [factTracer] follows those.
func (p *program) mustRunOnDemand(rule *ast.Rule) bool {
	return len(rule.Head.Args) > 0 || slices.Contains(answerRules, ruleName(rule)) || p.takesKeyToData(rule)
}

// takesKeyToData reports whether a key that a reader gives to a rule becomes a key into data. There the number 80
// finds the key "80", which it would not in the rule's whole value. Such a lookup is quick as it is.
func (p *program) takesKeyToData(rule *ast.Rule) bool {
	keys := ast.NewTerm(keysOf(rule)).Vars()
	return slices.ContainsFunc(p.reads[rule].reads, func(r read) bool {
		return r.ref.HasPrefix(ast.DefaultRootRef) && slices.ContainsFunc(r.ref[1:], func(key *ast.Term) bool {
			name, isVar := key.Value.(ast.Var)
			return isVar && keys.Contains(name)
		})
	})
}

// compute returns nil for a rule that is undefined.
func (f *constantFinder) compute(ctx context.Context, path ast.Ref) (value *ast.Term, err error) {
	ctx, cancel := context.WithTimeout(ctx, min(constantTimeout, loadTimeout-f.budget.took))
	defer cancel()
	defer func(start time.Time) { f.budget.took += time.Since(start) }(time.Now())
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	// The value is taken from the cache, since a result counts as if it were written out.
	cache, ask := f.scratch, ast.NewBody(ast.NewExpr(ast.NewTerm(path)))
	body := ast.NewBody(ast.Equality.Expr(ast.VarTerm("asked"), ast.ArrayComprehensionTerm(ast.BooleanTerm(true), ask)))
	run := func() (*ast.Term, error) {
		err := f.solve(ctx, topdown.NewQuery(body).WithVirtualCache(cache), f.input, func(topdown.QueryResult) error { return nil })
		value, _ := cache.Get(path)
		return value, err
	}
	code := overrun.Code{Name: path.String(), Digest: string(f.digest)}
	err = overrun.Do(func(job *overrun.Job) (err error) {
		value, err = overrun.Call(ctx, job, code, f.input.String, run)
		return err
	})
	return value, err
}

// admit counts a value, which may be nil, unless all would then hold more than limit.
func (b *constantBudget) admit(value *ast.Term, limit int64) bool {
	if value == nil {
		return true
	}
	bytes := b.bytes + heldBy(value, map[ast.Value]bool{})
	if bytes > limit {
		return false
	}
	b.bytes = bytes
	return true
}

// heldBy estimates the memory of a value. A collection that stands in many places counts once.
func heldBy(term *ast.Term, counted map[ast.Value]bool) int64 {
	const termBytes = 64
	bytes := termBytes + lengthOf(term)
	add := func(part *ast.Term) { bytes += heldBy(part, counted) }
	switch value := term.Value.(type) {
	case ast.Number:
		bytes += int64(len(value))
	case ast.Object, ast.Set, *ast.Array:
		if counted[value] {
			break
		}
		counted[value] = true
		forEachItem(term, add)
		if object, isObject := value.(ast.Object); isObject {
			object.Foreach(func(key, member *ast.Term) { add(key); add(member) })
		}
	}
	return bytes
}
