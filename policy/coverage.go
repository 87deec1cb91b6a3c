package policy

import (
	"context"
	"io/fs"
	"maps"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/cover"

	"github.com/policy-registrar/registrar/policies"
)

// FileCoverage is the line coverage of one file.
type FileCoverage struct {
	File string `json:"file"`
	// Covered counts the lines of which every part was evaluated.
	Covered int `json:"covered"`
	// Missed are the numbers of the lines with a part that no test evaluated.
	Missed []int `json:"missed"`
}

// coverageKey has, in a context, the *cover.Cover that follows the evaluations under it.
type coverageKey struct{}

// coverageIn returns nil if nothing is measured.
func coverageIn(ctx context.Context) *cover.Cover {
	coverage, _ := ctx.Value(coverageKey{}).(*cover.Cover)
	return coverage
}

// fileCoverage leaves out tests, and copies of the library's files.
func fileCoverage(coverage *cover.Cover, modules map[string]*ast.Module) (files []FileCoverage) {
	report, library := coverage.Report(modules), libraryModules()
	for _, file := range slices.Sorted(maps.Keys(modules)) {
		module, measured := modules[file], report.Files[file]
		if measured == nil || isTestFile(file) || isTestPackage(module) || slices.ContainsFunc(library, module.Equal) {
			continue
		}
		isCovered := map[int]bool{}
		mark := func(ranges []cover.Range, covered bool) {
			for _, lines := range ranges {
				for row := lines.Start.Row; row <= lines.End.Row; row++ {
					isCovered[row] = covered
				}
			}
		}
		mark(measured.Covered, true)
		mark(measured.NotCovered, false)
		result := FileCoverage{File: file, Missed: []int{}}
		for _, row := range slices.Sorted(maps.Keys(isCovered)) {
			switch {
			case isInTest(module, row):
			case isCovered[row]:
				result.Covered++
			default:
				result.Missed = append(result.Missed, row)
			}
		}
		files = append(files, result)
	}
	return files
}

// isInTest reports whether the last rule that starts at or before a line is a test.
func isInTest(module *ast.Module, row int) bool {
	for _, rule := range slices.Backward(module.Rules) {
		if rule.Location.Row <= row {
			return isTestRule(rule)
		}
	}
	return false
}

func libraryModules() (modules []*ast.Module) {
	files, _ := fs.Glob(policies.Files(), "*/*.rego") // they are embedded, and parse
	for _, file := range slices.DeleteFunc(files, isTestFile) {
		text, _ := fs.ReadFile(policies.Files(), file)
		modules = append(modules, ast.MustParseModuleWithOpts(string(text), ast.ParserOptions{ProcessAnnotation: true}))
	}
	return modules
}
