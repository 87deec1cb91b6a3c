package policy

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/metrics"
	"github.com/open-policy-agent/opa/v1/rego"
	"github.com/open-policy-agent/opa/v1/topdown"
	"github.com/open-policy-agent/opa/v1/topdown/print"
	"github.com/open-policy-agent/opa/v1/util"

	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/support/overrun"
)

// undefinedText is what a template string gives for a value that does not exist.
const undefinedText = "<undefined>"

func (p *program) hook(ctx context.Context, name string, config Config, limits hooks.Limits) (hooks.Hook, error) {
	hook := hooks.Hook{Name: name, Kind: hooks.Policy, Settings: config.Settings}
	params, err := p.params(ctx, name, config.Params)
	if err != nil {
		return hook, err
	}
	plain, err := ast.JSON(params.Value)
	if err == nil {
		hook.Params, err = json.Marshal(plain)
	}
	if err != nil {
		return hook, err
	}
	hook.Digest = fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, p.digest, params)))

	hook.NeverClaims = len(p.rulesOf(name, []string{claimsRule})) == 0
	if rules := p.rulesOf(name, mutateRules); len(rules) > 0 {
		q, err := p.prepare(ctx, name, rules)
		if err != nil {
			return hook, err
		}
		hook.Mutator = &phase{query: q, params: params, limits: limits}
	}
	if rules := p.rulesOf(name, validateRules); len(rules) > 0 {
		q, err := p.prepare(ctx, name, rules)
		if err != nil {
			return hook, err
		}
		hook.Validator = &phase{query: q, params: params, limits: limits, readings: sync.OnceValue(func() readings { return p.readingsOf(name) })}
	}
	return hook, nil
}

// query evaluates some rules of one policy.
type query struct{ prepared rego.PreparedEvalQuery }

func (p *program) prepare(ctx context.Context, policy string, rules []string) (query, error) {
	// A comprehension gives an empty list, rather than no result at all, for an undefined rule.
	var body strings.Builder
	for _, rule := range rules {
		fmt.Fprintf(&body, "%s_ = [x | x = %s]\n", rule, p.policies[policy][0].Package.Path.Append(ast.StringTerm(rule)))
	}
	prepared, err := rego.New(rego.Query(body.String()), rego.Compiler(p.compiler), rego.Store(p.store),
		rego.StrictBuiltinErrors(true), rego.EnablePrintStatements(true)).PrepareForEval(ctx)
	return query{prepared}, explainErrors(err)
}

// run returns the value of each rule that is defined. Sets come as sorted lists.
func (q query) run(ctx context.Context, input ast.Value, options ...rego.EvalOption) (map[string]any, error) {
	// Without a Cancel of ours, OPA starts a goroutine for every evaluation.
	cancel := topdown.NewCancel()
	defer context.AfterFunc(ctx, cancel.Cancel)()
	results, err := q.prepared.Eval(ctx, append(options, rego.EvalParsedInput(input), rego.EvalSortSets(true),
		rego.EvalExternalCancel(cancel), rego.EvalMetrics(metrics.NoOp()))...)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if failure, ok := errors.AsType[*topdown.Error](err); ok {
		return nil, errorAt(failure.Location, "%s", failure.Message)
	} else if err != nil {
		return nil, err
	}
	if len(results) != 1 {
		return nil, fmt.Errorf("the policy gave %d results, not one", len(results))
	}
	values := map[string]any{}
	for name, binding := range results[0].Bindings {
		if list, _ := binding.([]any); len(list) > 0 {
			values[strings.TrimSuffix(name, "_")] = list[0]
		}
	}
	return values, nil
}

