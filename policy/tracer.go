package policy

import (
	"fmt"
	"maps"

	"github.com/open-policy-agent/opa/v1/ast"
)

// maxCalls bounds how many different calls of one function are followed.
const maxCalls = 64

// tracer follows data and parameters through the rules of one policy: through variables, rules,
// functions and collections. It evaluates nothing, and notes at each place how its values are used.
// What it cannot follow is unknown, and is held against nobody.
type tracer struct {
	*program
	policy       string
	data, params *place
	isOff        func(*ast.Rule) bool
	// results has what each rule that has been reached gives, by its arguments.
	results map[*ast.Rule]map[string]origins
	// canExist says of each field that is read whether any value that comes there can have it.
	canExist map[fieldRead]bool
}

// scope is one body of a rule that is being followed.
type scope struct {
	*tracer
	variables map[ast.Var]origins
	// at is the expression that is being followed.
	at *ast.Location
	// hasFailed is set once a step has failed for every input, so that nothing comes to the next.
	hasFailed bool
}

// follow returns the value of a rule, or for a set one of its members. It is nil for a rule that never has one.
func (t *tracer) follow(rule *ast.Rule, args []origins) origins {
	if t.results[rule] == nil {
		t.results[rule] = map[string]origins{}
	}
	call := fmt.Sprint(args)
	if result, isKnown := t.results[rule][call]; isKnown {
		return result
	}
	t.results[rule][call] = unknown // for a rule that leads back to itself
	if len(t.results[rule]) > maxCalls || t.isOff(rule) {
		return unknown
	}
	s := &scope{tracer: t, variables: map[ast.Var]origins{}, at: rule.Location}
	for i, parameter := range rule.Head.Args {
		if i < len(args) {
			s.unify(parameter, args[i])
		} else {
			s.unify(parameter, unknown)
		}
	}
	if s.body(rule.Body); s.hasFailed {
		t.results[rule][call] = nil
		return nil
	}
	result := rule.Head.Value
	if result == nil {
		result = rule.Head.Key
	}
	t.results[rule][call] = s.term(result)
	return t.results[rule][call]
}

func (s *scope) inner() *scope {
	return &scope{tracer: s.tracer, variables: maps.Clone(s.variables), at: s.at}
}

func (s *scope) body(body ast.Body) {
	for _, expr := range body {
		if s.hasFailed {
			return
		}
		if expr.Location != nil {
			s.at = expr.Location
		}
		if len(expr.With) == 0 { // it may replace what is read
			s.expr(expr)
		}
		s.hasFailed = s.hasFailed && !expr.Negated
	}
}

func (s *scope) expr(expr *ast.Expr) {
	switch terms := expr.Terms.(type) {
	case *ast.Term:
		s.testTruth(s.term(terms))
	case *ast.Every:
		members, keys := s.iterate(s.term(terms.Domain))
		inner := s.inner()
		inner.unify(terms.Value, members)
		if terms.Key != nil {
			inner.unify(terms.Key, keys)
		}
		inner.body(terms.Body)
	case *ast.Not:
		s.inner().body(terms.Body)
	case *ast.LogicalAnd:
		s.inner().body(terms.Lhs)
		s.inner().body(terms.Rhs)
	case *ast.LogicalOr:
		s.inner().body(terms.Lhs)
		s.inner().body(terms.Rhs)
	case []*ast.Term:
		switch {
		case !expr.IsEquality():
			s.call(expr)
		case s.isFree(expr.Operand(1)):
			s.unify(expr.Operand(1), s.term(expr.Operand(0)))
		default:
			s.unify(expr.Operand(0), s.term(expr.Operand(1)))
		}
	}
}

// isFree reports whether a term is a variable without a value.
func (s *scope) isFree(term *ast.Term) bool {
	name, isVariable := term.Value.(ast.Var)
	_, hasValue := s.variables[name]
	return isVariable && !hasValue && !ast.RootDocumentNames.Contains(term)
}

// unify gives a free variable its value, and compares any other term with the value.
func (s *scope) unify(term *ast.Term, value origins) {
	if s.isFree(term) {
		s.variables[term.Value.(ast.Var)] = value
		return
	}
	own := s.term(term)
	s.compare(own, value, false)
	s.hasFailed = s.hasFailed || differ(own, value)
}

