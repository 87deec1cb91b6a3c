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
	found := readings{}
	for _, rule := range p.rulesNamed(policy, "deny", "warn") {
		for _, needed := range p.neededBy([]*ast.Rule{rule}) {
			found[rule] = max(found[rule], p.reads[needed].ofChecks())
		}
	}
	return found
}

// ofChecks takes the key "checks" into a value that cannot be followed to be the service's.
func (rule *ruleReads) ofChecks() (most reading) {
	if rule.words["checks"] {
		return readsChecks
	}
	for _, r := range rule.reads {
		if r.isCounted && r.target.Equal(checksRef) {
			most = countsChecks
		} else if r.target.HasPrefix(checksRef) {
			return readsChecks
		}
	}
	return most
}
