package cases

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"

	"github.com/hashicorp/hcl/v2"
	ctyjson "github.com/zclconf/go-cty/cty/json"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/probe"
	"github.com/policy-registrar/registrar/internal/support/suggest"
)

// answer is what a case says that one probe has found.
type answer struct {
	// code is nil for the one of success, which depends on the kind of probe.
	code            *int
	output, failure string
}

// prober is an admitter that knows its probes, as a chain of hooks does.
type prober interface {
	Probes() []model.Probe
	ProbesOf(model.Request) []model.Probe
}

// answersIn keeps JSON as text, so that a long number reaches hooks whole.
func answersIn(a *hcl.Attribute) (map[string]answer, error) {
	if _, diagnostics := config.Object(a); a == nil || diagnostics.HasErrors() {
		return nil, config.Errors(diagnostics)
	}
	value, _ := a.Expr.Value(nil) // config.Object has done all three
	data, _ := ctyjson.Marshal(value, value.Type())
	var byName map[string]json.RawMessage
	_ = json.Unmarshal(data, &byName)

	answers := map[string]answer{}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		var err error
		if answers[name], err = readAnswer(byName[name]); err != nil {
			return nil, fmt.Errorf("%s.%s: %w", a.Name, name, err)
		}
	}
	return answers, nil
}

func readAnswer(data json.RawMessage) (a answer, _ error) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(data, &fields) != nil || len(fields) == 0 {
		return a, errors.New(`it must be an object such as { code = 200, output = "…" } or { error = "…" }`)
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		switch value := fields[name]; name {
		case "code":
			if json.Unmarshal(value, &a.code) != nil || a.code == nil || *a.code < 0 || *a.code > 999 {
				return a, errors.New("code must be a whole number: an HTTP status, or an exit status")
			}
		case "output":
			if json.Unmarshal(value, &a.output) != nil {
				return a, errors.New("output must be text; for another value, use json")
			}
		case "json":
			if fields["output"] != nil {
				return a, errors.New("give output or json, since each follows from the other")
			}
			a.output = string(value)
		case "error":
			if json.Unmarshal(value, &a.failure) != nil || a.failure == "" || len(fields) > 1 {
				return a, errors.New("error must be text, and stand alone: a probe that fails has no code and no output")
			}
		default:
			hint := cmp.Or(suggest.Hint(name, []string{"code", "output", "json", "error"}), "; there are code, output, json and error")
			return a, fmt.Errorf("a result has no field %q%s", name, hint)
		}
	}
	return a, nil
}

// resultsFor turns answers into what hooks get. It fails for one that they would never get about this service.
// A probe that the admitter lacks is taken on trust, since a release or a member may define it.
func resultsFor(answers map[string]answer, admitter model.Admitter, req model.Request) (model.ProbeResults, error) {
	var names []string
	var covering []model.Probe
	if chain, ok := admitter.(prober); ok {
		for _, p := range chain.Probes() {
			names = append(names, p.Name)
		}
		req.Environment.Node.Address = cmp.Or(req.Environment.Node.Address, "node") // a running node has one
		covering = chain.ProbesOf(req)
	}
	results := model.ProbeResults{}
	for _, name := range slices.Sorted(maps.Keys(answers)) {
		var asked model.Probe
		var err error
		if i := slices.IndexFunc(covering, func(p model.Probe) bool { return p.Name == name }); i >= 0 {
			asked = covering[i]
		} else if slices.Contains(names, name) {
			return nil, fmt.Errorf("probes.%s: that probe does not cover the service %q, so hooks would never see its result", name, req.Service.Name)
		} else if hint := suggest.Hint(name, names); hint != "" {
			return nil, fmt.Errorf("probes.%s: no probe block has that name%s", name, hint)
		}
		if results[name], err = answers[name].resultOf(asked); err != nil {
			return nil, fmt.Errorf("probes.%s: %w", name, err)
		}
	}
	return results, nil
}

// resultOf takes a probe that is filled in, or the zero value for one that is not known.
func (a answer) resultOf(asked model.Probe) (none model.ProbeResult, _ error) {
	code := 0
	if a.code != nil {
		code = *a.code
	} else if asked.HTTP != "" {
		code = http.StatusOK
	}
	switch {
	case a.failure != "":
		return model.ProbeResult{Error: a.failure}, nil
	case asked.Refusal != "":
		return none, fmt.Errorf("for this service that probe gives only an error: %s", asked.Refusal)
	case asked.HTTP != "" && code < http.StatusContinue:
		return none, fmt.Errorf("that probe uses HTTP, and %d is no HTTP status", code)
	case len(asked.Command) > 0 && code > math.MaxUint8:
		return none, fmt.Errorf("that probe runs a command, and %d is no exit status", code)
	}
	return probe.ResultOf(code, []byte(a.output)), nil
}
