package policy

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// This file is the one analysis of what rules read. It looks at each compiled rule once, by itself, and
// [reach] then follows rules to others. OPA's package dependencies cannot serve: it knows neither lines nor
// `with`, and loses the rules of a package that is read whole or by a variable.

// ruleReads is what one rule reads by itself. Each `else` counts as a rule.
type ruleReads struct {
	reads []read
	// words are its strings, other than those that a path to input, data or a rule accounts for. Any of
	// them may be a key into a value that the analysis cannot follow, as in object.get(s, "checks", []).
	words map[ast.String]bool
	// replaced are the targets of its `with`.
	replaced []ast.Ref
	// firstCall is the first step that has `with`, or calls anything but the cheapOperators.
	firstCall int
	// prints is set if it calls print.
	prints bool
	// needs are the rules that it evaluates, as exactly as the compiler can tell.
	needs []*ast.Rule
}

// read is one reference in a rule.
type read struct {
	// ref is as it is written. target is the same without a variable or a rule that only stands for a reference.
	ref, target ast.Ref
	at          *ast.Location
	// step is the index of its expression in the rule's body. The head comes last.
	step int
	// isCounted is set if its value goes nowhere but to count, and isCutToLine if nowhere but to the firstLineRef.
	isCounted, isCutToLine bool
	// mayReach has every rule that can give a part of it, whatever its variables are.
	mayReach []*ast.Rule
	// forces has the rules that OPA evaluates for it although they may give no part of it.
	forces []*ast.Rule
	// unbound are the variables of ref that have no value before it is read.
	unbound ast.VarSet
}

// firstLineRef is a function of the library, unless the user has replaced that policy.
var firstLineRef = ast.MustParseRef("data.registrar.tags.first_line")

// cheapOperators cannot take long.
var cheapOperators = []*ast.Builtin{
	ast.Equality, ast.Equal, ast.NotEqual, ast.GreaterThan, ast.GreaterThanEq, ast.LessThan, ast.LessThanEq,
	ast.Count, ast.Member, ast.MemberWithKey, ast.Trim,
}