// evaluateOnce returns the value of one rule at load, or nil if there is none.
func (p *program) evaluateOnce(ctx context.Context, policy, rule string, input ast.Value) (any, error) {
	if len(p.rulesOf(policy, []string{rule})) == 0 {
		return nil, nil
	}
	q, err := p.prepare(ctx, policy, []string{rule})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*hooks.DefaultTimeout)
	defer cancel()
	code := overrun.Code{Name: policy + "." + rule, Digest: string(p.digest)}
	text := fmt.Sprint(input)
	identify := func() string { return text }
	var values map[string]any
	err = overrun.Do(func(job *overrun.Job) (err error) {
		values, err = overrun.Call(ctx, job, code, identify, func() (map[string]any, error) { return q.run(ctx, input) })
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
	params *ast.Term
	limits hooks.Limits
	// readings is set for the validate half. Only an audit calls it.
	readings func() readings
}

func (ph *phase) Mutate(ctx context.Context, in *hooks.Input) (hooks.Mutation, error) {
	values, err := ph.evaluate(ctx, in)
	if err != nil {
		return hooks.Mutation{}, err
	}
	pruneEmpty(values)
	if len(values) == 0 {
		return hooks.Mutation{}, nil
	}
	for _, rule := range mutateRules {
		if holdsUndefined(values[rule]) {
			return hooks.Mutation{}, undefinedError(rule)
		}
	}
	answer, err := json.Marshal(values)
	if err != nil {
		return hooks.Mutation{}, err
	}
	return hooks.ParseMutation(answer, ph.limits)
}

func (ph *phase) Validate(ctx context.Context, in *hooks.Input) (hooks.Validation, error) {
	values, err := ph.evaluate(ctx, in)
	if err != nil || len(values) == 0 {
		return hooks.Validation{}, err
	}
	if claims, ok := values[claimsRule]; ok {
		if holdsUndefined(claims) {
			return hooks.Validation{}, undefinedError(claimsRule)
		}
		values["claims"] = claims
		delete(values, claimsRule)
	}
	answer, err := json.Marshal(values)
	if err != nil {
		return hooks.Validation{}, err
	}
	v, err := hooks.ParseValidation(answer, ph.limits)
	if err == nil && in.GuessedChecks > 0 {
		v.Basis, err = ph.basisOf(ctx, in, slices.Concat(v.Deny, v.Warn))
	}
	return v, err
}

// sharedInput is the hook input without parameters, converted once for all policies.
type sharedInput [][2]*ast.Term

func convertInput(in *hooks.Input) (sharedInput, error) {
	data, err := in.JSON(nil)
	if err != nil {
		return nil, err
	}
	var document map[string]any
	if err := util.UnmarshalJSON(data, &document); err != nil {
		return nil, err
	}
	delete(document, "params")
	var items sharedInput
	for name, member := range document {
		value, err := ast.InterfaceToValue(member)
		if err != nil {
			return nil, err
		}
		items = append(items, ast.Item(ast.StringTerm(name), ast.NewTerm(value)))
	}
	return items, nil
}

func (ph *phase) evaluate(ctx context.Context, in *hooks.Input, options ...rego.EvalOption) (map[string]any, error) {
	shared, err := hooks.Derive(in, convertInput)
	if err != nil {
		return nil, err
	}
	input := ast.NewObject(shared...)
	input.Insert(ast.StringTerm("params"), ph.params)
	if in.Print != nil {
		options = append(options, rego.EvalPrintHook(printFunc(in.Print)))
	}
	values, err := ph.query.run(ctx, input, options...)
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

// pruneEmpty removes the empty objects that rules leave when they do not fire.
func pruneEmpty(object map[string]any) {
	for name, value := range object {
		if inner, ok := value.(map[string]any); ok {
			pruneEmpty(inner)
			if len(inner) == 0 {
				delete(object, name)
			}
		}
	}
}

func undefinedError(rule string) error {
	return fmt.Errorf("%s holds %s: a template string used a value that does not exist", rule, undefinedText)
}

func holdsUndefined(value any) bool {
	switch value := value.(type) {
	case string:
		return strings.Contains(value, undefinedText)
	case []any:
		for _, item := range value {
			if holdsUndefined(item) {
				return true
			}
		}
	case map[string]any:
		for name, item := range value {
			if holdsUndefined(name) || holdsUndefined(item) {
				return true
			}
		}
	}
	return false
}
