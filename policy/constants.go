package policy

import (
	"context"
	"errors"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/support/overrun"
)

// A constant is a rule that reads only parameters and data, so that it has one value for all services.
// The load computes those that a policy may need. One that fails or passes a limit is left to each
// evaluation that comes to it, which then fares as in plain OPA.

const (
	// A load gives constantTimeout to one constant, and loadTimeout to all.
	constantTimeout = 3 * hooks.DefaultTimeout
	// retryPatience multiplies both for a second try, for which nobody waits.
	retryPatience = 10
)

// constantMaker computes the constants of one load.
type constantMaker struct {
	*program
	// These have the rules that do so, themselves or through others.
	readsFields, readsParams, prints map[*ast.Rule]bool
	givenKeys                        givenKeys

	// mu guards the rest once the load has ended.
	mu       sync.Mutex
	outcomes map[constantKey]outcome
	// timeForOne and timeLeft are what one constant may take, and all that are still to come.
	timeForOne, timeLeft time.Duration
	// bytes is what all hold, and counted has the collections that are among those.
	bytes   int64
	counted map[ast.Value]bool
}

// constantKey has no parameters for a constant that reads only data, so that policies share it.
type constantKey struct {
	path   string
	params *ast.Term
}

// outcome has neither a value nor an error if the rule is undefined.
type outcome struct {
	value *ast.Term
	err   error
	// isLate is set if the error is for want of time.
	isLate bool
}

func (p *program) newConstantMaker() *constantMaker {
	reading := func(is func(ast.Ref) bool) map[*ast.Rule]bool {
		return p.leadingTo(func(rule *ruleReads) bool {
			return slices.ContainsFunc(rule.reads, func(r read) bool { return is(r.ref) })
		})
	}
	return &constantMaker{
		program:     p,
		readsFields: reading(isField),
		readsParams: reading(func(ref ast.Ref) bool { return ref.HasPrefix(paramsRef) }),
		prints:      p.leadingTo(func(rule *ruleReads) bool { return rule.prints }),
		givenKeys:   p.findGivenKeys(),
		outcomes:    map[constantKey]outcome{}, counted: map[ast.Value]bool{},
		timeForOne: constantTimeout, timeLeft: loadTimeout,
	}
}

// constantsOf computes a policy's constants. On a busy machine the time may run out for an index without which
// no call ends in time. So such a constant can get a second try, which stops if the policy goes out of use.
func (m *constantMaker) constantsOf(ctx context.Context, policy string, params *ast.Term) *constants {
	values := new(atomic.Pointer[constantValues])
	values.Store(m.valuesOf(ctx, policy, params))
	c := &constants{values: values}
	if values.Load().lacksLate {
		inUse, stop := context.WithCancel(context.WithoutCancel(ctx))
		runtime.AddCleanup(c, func(stop context.CancelFunc) { stop() }, stop)
		c.retry = sync.OnceFunc(func() {
			go func() { values.Store(m.retry(inUse, policy, params)) }()
		})
	}
	return c
}

// retry is [constantMaker.valuesOf] with more time for those that were late.
func (m *constantMaker) retry(ctx context.Context, policy string, params *ast.Term) *constantValues {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.timeForOne, m.timeLeft = retryPatience*constantTimeout, retryPatience*loadTimeout
	maps.DeleteFunc(m.outcomes, func(_ constantKey, o outcome) bool { return o.isLate })
	return m.valuesOf(ctx, policy, params)
}

// valuesOf computes each of a policy's constants after those that it needs.
func (m *constantMaker) valuesOf(ctx context.Context, policy string, params *ast.Term) *constantValues {
	found, seen, isOff := newConstantValues(), map[string]bool{}, m.switchedOffBy(ctx, params)
	var visit func(rule *ast.Rule)
	visit = func(rule *ast.Rule) {
		path := m.cachePathOf(rule)
		key := constantKey{path: path.String()}
		if seen[key.path] {
			return
		}
		seen[key.path] = true
		rules := slices.SortedFunc(slices.Values(withElse(m.rulesAt(path))), byLocation)
		for _, part := range rules {
			if needs := m.reads[part].needs; len(needs) > 0 && !isOff(part) {
				for _, needed := range slices.SortedFunc(slices.Values(needs), byLocation) {
					visit(needed)
				}
			}
		}
		anyIs := func(is map[*ast.Rule]bool) bool {
			return slices.ContainsFunc(rules, func(part *ast.Rule) bool { return is[part] })
		}
		if anyIs(m.readsFields) || slices.ContainsFunc(rules, m.mustRunOnDemand) {
			return
		}
		if anyIs(m.readsParams) {
			key.params = params
		}
		if _, isKnown := m.outcomes[key]; !isKnown {
			m.outcomes[key] = m.compute(ctx, path, rules, params, found.newCache(false))
		}
		if o := m.outcomes[key]; o.err == nil {
			found.put(path, o.value, anyIs(m.prints))
		} else if o.isLate {
			found.lacksLate = true
		}
	}
	for _, rule := range m.rulesNamed(policy, answerRules...) {
		visit(rule)
	}
	return found
}