func (s *scope) term(term *ast.Term) origins {
	var members origins
	add := func(member *ast.Term) { members = append(members, s.term(member)...).bounded() }
	switch value := term.Value.(type) {
	case ast.Null, ast.Boolean, ast.Number, ast.String:
		return ofLiteral(value)
	case ast.Var, ast.Ref:
		return s.ref(refOf(term))
	case *ast.Array:
		value.Foreach(add)
		return ofCollection(kindList, members)
	case ast.Set:
		value.Foreach(add)
		return ofCollection(kindSet, members)
	case ast.Object:
		value.Foreach(func(_, member *ast.Term) { add(member) })
		return ofCollection(kindObject, members)
	case *ast.ArrayComprehension:
		return s.comprehension(kindList, value.Term, value.Body)
	case *ast.SetComprehension:
		return s.comprehension(kindSet, value.Term, value.Body)
	case *ast.ObjectComprehension:
		return s.comprehension(kindObject, value.Value, value.Body)
	}
	return unknown
}

func (s *scope) comprehension(kind kinds, member *ast.Term, body ast.Body) origins {
	inner := s.inner()
	inner.body(body)
	return ofCollection(kind, inner.term(member))
}

func (s *scope) ref(ref ast.Ref) origins {
	name, _ := ref[0].Value.(ast.Var)
	switch value, hasValue := s.variables[name]; {
	case hasValue:
		return s.steps(value, ref[1:])
	case ref.HasPrefix(paramsRef):
		return s.steps(ofPlace(s.params), ref[len(paramsRef):])
	case ref.HasPrefix(ast.InputRootRef):
		return s.steps(ofInput(s.compiler.TypeEnv.GetByRef(ast.InputRootRef)), ref[1:])
	case ref.HasPrefix(ast.DefaultRootRef):
		return s.document(ref)
	case s.isFree(ref[0]):
		s.variables[name] = unknown // as in [a, b] = pair
	}
	return s.steps(unknown, ref[1:])
}

// document follows a reference to data, or to rules.
func (s *scope) document(ref ast.Ref) (all origins) {
	rules := withElse(s.rulesAt(ref.StringPrefix()))
	if len(rules) == 0 {
		return s.steps(ofPlace(s.data), ref[1:])
	}
	before := s.inner()
	for _, rule := range rules {
		value, path := s.follow(rule, nil), rule.Ref()
		start, isSet := path.GroundPrefix(), rule.Head.RuleKind() == ast.MultiValue
		switch keys := len(path) - len(start); {
		case !ref.HasPrefix(start):
			value, start = unknown, ref.StringPrefix()
		case keys == 0 && isSet:
			value = ofCollection(kindSet, value)
		case keys == 1 && !isSet:
			value = ofCollection(kindObject, value)
		case keys > 0:
			value = unknown
		}
		all = append(all, before.inner().steps(value, ref[len(start):])...).bounded()
	}
	// Each rule has given the variables of the reference other values.
	for _, key := range ref[1:] {
		s.term(key)
	}
	return all
}

func (s *scope) steps(value origins, keys ast.Ref) origins {
	for _, key := range keys {
		if !s.isFree(key) {
			value = s.lookUp(value, s.term(key), true)
			continue
		}
		value, s.variables[key.Value.(ast.Var)] = s.iterate(value)
	}
	return value
}

// call follows a function of the policy or a built-in. The compiler has added an operand for a result that is used.
func (s *scope) call(expr *ast.Expr) {
	operands, operator := expr.Operands(), expr.Operator()
	arity := s.compiler.GetArity(operator)
	if arity < 0 || arity > len(operands) {
		return
	}
	args := make([]origins, arity)
	for i := range args {
		args[i] = s.term(operands[i])
	}
	var result origins
	if builtin := ast.BuiltinMap[operator.String()]; builtin != nil {
		result = s.builtin(builtin, args, operands)
	} else {
		for _, rule := range withElse(s.compiler.GetRulesExact(operator)) {
			result = append(result, s.follow(rule, args)...).bounded()
		}
	}
	if arity < len(operands) {
		s.unify(operands[arity], result)
	} else {
		s.testTruth(result)
	}
}
