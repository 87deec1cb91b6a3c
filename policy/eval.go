package policy

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
	"github.com/open-policy-agent/opa/v1/topdown/print"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/support/overrun"
)

func (p *program) hook(
	ctx context.Context, name string, config Config, limits hooks.Limits, maker *constantMaker,
) (hooks.Hook, error) {
	hook := hooks.Hook{Name: name, Kind: hooks.Policy, Settings: config.Settings}
	hook.RunsWithoutNode = true // see unreadWatch
	params, err := p.params(ctx, name, config.Params)
	if err != nil {
		return hook, config.withOrigins(err)
	}
	plain, err := ast.JSON(params.Value)
	if err == nil {
		hook.Params, err = json.Marshal(plain)
	}
	if err != nil {
		return hook, err
	}
	hook.Digest = fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, p.digest, params)))

	hook.LabelNames = p.labelNames(name, params)
	hook.NeverClaims = len(p.rulesOf(name, []string{claimsRule})) == 0
	mutator, err := p.phase(ctx, name, mutateRules, params, limits)
	if err != nil {
		return hook, err
	}
	if mutator != nil {
		hook.Mutator = mutator
	}
	v, err := p.strictValidator(ctx, name, params, limits)
	if err != nil {
		return hook, err
	}
	phases := slices.DeleteFunc([]*phase{mutator, v.rest, v.firm, v.unwaivable}, func(ph *phase) bool { return ph == nil })
	hook.ReadsOnlyListing = !slices.ContainsFunc(phases, (*phase).readsUnlisted)
	if config.Mode != hooks.Off {
		constants := maker.constantsOf(ctx, name, params)
		for _, ph := range phases {
			ph.query.constants = constants
		}
	}
	hook.EditsExempt, err = p.editsExempt(ctx, name, params)
	if v.firm != nil || v.unwaivable != nil {
		// A chain asks a hook about an exempt service only if the hook may claim, or edits such services.
		hook.Validator, hook.NeverClaims = v, hook.NeverClaims && hook.EditsExempt
	} else if v.rest != nil {
		hook.Validator = v.rest
	}
	return hook, err
}

// editsExempt evaluates the rule of that name, which may depend on the parameters and on nothing else of the input.
func (p *program) editsExempt(ctx context.Context, policy string, params *ast.Term) (bool, error) {
	rules := p.rulesNamed(policy, editsExemptRule)
	if len(rules) == 0 {
		return false, nil
	}
	if fields := p.fieldsOf(ctx, rules, params); len(fields) > 0 {
		const message = "%s is evaluated at load, so it can read input.params and not %s"
		return false, errorAt(rules[0].Location, message, editsExemptRule, fields[0])
	}
	answer, err := p.evaluateOnce(ctx, policy, editsExemptRule, ast.NewObject(ast.Item(paramsKey, params)))
	edits, isBoolean := answer.(bool)
	if answer != nil && !isBoolean {
		return false, errorAt(rules[0].Location, "%s must be true or false", editsExemptRule)
	}
	return edits, err
}

// phase returns nil if the policy has none of the rules.
func (p *program) phase(
	ctx context.Context, policy string, rules []string, params *ast.Term, limits hooks.Limits,
) (*phase, error) {
	read := readValidation
	if slices.Equal(rules, mutateRules) {
		read = readMutation
	}
	rules = p.rulesOf(policy, rules)
	if len(rules) == 0 {
		return nil, nil
	}
	q, err := p.prepare(policy, rules)
	if err != nil {
		return nil, err
	}
	refs := p.inputRefsOf(ctx, p.rulesNamed(policy, rules...), params)
	fields := fieldsAmong(refs)
	decisive := fields
	if slices.ContainsFunc(fields, func(field ast.Ref) bool { return field.Equal(checkCountRef) }) {
		isWarning := func(rule string) bool { return rule == "warn" }
		decisive = p.fieldsOf(ctx, p.rulesNamed(policy, slices.DeleteFunc(slices.Clone(rules), isWarning)...), params)
	}
	readings := sync.OnceValue(func() readings { return p.readingsOf(policy, rules) })
	lookups := sync.OnceValue(func() map[ast.Var]*ast.Term { return p.lookupsIn(p.rulesNamed(policy, rules...)) })
	return &phase{
		query: q, read: read, params: params, limits: limits, memo: newMemo(p.memoFieldsOf(p.rulesNamed(policy, rules...), fields)),
		decisive: decisive, probePaths: probePathsAmong(refs), readings: readings, lookups: lookups,
	}, nil
}

