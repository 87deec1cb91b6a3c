package policy

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
)

// versionRef is absent while it is not known, so a policy may test for it.
var versionRef = ast.MustParseRef("input.consul.version")

// unreadWatch follows an evaluation, to find out whether it comes to a field that could not be read.
// A rule that stops earlier, as one for other services does, gives the same answer whatever the field holds.
type unreadWatch struct {
	unread []model.Unread
	// lookups has, for each variable that only carries an object to object.get, the key that is taken from it.
	lookups map[ast.Var]*ast.Term
	// reached is nil until the evaluation comes to one of the fields.
	reached error
}

// evaluateWatched fails if the evaluation comes to an unread field.
func (ph *phase) evaluateWatched(ctx context.Context, in *hooks.Input, shared sharedInput, unread []model.Unread) (map[string]any, error) {
	mayRead := func(u model.Unread) bool { return overlaps(refOfUnread(u), ph.memo.fields.all) }
	if !slices.ContainsFunc(unread, mayRead) {
		return ph.evaluateAs(ctx, in, shared, nil)
	}
	watch := &unreadWatch{unread: unread, lookups: ph.lookups()}
	values, err := ph.evaluateAs(ctx, in, shared, watch)
	return values, cmp.Or(watch.reached, err)
}

func refOfUnread(u model.Unread) ast.Ref {
	ref := ast.InputRootRef
	for _, key := range u.Path {
		ref = ref.Append(ast.StringTerm(key))
	}
	return ref
}

// lookupsIn relies on the compiler, which turns object.get(input, k, d) into `v = input; object.get(v, k, d)`
// with a v that occurs nowhere else.
func (p *program) lookupsIn(rules []*ast.Rule) map[ast.Var]*ast.Term {
	lookups := map[ast.Var]*ast.Term{}
	for _, rule := range reach(rules, p.mayReach) {
		ast.WalkExprs(rule, func(expr *ast.Expr) bool {
			if expr.IsCall() && expr.Operator().Equal(ast.ObjectGet.Ref()) {
				v, _ := expr.Operand(0).Value.(ast.Var)
				if _, isAuthors := p.compiler.RewrittenVars[v]; v.IsGenerated() && !isAuthors {
					lookups[v] = expr.Operand(1)
				}
			}
			return false
		})
	}
	return lookups
}

func (*unreadWatch) Enabled() bool { return true }

func (*unreadWatch) Config() topdown.TraceConfig { return topdown.TraceConfig{} }

func (w *unreadWatch) TraceEvent(event topdown.Event) {
	expr, _ := event.Node.(*ast.Expr)
	if event.Op != topdown.EvalOp || expr == nil || w.reached != nil {
		return
	}
	if test, _ := expr.Terms.(*ast.Term); test != nil && versionRef.Equal(test.Value) {
		return
	}
	for _, ref := range w.inputReadBy(expr, event.Plug) {
		for _, u := range w.unread {
			if w.reached == nil && overlaps(ref.StringPrefix(), []ast.Ref{refOfUnread(u)}) {
				w.reached = errorAt(expr.Location, "%s", u)
			}
		}
	}
}

// inputReadBy returns the references to the input in one step, with the values that their keys have by now.
func (w *unreadWatch) inputReadBy(expr *ast.Expr, plug func(*ast.Term) *ast.Term) (refs []ast.Ref) {
	ast.NewGenericVisitor(func(node any) (skip bool) {
		switch node := node.(type) {
		case ast.Body: // of a comprehension or an `every`, whose steps have events of their own
			return true
		case *ast.With:
			refs = append(refs, w.inputReadBy(ast.NewExpr(node.Value), plug)...)
			return true
		case *ast.Term:
			if ref := refOf(node); ref[0].Equal(ast.InputRootDocument) {
				refs = append(refs, refOf(plug(node)).Concat(w.keysTakenAfter(expr, plug)))
				return true
			}
		}
		return false
	}).Walk(expr)
	return refs
}

// keysTakenAfter returns the path that object.get will take, if expr only fetches the object for it.
func (w *unreadWatch) keysTakenAfter(expr *ast.Expr, plug func(*ast.Term) *ast.Term) (keys []*ast.Term) {
	if !expr.IsEquality() {
		return nil
	}
	v, _ := expr.Operand(0).Value.(ast.Var)
	if w.lookups[v] == nil {
		return nil
	}
	key := plug(w.lookups[v])
	path, isPath := key.Value.(*ast.Array)
	if !isPath {
		return []*ast.Term{key}
	}
	path.Foreach(func(key *ast.Term) { keys = append(keys, key) })
	return keys
}

// without returns the key for the same values when some were not read, so that no answer about an empty node is taken for it.
func (key memoKey) without(unread []model.Unread) memoKey {
	if len(unread) == 0 {
		return key
	}
	return sha256.Sum256(fmt.Append(key[:], unread))
}
