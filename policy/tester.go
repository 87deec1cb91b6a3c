package policy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/cover"
	"github.com/open-policy-agent/opa/v1/storage/inmem"
	"github.com/open-policy-agent/opa/v1/tester"
	"github.com/open-policy-agent/opa/v1/topdown"
)

const testTimeout = time.Minute

// TestOptions say which Rego tests to run.
type TestOptions struct {
	Options
	// Run, if set, is a regular expression that the names of tests must match.
	Run string
	// Coverage measures which lines the tests evaluate.
	Coverage bool
	// Then, if set, runs other tests after the Rego tests, given the report's PolicyPaths. Whatever the hooks
	// of [Load] evaluate under its context counts towards the coverage. Its error is that of [Test].
	Then func(ctx context.Context, policyPaths []string) error
}

// TestReport is the outcome of [Test].
type TestReport struct {
	Results []TestResult
	// Coverage has an entry for each file that is neither a test nor of the library, if it was asked for.
	Coverage []FileCoverage
	// PolicyPaths are those of the paths that hold a policy, and so can be loaded.
	PolicyPaths []string
}

// TestResult is the outcome of one test.
type TestResult struct {
	Name    string `json:"name"`
	File    string `json:"file"`
	Line    int    `json:"line"`
	Passed  bool   `json:"passed"`
	Skipped bool   `json:"skipped"`
	// Detail is the error or the failed cases, and Output what print wrote.
	Detail string        `json:"detail,omitempty"`
	Output string        `json:"output,omitempty"`
	Took   time.Duration `json:"-"`
}

// Test runs Rego tests as `opa test` does, but with the built-ins, the input
// schema, the load errors and the strict built-in errors of [Load]. A test also fails if it has
// a line whose outcome is fixed, or passes only because it has left a parameter undefined.
func Test(ctx context.Context, opts TestOptions) (report TestReport, err error) {
	defer recoverInto(&err)
	src, err := readSources(opts.Options, false)
	if err != nil {
		return report, err
	}
	report.PolicyPaths = src.policyPaths
	own := maps.Clone(src.modules)
	if err := src.addLibrary(opts.Policies); err != nil {
		return report, err
	}
	prog, err := compile(src)
	if err != nil {
		return report, err
	}
	prog.isUnderTest = true
	if _, err := prog.hooks(ctx, src, opts.Options); err != nil {
		return report, err
	}
	var coverage *cover.Cover
	if opts.Coverage {
		coverage = cover.New()
	}
	results, err := runTests(ctx, src, opts.Run, func(runner *tester.Runner, _ *ast.Compiler) {
		if coverage != nil {
			runner.SetCoverageQueryTracer(coverage).SetParallel(1)
		}
	})
	if err == nil {
		err = addTraces(ctx, src, results)
	}
	if err != nil {
		return report, err
	}
	unset := prog.newUnsetFinder(ctx, opts.Policies)
	for _, r := range results {
		result := testResult(r)
		if test := prog.ruleAt(r.Location); test != nil && !r.Skip {
			if err := errors.Join(append(prog.vacuousLines(test), unset.find(ctx, test, result.Passed), prog.unknownGiven(ctx, test))...); err != nil {
				result.Passed, result.Detail = false, strings.TrimSpace(err.Error()+"\n"+result.Detail)
			}
		}
		report.Results = append(report.Results, result)
	}
	slices.SortFunc(report.Results, func(a, b TestResult) int {
		return (&ast.Location{File: a.File, Row: a.Line}).Compare(&ast.Location{File: b.File, Row: b.Line})
	})
	if opts.Then != nil {
		if err := opts.Then(context.WithValue(ctx, coverageKey{}, coverage), report.PolicyPaths); err != nil {
			return report, err
		}
	}
	if opts.Coverage {
		report.Coverage = fileCoverage(coverage, own)
	}
	return report, nil
}

// ruleAt returns the compiled rule that starts at a place, or nil.
func (p *program) ruleAt(at *ast.Location) *ast.Rule {
	for rule := range p.reads {
		if rule.Location.Compare(at) == 0 {
			return rule
		}
	}
	return nil
}