// evaluateOnce returns the value of one rule at load, or nil if there is none.
func (p *program) evaluateOnce(ctx context.Context, policy, rule string, input ast.Value) (any, error) {
	if len(p.rulesOf(policy, []string{rule})) == 0 {
		return nil, nil
	}
	q, err := p.prepare(policy, []string{rule})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	code := overrun.Code{Name: policy + "." + rule, Digest: string(p.digest)}
	run := func() (map[string]any, error) { return q.run(ctx, input, nil, nil) }
	var values map[string]any
	err = overrun.Do(func(job *overrun.Job) (err error) {
		values, err = overrun.Call(ctx, job, code, input.String, run)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("policy %q, rule %s: %w", policy, rule, err)
	}
	return values[rule], nil
}

// phase is the mutate or the validate half of a policy.
type phase struct {
	query  query
	read   func(values map[string]any, limits hooks.Limits) (answer, error)
	params *ast.Term
	limits hooks.Limits
	memo   *memo
	// decisive are the fields of the memo, less the number of checks if only warnings read that.
	decisive   []ast.Ref
	probePaths []model.ProbePath
	// readings is called only for an input that is not fully known, as in an audit.
	readings func() readings
	// lookups is called only for an input with unread fields.
	lookups func() map[ast.Var]*ast.Term
}

func (ph *phase) Mutate(ctx context.Context, in *hooks.Input) (hooks.Mutation, error) {
	said, err := ph.answer(ctx, in)
	return said.mutation, err
}

// ProbePaths implements [hooks.ProbeReader].
func (ph *phase) ProbePaths() []model.ProbePath { return ph.probePaths }

func (ph *phase) Validate(ctx context.Context, in *hooks.Input) (hooks.Validation, error) {
	said, err := ph.answer(ctx, in)
	v := said.validation
	if err == nil && len(v.Deny)+len(v.Warn) > 0 && (in.GuessedChecks > 0 || hasUnknownCaller(in)) {
		v.Basis, err = ph.basisOf(ctx, in, slices.Concat(v.Deny, v.Warn))
	}
	return v, err
}

// answer evaluates the rules, unless the memo has what they say. The memo keeps
// no failure, and is passed over for a caller who wants what the policy prints.
func (ph *phase) answer(ctx context.Context, in *hooks.Input) (answer, error) {
	shared, err := hooks.Derive(in, convertInput)
	if err != nil {
		return answer{}, err
	}
	unread := model.UnreadIn(in.Request)
	key := ph.memo.keyOf(shared).without(unread)
	if said, found := ph.memo.get(key, shared); found && in.Print == nil {
		return said.clone(), ctx.Err()
	}
	watched, endpoint := watchEndpoint(shared, ph.memo.fields.endpoint)
	values, err := ph.evaluateWatched(ctx, in, watched, unread)
	if endpoint.isRead {
		key = ph.memo.withEndpoint(key, shared)
	}
	if err != nil {
		return answer{}, err
	}
	said, err := ph.read(values, ph.limits)
	if err == nil {
		ph.memo.put(key, said)
	}
	return said.clone(), err
}

func (ph *phase) evaluate(ctx context.Context, in *hooks.Input, tracer topdown.QueryTracer) (map[string]any, error) {
	shared, err := hooks.Derive(in, convertInput)
	if err != nil {
		return nil, err
	}
	return ph.evaluateAs(ctx, in, shared, tracer)
}

// evaluateAs takes the input as it is converted.
func (ph *phase) evaluateAs(ctx context.Context, in *hooks.Input, shared sharedInput, tracer topdown.QueryTracer) (map[string]any, error) {
	var printer print.Hook
	if in.Print != nil {
		printer = printFunc(in.Print)
	}
	values, err := ph.query.run(ctx, shared.with(ph.params), printer, tracer)
	for rule, value := range values {
		if list, ok := value.([]any); ok && len(list) == 0 && rule != "set" {
			delete(values, rule)
		}
	}
	return values, err
}

type printFunc func(string)

func (f printFunc) Print(ctx print.Context, line string) error {
	f(errorAt(ctx.Location, "%s", line).Error())
	return nil
}