// analyse fills p.reads. It fails on the recursion that OPA's compiler misses, and on values that double.
func (p *program) analyse() error {
	p.reads = map[*ast.Rule]*ruleReads{}
	var queue []*ast.Rule
	// given has the variables of each head that every reader supplies, as `route["a"]` does for `route[t]`.
	given := map[*ast.Rule]ast.VarSet{}
	for _, module := range p.compiler.Modules {
		for _, rule := range withElse(module.Rules) {
			if err := checkExpansion(rule); err != nil {
				return err
			}
			queue, given[rule] = append(queue, rule), suppliableKeys(rule)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		rule := queue[0]
		p.reads[rule] = p.walkRule(rule, given[rule])
		for _, r := range p.reads[rule].reads {
			queue = append(queue, p.dropUnsupplied(r, given)...)
		}
	}
	return p.recursionErrors()
}

// reach returns rules, all that next leads to from them, and the `else` of each, in the order of the text.
// It calls next once for a rule, so it ends even where rules lead in a circle.
func reach(rules []*ast.Rule, next func(*ast.Rule) []*ast.Rule) []*ast.Rule {
	seen := map[*ast.Rule]bool{}
	for queue := withElse(rules); len(queue) > 0; queue = queue[1:] {
		if rule := queue[0]; !seen[rule] {
			seen[rule] = true
			queue = append(queue, withElse(next(rule))...)
		}
	}
	return slices.SortedFunc(maps.Keys(seen), byLocation)
}

// neededBy returns rules and all that they evaluate.
func (p *program) neededBy(rules []*ast.Rule) []*ast.Rule {
	return reach(rules, func(rule *ast.Rule) []*ast.Rule { return p.reads[rule].needs })
}

// leadingTo returns the rules of which something is true, and all that may reach one of them.
func (p *program) leadingTo(is func(*ruleReads) bool) map[*ast.Rule]bool {
	var ends []*ast.Rule
	readers := map[*ast.Rule][]*ast.Rule{}
	for rule, own := range p.reads {
		if is(own) {
			ends = append(ends, rule)
		}
		for _, reached := range withElse(p.mayReach(rule)) {
			readers[reached] = append(readers[reached], rule)
		}
	}
	leads := map[*ast.Rule]bool{}
	for _, rule := range reach(ends, func(rule *ast.Rule) []*ast.Rule { return readers[rule] }) {
		leads[rule] = true
	}
	return leads
}

func withElse(rules []*ast.Rule) (all []*ast.Rule) {
	for _, rule := range rules {
		for ; rule != nil; rule = rule.Else {
			all = append(all, rule)
		}
	}
	return all
}

func byLocation(a, b *ast.Rule) int { return a.Location.Compare(b.Location) }

// rulesAt returns the rules that can give a part of what ref names.
func (p *program) rulesAt(ref ast.Ref) []*ast.Rule {
	return p.compiler.GetRulesDynamicWithOpts(ref, ast.RulesOptions{IncludeHiddenModules: true})
}

// isRule reports whether ref names a rule or a part of one, which no data file can give.
func (p *program) isRule(ref ast.Ref) bool {
	return len(p.compiler.GetRulesForVirtualDocument(ref.StringPrefix())) > 0
}

// rulesNamed returns the rules of a policy that have one of the names.
func (p *program) rulesNamed(policy string, names ...string) (rules []*ast.Rule) {
	for _, name := range names {
		rules = append(rules, p.rulesAt(p.pathOf(policy, name))...)
	}
	return rules
}

// walker builds the ruleReads of one rule.
type walker struct {
	ruleReads
	program *program
	rule    *ast.Rule
	aliases map[ast.Var]ast.Ref
	step    int
}

func (p *program) walkRule(rule *ast.Rule, given ast.VarSet) *ruleReads {
	w := &walker{program: p, rule: rule, aliases: aliasesIn(rule)}
	w.words, w.firstCall = map[ast.String]bool{}, math.MaxInt
	for dependency := range p.compiler.Graph.Dependencies(rule) {
		w.needs = append(w.needs, dependency.(*ast.Rule))
	}
	bound := rule.Head.Args.Vars()
	bound.Update(given)
	for _, expr := range rule.Body {
		w.walkExpr(expr, bound)
		w.step++
	}
	w.walk(rule.Head, bound) // the compiler has moved the references of its path into the body
	return &w.ruleReads
}

// walkExpr adds the variables of expr to those that are bound. The compiler has put a body in an order
// that gives each a value where it first occurs.
func (w *walker) walkExpr(expr *ast.Expr, bound ast.VarSet) {
	w.walk(expr, bound)
	bound.Update(expr.Vars(ast.VarVisitorParams{SkipClosures: true}))
}

func (w *walker) walk(node any, bound ast.VarSet) {
	ast.NewGenericVisitor(func(node any) (skip bool) {
		switch node := node.(type) {
		case ast.Body: // of a comprehension or an `every`, whose variables are its own
			inner := bound.Copy()
			for _, expr := range node {
				w.walkExpr(expr, inner)
			}
			return true
		case *ast.Every:
			bound.Update(node.KeyValueVars())
		case *ast.With:
			w.replaced, w.firstCall = append(w.replaced, refOf(node.Target)), min(w.firstCall, w.step)
		case *ast.Expr:
			if node.IsCall() {
				w.noteCall(node)
			}
		case ast.String:
			w.words[node] = true
		case *ast.Term:
			if _, isRef := node.Value.(ast.Ref); isRef || ast.RootDocumentNames.Contains(node) {
				w.noteRead(node, bound)
				return true
			}
		}
		return false
	}).Walk(node)
}

func refOf(term *ast.Term) ast.Ref {
	if ref, isRef := term.Value.(ast.Ref); isRef {
		return ref
	}
	return ast.Ref{term}
}

func (w *walker) noteCall(call *ast.Expr) {
	isOperator := func(b *ast.Builtin) bool { return b.Ref().Equal(call.Operator()) }
	if !slices.ContainsFunc(cheapOperators, isOperator) {
		w.firstCall = min(w.firstCall, w.step)
	}
	w.prints = w.prints || isOperator(ast.InternalPrint)
	counts, cuts := isOperator(ast.Count), call.Operator().Equal(firstLineRef) && isEmbedded(w.rule)
	if !counts && !cuts {
		return
	}
	// The compiler turns count(input.x) into `v = input.x; count(v)`, with a v that occurs nowhere else.
	v, _ := call.Operand(0).Value.(ast.Var)
	if _, isAuthors := w.program.compiler.RewrittenVars[v]; !isAuthors && v.IsGenerated() && w.aliases[v] != nil {
		last := &w.reads[len(w.reads)-1]
		isOperand := expand(last.ref, w.aliases).Equal(w.aliases[v])
		last.isCounted, last.isCutToLine = isOperand && counts, isOperand && cuts
	}
}

func (w *walker) noteRead(term *ast.Term, bound ast.VarSet) {
	p := w.program
	r := read{ref: refOf(term), at: cmp.Or(term.Location, w.rule.Location), step: w.step}
	r.target = p.resolve(expand(r.ref, w.aliases))
	if r.ref.HasPrefix(ast.DefaultRootRef) {
		r.unbound = term.Vars().Diff(bound)
		r.mayReach, r.forces = p.rulesAt(r.ref.StringPrefix()), p.forcedBy(r)
		w.needs = append(w.needs, r.forces...)
	}
	w.reads = append(w.reads, r)

	var path ast.Ref // the start of the target that the analysis can follow
	if rules := p.compiler.GetRulesForVirtualDocument(r.target.StringPrefix()); len(rules) > 0 {
		path = rules[0].Ref().GroundPrefix()
	} else if ast.RootDocumentNames.Contains(r.target[0]) {
		path = r.target.StringPrefix()
	}
	for _, key := range r.target[len(path):] {
		if word, isString := key.Value.(ast.String); isString {
			w.words[word] = true
		}
	}
	for _, key := range r.ref {
		switch key.Value.(type) {
		case ast.String, ast.Var:
		default:
			w.walk(key, bound)
		}
	}
}

// aliasesIn returns the variables of a compiled rule that stand for a reference, as in `org := data.org`.
func aliasesIn(rule *ast.Rule) map[ast.Var]ast.Ref {
	aliases := map[ast.Var]ast.Ref{}
	ast.WalkExprs(rule.Body, func(expr *ast.Expr) bool {
		if expr.IsEquality() && !expr.Negated {
			name, isVar := expr.Operand(0).Value.(ast.Var)
			if ref, isRef := expr.Operand(1).Value.(ast.Ref); isVar && isRef && aliases[name] == nil {
				aliases[name] = expand(ref, aliases)
			}
		}
		return false
	})
	return aliases
}

func expand(ref ast.Ref, aliases map[ast.Var]ast.Ref) ast.Ref {
	if name, ok := ref[0].Value.(ast.Var); ok && aliases[name] != nil {
		return aliases[name].Concat(ref[1:])
	}
	return ref
}

// resolve follows a reference that reaches into a rule which only stands for another, as `org := data.org` does.
func (p *program) resolve(ref ast.Ref) ast.Ref {
	rules := slices.Clone(p.compiler.GetRulesForVirtualDocument(ref.StringPrefix()))
	rules = slices.DeleteFunc(rules, func(rule *ast.Rule) bool { return rule.Default })
	if len(rules) != 1 || rules[0].Head.Value == nil || rules[0].Else != nil || len(rules[0].Head.Args) > 0 {
		return ref
	}
	name, _ := rules[0].Head.Value.Value.(ast.Var)
	if own := rules[0].Ref(); len(ref) > len(own) && ref.HasPrefix(own) {
		if target := aliasesIn(rules[0])[name]; target != nil {
			return target.Concat(ref[len(own):])
		}
	}
	return ref
}
