package policy

import (
	"context"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
)

// reading is how much of a service's checks a rule can see.
type reading int

const (
	readsNoChecks reading = iota
	countsChecks
	readsChecks
)

// readings has the deny and warn rules of one policy.
type readings map[*ast.Rule]reading

var checksRef = ast.MustParseRef("input.service.checks")

// basisOf says of each message whether it rests on a guess: it does unless a rule that
// cannot see the definition of a check has given it.
func (ph *phase) basisOf(ctx context.Context, in *hooks.Input, messages []string) (map[string]model.Basis, error) {
	known := readsNoChecks
	if len(in.Service.Checks) == in.GuessedChecks {
		known = countsChecks // no check has been added or rejected for the sake of a guess
	}
	tracer := factTracer{rules: map[*ast.Rule]bool{}, basis: map[string]model.Basis{}}
	basis := model.BasisFact
	for rule, reads := range ph.readings() {
		if reads > known {
			basis = model.BasisGuess
		} else if rule.Head.Key != nil {
			tracer.rules[rule] = true
		}
	}
	for _, message := range messages {
		tracer.basis[message] = basis
	}
	if basis == model.BasisFact || len(messages) == 0 || len(tracer.rules) == 0 {
		return tracer.basis, nil
	}
	_, err := ph.evaluate(ctx, in, tracer)
	return tracer.basis, err
}

// factTracer marks the messages that some rules give as facts.
type factTracer struct {
	rules map[*ast.Rule]bool
	basis map[string]model.Basis
}

func (factTracer) Enabled() bool { return true }

func (factTracer) Config() topdown.TraceConfig { return topdown.TraceConfig{} }

func (t factTracer) TraceEvent(event topdown.Event) {
	rule, _ := event.Node.(*ast.Rule)
	if event.Op != topdown.ExitOp || !t.rules[rule] {
		return
	}
	item, _ := ast.JSON(event.Plug(rule.Head.Key).Value) // a rule that has ended has bound its key
	if object, ok := item.(map[string]any); ok {
		item = object["msg"]
	}
	if message, ok := item.(string); ok {
		t.basis[message] = model.BasisFact
	}
}

func (p *program) readingsOf(policy string) readings {
	found, seen := readings{}, readings{}
	for _, module := range p.policies[policy] {
		for _, rule := range module.Rules {
			if name := ruleName(rule); name == "deny" || name == "warn" {
				found[rule] = p.readingOf(rule, seen)
			}
		}
	}
	return found
}

// readingOf covers a rule and all that it refers to. Rego has no recursion.
func (p *program) readingOf(rule *ast.Rule, seen readings) reading {
	if reads, ok := seen[rule]; ok {
		return reads
	}
	reads := p.ownReading(rule)
	for branch := rule; branch != nil; branch = branch.Else {
		for dependency := range p.compiler.Graph.Dependencies(branch) {
			reads = max(reads, p.readingOf(dependency.(*ast.Rule), seen))
		}
	}
	seen[rule] = reads
	return reads
}

// ownReading looks for the key "checks". Where that is not part of a path from input or
// data, as in s.checks or object.get(s, "checks", []), it is taken to be the service's.
func (p *program) ownReading(rule *ast.Rule) (reads reading) {
	// The compiler turns count(input.service.checks) into v = input.service.checks; count(v).
	counted := ast.NewVarSet()
	ast.WalkExprs(rule, func(expr *ast.Expr) bool {
		if expr.IsCall() && expr.Operator().Equal(ast.Count.Ref()) {
			v, isVar := expr.Operand(0).Value.(ast.Var)
			if _, isAuthors := p.compiler.RewrittenVars[v]; isVar && v.IsGenerated() && !isAuthors {
				counted.Add(v)
			}
		}
		return false
	})
	ast.NewGenericVisitor(func(node any) (skip bool) {
		switch node := node.(type) {
		case *ast.Expr:
			if node.IsEquality() && checksRef.Equal(node.Operand(1).Value) {
				if v, ok := node.Operand(0).Value.(ast.Var); ok && counted.Contains(v) {
					reads = max(reads, countsChecks)
					return true
				}
			}
		case ast.Ref:
			path := node.GroundPrefix()
			return ast.RootDocumentNames.Contains(node[0]) && !path.HasPrefix(checksRef) && !checksRef.HasPrefix(path)
		case ast.String:
			if node == "checks" {
				reads = readsChecks
			}
		}
		return false
	}).Walk(rule)
	return reads
}
