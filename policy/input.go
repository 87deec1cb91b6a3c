package policy

import (
	"reflect"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/policy-registrar/registrar/hooks"
)

var paramsKey = ast.StringTerm("params")

// sharedInput is the hook input without parameters, converted once for all policies.
type sharedInput struct {
	document ast.Object
	// from lets the input after an edit keep what the edit has left alone.
	from converted
}

func convertInput(in *hooks.Input) (sharedInput, error) {
	value := reflect.ValueOf(in.Document())
	term, err := termOf(value, hooks.DerivedEarlier[sharedInput](in).from, 0)
	if err != nil {
		return sharedInput{}, err
	}
	return sharedInput{document: term.Value.(ast.Object), from: converted{value, term}}, nil
}

// with returns the input of one policy.
func (s sharedInput) with(params *ast.Term) ast.Object {
	items := make([][2]*ast.Term, 0, 16)
	s.document.Foreach(func(key, value *ast.Term) { items = append(items, ast.Item(key, value)) })
	return ast.NewObject(append(items, ast.Item(paramsKey, params))...)
}
