package policy

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/util"

	"github.com/policy-registrar/registrar/hooks"
)

// checkData holds the data and the parameters to what the policies that are on do with them, and
// notes the data's shapes. In Rego, a rule whose data is missing or of the wrong type denies nothing.
func (p *program) checkData(ctx context.Context, src *sources, configured map[string]Config, loaded []hooks.Hook) error {
	data, digests := newRoot(ast.DefaultRootRef, src.data), map[string]string{}
	src.found.shapes, src.found.libraryParams = map[string]shape{}, map[string]paramsInForce{}
	var live []*ast.Rule
	var errs []error
	for _, hook := range loaded {
		name := hook.Name
		if src.library[name] && hook.Mode != hooks.Off && configured[name].ParamOrigins != nil {
			src.found.libraryParams[name] = paramsInForce{configured[name], hook.Params}
		}
		switch {
		case hook.Mode == hooks.Off || src.library[name] && len(configured[name].Params) == 0:
			continue
		case hook.Params == nil: // they have failed, perhaps for want of data
			live = append(live, p.neededBy(p.rulesNamed(name, defaultsRule))...)
			continue
		}
		t := p.newTracer(ctx, name, data, util.MustUnmarshalJSON(hook.Params))
		roots := p.rulesNamed(name, slices.Concat(answerRules, []string{defaultsRule, editsExemptRule})...)
		for _, rule := range withElse(roots) {
			t.follow(rule, nil)
		}
		errs = append(errs, configured[name].withOrigins(errors.Join(t.params.misfits(), t.params.misspeltKeys())), t.unknownFields())
		digests[name] = src.digestOf(slices.Collect(maps.Keys(t.results)))
		if !src.library[name] { // nobody can edit the library to say that a change is meant; see keepsLibraryParamsOf
			src.noteParamShapes(name, configured[name], t.params, digests)
		}

		reached := reach(roots, func(rule *ast.Rule) []*ast.Rule {
			if t.isOff(rule) {
				return nil
			}
			return p.reads[rule].needs
		})
		live = append(live, slices.DeleteFunc(reached, t.isOff)...)
	}
	maps.Copy(src.found.shapes, shapesOf(data, digests))
	for _, read := range p.dataReads(live) {
		value, _ := lookUp(src.data, read.path())
		src.found.Data = append(src.found.Data, DataUse{Ref: read.ref.String(), File: read.at.File, Line: read.at.Row, Exists: read.hasRules || value != nil})
		errs = append(errs, src.checkPresent(read, data))
	}
	return errors.Join(append(errs, data.misfits(), data.misspeltKeys())...)
}

// newTracer takes parameters with encoding/json's types.
func (p *program) newTracer(ctx context.Context, policy string, data *place, params any) *tracer {
	return &tracer{
		program: p, policy: policy, data: data, params: newRoot(paramsRef, params),
		isOff:   p.switchedOffBy(ctx, ast.NewTerm(ast.MustInterfaceToValue(params))),
		results: map[*ast.Rule]map[string]origins{}, canExist: map[fieldRead]bool{},
	}
}

// switchedOffBy returns isSwitchedOff for some parameters, with a memory of its answers.
func (p *program) switchedOffBy(ctx context.Context, params *ast.Term) func(*ast.Rule) bool {
	known := map[*ast.Rule]bool{}
	return func(rule *ast.Rule) bool {
		if _, isKnown := known[rule]; !isKnown {
			ctx, cancel := context.WithTimeout(ctx, hooks.DefaultTimeout)
			defer cancel()
			known[rule] = p.isSwitchedOff(ctx, rule, params)
		}
		return known[rule]
	}
}