// cachePathOf returns where OPA caches the value that a rule gives a part of: a rule p.a.b is a part of p if there is a p[key].
func (p *program) cachePathOf(rule *ast.Rule) ast.Ref {
	path, node := rule.Ref().GroundPrefix(), p.compiler.RuleTree
	for i, key := range path {
		if node = node.Child(key.Value); node != nil && len(node.Values) > 0 {
			return path[:i+1]
		}
	}
	return path
}

// mustRunOnDemand is true for a function, and for a rule that gives an answer, since a [factTracer] follows those.
func (m *constantMaker) mustRunOnDemand(rule *ast.Rule) bool {
	return len(rule.Head.Args) > 0 || slices.Contains(answerRules, ruleName(rule)) || m.takesKeyToData(rule, m.givenKeys)
}

// compute evaluates the rules at a path within what is left of the limits.
func (m *constantMaker) compute(
	ctx context.Context, path ast.Ref, rules []*ast.Rule, params *ast.Term, cache topdown.VirtualCache,
) (o outcome) {
	ctx, cancel := context.WithTimeout(ctx, min(m.timeForOne, m.timeLeft))
	defer cancel()
	if ctx.Err() != nil {
		return outcome{err: ctx.Err(), isLate: true}
	}
	defer func(start time.Time) { m.timeLeft -= time.Since(start) }(time.Now())
	input := ast.NewObject(ast.Item(paramsKey, params))
	collect := func(item *ast.Term, body ast.Body) (items *ast.Array, err error) {
		const name = ast.Var("all items") // which no rule can have
		query := ast.NewBody(ast.Equality.Expr(ast.NewTerm(name), ast.ArrayComprehensionTerm(item, body)))
		err = m.iterate(ctx, topdown.NewQuery(query).WithVirtualCache(cache), input, func(_ *guard, result topdown.QueryResult) error {
			items = result[name].Value.(*ast.Array)
			return nil
		})
		return items, err
	}
	run := func() (*ast.Term, error) { return valueAt(path, rules, collect) }
	code := overrun.Code{Name: path.String(), Digest: string(m.digest)}
	o = overrun.Do(func(job *overrun.Job) (o outcome) {
		o.value, o.err = overrun.Call(ctx, job, code, input.String, run)
		return o
	})
	if o.err == nil && o.value != nil && !m.admit(o.value) {
		return outcome{err: errors.New("the constants are too large")}
	}
	o.isLate = o.err != nil && ctx.Err() != nil
	return o
}

// admit counts a value, unless all would then hold more memory than an evaluation may use.
func (m *constantMaker) admit(value *ast.Term) bool {
	bytes := m.bytes + heldBy(value, m.counted)
	if bytes > m.memoryLimit {
		clear(m.counted) // which would keep the value alive
		return false
	}
	m.bytes = bytes
	return true
}

// heldBy estimates the memory of a value. A collection that stands in many places counts once.
func heldBy(term *ast.Term, counted map[ast.Value]bool) int64 {
	const termBytes = 64
	bytes := termBytes + lengthOf(term)
	add := func(part *ast.Term) { bytes += heldBy(part, counted) }
	switch value := term.Value.(type) {
	case ast.Number:
		bytes += int64(len(value))
	case ast.Object, ast.Set, *ast.Array:
		if counted[value] {
			break
		}
		counted[value] = true
		forEachItem(term, add)
		if object, isObject := value.(ast.Object); isObject {
			object.Foreach(func(key, member *ast.Term) { add(key); add(member) })
		}
	}
	return bytes
}
