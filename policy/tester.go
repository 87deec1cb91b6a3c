package policy

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/cover"
	"github.com/open-policy-agent/opa/v1/storage/inmem"
	"github.com/open-policy-agent/opa/v1/tester"
)

// TestOptions say which Rego tests to run.
type TestOptions struct {
	Options
	// Run, if set, is a regular expression that the names of tests must match.
	Run string
	// Coverage measures which lines the tests evaluate.
	Coverage bool
}

// TestReport is the outcome of [Test].
type TestReport struct {
	Results []TestResult
	// Coverage has an entry for each file that is not a test, if it was asked for.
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
	Detail string `json:"detail,omitempty"`
	Output string `json:"output,omitempty"`
}

// FileCoverage is the line coverage of one file.
type FileCoverage struct {
	File    string `json:"file"`
	Covered int    `json:"covered"`
	// Missed are the numbers of the lines that no test evaluated.
	Missed []int `json:"missed"`
}

// Test runs Rego tests as `opa test` does, but with the built-ins, the input
// schema, the load errors and the strict built-in errors of [Load].
func Test(ctx context.Context, opts TestOptions) (TestReport, error) {
	var report TestReport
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
	if _, err := prog.hooks(ctx, src, opts.Options); err != nil {
		return report, err
	}
	compiler, err := newCompiler()
	if err != nil {
		return report, err
	}

	coverage := cover.New()
	runner := tester.NewRunner().SetCompiler(compiler).SetStore(inmem.NewFromObject(src.data)).SetModules(src.modules).
		RaiseBuiltinErrors(true).CapturePrintOutput(true).Filter(opts.Run).SetTimeout(time.Minute)
	if opts.Coverage {
		runner.SetCoverageQueryTracer(coverage).SetParallel(1)
	}
	results, err := runner.RunTests(ctx, nil)
	if err != nil {
		return report, explainErrors(err)
	}
	for r := range results {
		report.Results = append(report.Results, testResult(r))
	}
	slices.SortFunc(report.Results, func(a, b TestResult) int {
		return (&ast.Location{File: a.File, Row: a.Line}).Compare(&ast.Location{File: b.File, Row: b.Line})
	})
	if opts.Coverage {
		report.Coverage = fileCoverage(coverage.Report(own), own)
	}
	return report, nil
}

func testResult(r *tester.Result) TestResult {
	result := TestResult{
		Name: strings.TrimPrefix(r.Package, "data.") + "." + r.Name, File: r.Location.File, Line: r.Location.Row,
		Passed: r.Pass(), Skipped: r.Skip, Output: string(r.Output),
	}
	var failed []string
	for name, sub := range r.SubResults.Iter {
		if sub.Fail && len(sub.SubResults) == 0 {
			failed = append(failed, strings.Join(name, "/"))
		}
	}
	if r.Error != nil {
		result.Detail = r.Error.Error()
	} else if len(failed) > 0 {
		result.Detail = "failed cases: " + strings.Join(failed, ", ")
	}
	return result
}

func fileCoverage(report cover.Report, modules map[string]*ast.Module) []FileCoverage {
	var files []FileCoverage
	for _, file := range slices.Sorted(maps.Keys(modules)) {
		measured := report.Files[file]
		if measured == nil || isTestFile(file) || isTestPackage(modules[file]) {
			continue
		}
		missed := []int{}
		for _, lines := range measured.NotCovered {
			for row := lines.Start.Row; row <= lines.End.Row; row++ {
				missed = append(missed, row)
			}
		}
		slices.Sort(missed)
		files = append(files, FileCoverage{File: file, Covered: measured.CoveredLines, Missed: slices.Compact(missed)})
	}
	return files
}
