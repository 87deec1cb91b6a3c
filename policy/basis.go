package policy

import (
	"context"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/admit"
)

// reading is how much of a service's checks a rule can see.
type reading int

const (
	readsNoChecks reading = iota
	countsChecks
	readsChecks
)

// readings has the rules of one phase that give messages, with what each reads through all that it evaluates.
type readings map[*ast.Rule]ruleReading

type ruleReading struct {
	checks reading
	caller bool
}

var (
	checksRef   = ast.MustParseRef("input.service.checks")
	previousRef = ast.MustParseRef("input.previous")
	// callRefs are what only a call to the gateway tells.
	callRefs = []ast.Ref{
		callerRef, previousRef,
		ast.MustParseRef("input.source.attributes.address"), ast.MustParseRef("input.source.attributes.certificate"),
	}
)

// hasUnknownCaller is false for a source that has no caller at all, such as a file.
func hasUnknownCaller(in *hooks.Input) bool {
	return in.Caller == nil && (in.Source.Kind == model.GatewaySource || in.Source.Kind == admit.UnknownSource.Kind)
}

// basisOf says of each message whether it rests on a guess: it does unless a rule has given it
// that can see neither the guessed definition of a check nor that the caller is unknown.
func (ph *phase) basisOf(ctx context.Context, in *hooks.Input, messages []string) (map[string]model.Basis, error) {
	known := readsNoChecks
	if in.GuessedChecks == 0 {
		known = readsChecks
	} else if len(in.Service.Checks) == in.GuessedChecks {
		known = countsChecks // no check has been added or rejected for the sake of a guess
	}
	tracer := factTracer{rules: map[*ast.Rule]bool{}, basis: map[string]model.Basis{}}
	basis := model.BasisFact
	for rule, reads := range ph.readings() {
		if reads.checks > known || reads.caller && hasUnknownCaller(in) {
			basis = model.BasisGuess
		} else if rule.Head.Key != nil {
			tracer.rules[rule] = true
		}
	}
	for _, message := range messages {
		tracer.basis[message] = basis
	}
	if basis == model.BasisFact || len(tracer.rules) == 0 {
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

func (p *program) readingsOf(policy string, ofPhase []string) readings {
	found := readings{}
	givesNoMessages := func(name string) bool { return name != "deny" && name != "warn" && !slices.Contains(strictRules, name) }
	for _, rule := range p.rulesNamed(policy, slices.DeleteFunc(slices.Clone(ofPhase), givesNoMessages)...) {
		for _, needed := range p.neededBy([]*ast.Rule{rule}) {
			reads, sofar := p.reads[needed], found[rule]
			found[rule] = ruleReading{checks: max(sofar.checks, reads.ofChecks()), caller: sofar.caller || reads.ofCaller()}
		}
	}
	return found
}

// ofCaller also counts a value that has the caller as a part, such as the whole input, if the rule names the key.
func (rule *ruleReads) ofCaller() bool {
	return rule.words["caller"] || rule.words["previous"] || slices.ContainsFunc(rule.reads, func(r read) bool {
		return slices.ContainsFunc(callRefs, r.target.HasPrefix)
	})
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
