package policy

import (
	"errors"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// A collector has OPA evaluate the comprehension [item | body].
type collector func(item *ast.Term, body ast.Body) (*ast.Array, error)

// valueAt returns the whole value of the rules at a path, or nil if it is undefined.
func valueAt(path ast.Ref, rules []*ast.Rule, collect collector) (*ast.Term, error) {
	if isTable(path, rules) {
		return tableAt(path, rules, collect)
	}
	value := ast.VarTerm("value")
	values, err := collect(value, ast.NewBody(ast.Equality.Expr(value, ast.NewTerm(path))))
	if err != nil || values.Len() == 0 {
		return nil, err
	}
	return values.Elem(0), nil
}

// isTable reports whether rules fill an object, all to the same depth, as `owner[name] := team` does.
func isTable(path ast.Ref, rules []*ast.Rule) bool {
	depth, kind := len(rules[0].Ref()), rules[0].Head.RuleKind()
	return depth > len(path) && !slices.ContainsFunc(rules, func(rule *ast.Rule) bool {
		return len(rule.Ref()) != depth || rule.Head.RuleKind() != kind || rule.Default || rule.Else != nil
	})
}

// tableAt has OPA find the entries, and inserts them itself. OPA would compare each entry's path with all before it, in
// case one lies inside another. That takes quadratic time, and cannot be so in a table.
func tableAt(path ast.Ref, rules []*ast.Rule, collect collector) (*ast.Term, error) {
	table := ast.NewObject()
	for _, rule := range rules {
		isSet, value := rule.Head.RuleKind() == ast.MultiValue, rule.Head.Value
		if isSet {
			value = rule.Head.Key
		}
		entries, err := collect(ast.ArrayTerm(rule.Ref()[len(path):].Append(value)...), rule.Body)
		if err != nil {
			return nil, err
		}
		if entries.Until(func(entry *ast.Term) bool { return !insertEntry(table, entry.Value.(*ast.Array), isSet) }) {
			return nil, errors.New("a key has two values")
		}
	}
	return ast.NewTerm(table), nil
}

// insertEntry takes keys and then a value, or a member if isSet. It is false if the keys have another value.
func insertEntry(table ast.Object, entry *ast.Array, isSet bool) bool {
	last := entry.Len() - 2
	for i := range last {
		table = getOrInsert(table, entry.Elem(i), ast.ObjectTerm()).Value.(ast.Object)
	}
	key, value := entry.Elem(last), entry.Elem(last+1)
	if isSet {
		getOrInsert(table, key, ast.SetTerm()).Value.(ast.Set).Add(value)
		return true
	}
	held := getOrInsert(table, key, value)
	return held == value || held.Equal(value)
}

func getOrInsert(object ast.Object, key, value *ast.Term) *ast.Term {
	if held := object.Get(key); held != nil {
		return held
	}
	object.Insert(key, value)
	return value
}