func runTests(ctx context.Context, src *sources, filter string, configure func(*tester.Runner, *ast.Compiler)) (all []*tester.Result, _ error) {
	compiler := newCompiler()
	runner := tester.NewRunner().SetCompiler(compiler).SetStore(inmem.NewFromObject(src.data)).SetModules(src.modules).
		RaiseBuiltinErrors(true).CapturePrintOutput(true).Filter(filter).SetTimeout(testTimeout)
	configure(runner, compiler)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ctx, g := newGuard(ctx, memoryLimit(src.budget.limit))
	results, err := runner.RunTests(ctx, nil)
	if err != nil {
		return nil, errors.Join(explainErrors(err), g.finish())
	}
	// The runner has no place for a guard, so one is asked from outside.
	for looks := time.Tick(lookInterval); results != nil; {
		select {
		case r, isOpen := <-results:
			if isOpen {
				all = append(all, r)
			} else {
				results = nil
			}
		case <-looks:
			if g.Cancelled() {
				cancel()
			}
		}
	}
	if err := g.finish(); err != nil {
		return nil, fmt.Errorf("a test was stopped: %w", err)
	}
	return all, nil
}

// addTraces runs the tests that have failed once more, since a trace is slow and excludes coverage.
func addTraces(ctx context.Context, src *sources, results []*tester.Result) error {
	var names []string
	for _, r := range results {
		if r.Fail {
			name, _, _ := strings.Cut(r.Name, "#") // which numbers the tests that share a name
			names = append(names, regexp.QuoteMeta(r.Package+"."+name))
		}
	}
	if len(names) == 0 {
		return nil
	}
	traced, err := runTests(ctx, src, strings.Join(names, "|"), func(runner *tester.Runner, compiler *ast.Compiler) {
		runner.EnableTracing(true)
		compiler.WithRewriteTestRules(true)
	})
	for _, again := range traced {
		if i := slices.IndexFunc(results, func(r *tester.Result) bool { return r.Fail && r.Location.Compare(again.Location) == 0 }); i >= 0 {
			results[i].Trace = again.Trace
			for name, sub := range results[i].SubResults.Iter {
				for other, same := range again.SubResults.Iter {
					if slices.Equal(name, other) {
						sub.Trace = same.Trace
					}
				}
			}
		}
	}
	return err
}

func testResult(r *tester.Result) TestResult {
	result := TestResult{
		Name: strings.TrimPrefix(r.Package, "data.") + "." + r.Name, File: r.Location.File, Line: r.Location.Row,
		Passed: r.Pass(), Skipped: r.Skip, Output: string(r.Output), Took: r.Duration,
	}
	var failed, expressions []string
	for name, sub := range r.SubResults.Iter {
		if sub.Fail && len(sub.SubResults) == 0 {
			failed = append(failed, strings.Join(name, "/"))
			expressions = append(expressions, failedExpression(sub.Trace))
		}
	}
	switch {
	case r.Error != nil:
		result.Detail = r.Error.Error()
	case len(failed) > 0:
		result.Detail = strings.TrimSpace("failed cases: " + strings.Join(failed, ", ") + "\n" + strings.Join(expressions, ""))
	case r.Fail:
		result.Detail = strings.TrimSpace(failedExpression(r.Trace))
	}
	return result
}

// failedExpression shows the last expression that failed in a trace, with the values in it.
func failedExpression(trace []*topdown.Event) string {
	for _, event := range slices.Backward(trace) {
		expr, isExpr := event.Node.(*ast.Expr)
		if event.Op != topdown.FailOp || event.Location == nil || event.QueryID == 0 || isExpr && expr.IsEvery() { // the fault is inside an every
			continue
		}
		var shown strings.Builder
		_ = topdown.PrettyEvent(&shown, event, topdown.PrettyEventOpts{PrettyVars: true}) // a Builder takes every write
		return fmt.Sprintf("%s:%d:\n%s\n", event.Location.File, event.Location.Row, strings.TrimRight(shown.String(), "\n"))
	}
	return ""
}
