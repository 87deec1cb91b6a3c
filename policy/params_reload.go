package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// noteParamShapes adds a policy's parameters to the shapes that a reload must keep. digests is as for shapesOf.
func (src *sources) noteParamShapes(policy string, config Config, params *place, digests map[string]string) {
	shapes := shapesOf(params, digests)
	for key, top := range params.children {
		name, isName := key.(ast.String)
		if !isName {
			continue
		}
		_, isSet := config.Params[string(name)]
		// Whoever edits a block edits the configuration, so only what a file gives or has dropped is held to its shape.
		isFree := config.ParamOrigins == nil || isSet && config.ParamOrigins[string(name)] == ""
		for _, p := range top.all() {
			s := shapes[p.ref.String()]
			s.isFree = isFree
			if p == top { // a default would hide that the key is gone
				s.isEverywhere, s.isNowhere = isSet, !isSet
			}
			src.found.shapes[fmt.Sprintf("%s of policy %q", p.ref, policy)] = s
		}
	}
}

// paramsInForce are a policy's parameters as they were given, and as a JSON object with its defaults.
type paramsInForce struct {
	given        Config
	withDefaults json.RawMessage
}

func (p paramsInForce) values() (values map[string]json.RawMessage) {
	_ = json.Unmarshal(p.withDefaults, &values) // the load has made it
	return values
}

// keepsLibraryParamsOf fails if a file has dropped a key, so that a default would change what a policy does.
// A YAML file that is cut off between two keys is valid, and looks just so.
func (f Findings) keepsLibraryParamsOf(before Findings) error {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(f.libraryParams)) {
		was, is := before.libraryParams[name], f.libraryParams[name]
		oldValues, newValues := was.values(), is.values()
		for _, key := range slices.Sorted(maps.Keys(was.given.ParamOrigins)) {
			if _, isGiven := is.given.Params[key]; !isGiven && !bytes.Equal(oldValues[key], newValues[key]) {
				errs = append(errs, fmt.Errorf("%s: %q would be lost, and policy %q would take its default. If that is meant, set it to %s",
					was.given.ParamOrigins[key], key, name, newValues[key]))
			}
		}
	}
	return errors.Join(errs...)
}
