package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/policy-registrar/registrar/internal/cli/cases"
	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/hookset"
	"github.com/policy-registrar/registrar/internal/trial"
	"github.com/policy-registrar/registrar/policy"
)

var threeNumbers = regexp.MustCompile(`\d+\.\d+\.\d+`)

type testOptions struct {
	run                       string
	coverage, verbose, update bool
	// threshold is the least coverage that passes, in percent.
	threshold float64
}

type testResult struct {
	Tests    []policy.TestResult   `json:"tests"`
	Coverage []policy.FileCoverage `json:"coverage,omitempty"`
	Updated  []cases.Update        `json:"updated,omitempty"`
}

func (a *app) testCommand() *cobra.Command {
	var opts testOptions
	cmd := &cobra.Command{
		Use: "test [PATH...]", Short: "Run Rego tests and table cases with the production engine",
		Long: "Run the Rego tests, and the table cases in *" + cases.Suffix + " files, under PATH and the policy paths.\n" +
			"Table cases go through the whole chain of --config, --policy and --plugin.",
		RunE: func(cmd *cobra.Command, paths []string) error {
			hasThreshold := cmd.Flags().Changed("threshold")
			if math.IsNaN(opts.threshold) || opts.threshold < 0 || opts.threshold > 100 {
				return errors.New("--threshold is a percentage from 0 to 100")
			}
			opts.coverage = opts.coverage || hasThreshold
			result, err := a.test(cmd.Context(), paths, opts)
			if err != nil {
				return err
			}
			if hasThreshold {
				if len(result.Coverage) == 0 {
					return errors.New("--threshold has nothing to measure: tests, plugins and the library do not count, and there is no other Rego")
				}
				result.Tests = append(result.Tests, coverageTest(result.Coverage, opts.threshold))
			}
			if slices.ContainsFunc(result.Tests, func(r policy.TestResult) bool { return !r.Passed && !r.Skipped }) {
				a.status = report.ExitRefused
			}
			if a.flags.format == "junit" {
				return report.WriteTestsAsJUnit(a.stdout, result.Tests)
			}
			asText := func(p *report.Printer) { result.print(p, opts.verbose) }
			return report.Write(a.stdout, a.flags.format, result, asText)
		},
	}
	cmd.Flags().StringVarP(&opts.run, "run", "r", "", "run only the tests whose names match this `regexp`")
	cmd.Flags().BoolVarP(&opts.coverage, "coverage", "c", false, "report the lines that no test evaluates")
	cmd.Flags().Float64Var(&opts.threshold, "threshold", 0, "fail if tests evaluate less than this `percentage` of your policies' lines")
	cmd.Flags().BoolVar(&opts.update, "update", false, "make the table cases that fail expect what they get")
	cmd.Flags().BoolVarP(&opts.verbose, "verbose", "v", false, "list the tests that pass too")
	return cmd
}

func (a *app) test(ctx context.Context, paths []string, opts testOptions) (result testResult, err error) {
	filter, err := regexp.Compile(opts.run)
	if err != nil {
		return result, fmt.Errorf("--run: %w", err)
	}
	c, err := a.flags.load()
	if err != nil {
		return result, err
	}
	paths = slices.Concat(c.Hooks.PolicyPaths, paths)
	if len(paths) == 0 {
		paths = []string{"."}
	}
	var loader hookset.Loader
	if _, err := loader.Poll(ctx, c, a.log); err != nil {
		return result, err
	}
	policyOpts, err := hookset.PolicyOptions(c.Hooks, loader.Bundles(c))
	if err != nil {
		return result, err
	}
	a.warn(c.File.Warnings)
	policyOpts.Paths = paths
	policyOpts.Found = func(found policy.Findings) { a.warn(slices.Concat(found.Warnings, hookset.UnknownProbes(c, found))) }
	var table testResult
	runTable := func(ctx context.Context, policyPaths []string) (err error) {
		c.Hooks.PolicyPaths = policyPaths
		table, err = a.runCases(ctx, c, paths, filter, opts.update)
		return err
	}
	rego, err := trial.TestPolicies(ctx, policy.TestOptions{Options: policyOpts, Run: opts.run, Coverage: opts.coverage, Then: runTable})
	result = testResult{Tests: append(rego.Results, table.Tests...), Coverage: rego.Coverage, Updated: table.Updated}
	if err == nil && len(result.Tests) == 0 {
		err = errors.New("no tests found in " + strings.Join(paths, ", "))
	}
	return result, err
}

func (a *app) runCases(ctx context.Context, c config.Config, paths []string, filter *regexp.Regexp, update bool) (result testResult, _ error) {
	files, err := caseFiles(paths)
	if err != nil {
		return result, err
	}
	var byFile [][]cases.Case
	for _, file := range files {
		loaded, warnings, err := cases.Load(file)
		if err != nil {
			return result, err
		}
		a.warn(warnings)
		if chosen := slices.DeleteFunc(loaded, func(c cases.Case) bool { return !filter.MatchString(c.Name) }); len(chosen) > 0 {
			byFile = append(byFile, chosen)
		}
	}
	if len(byFile) == 0 {
		return result, nil
	}
	set, err := a.loadHooks(ctx, c, nil)
	if err != nil {
		return result, err
	}
	defer set.Close()
	for _, chosen := range byFile {
		results := make([]policy.TestResult, len(chosen))
		for i := range chosen {
			one := &chosen[i]
			one.ConsulVersion = cmp.Or(one.ConsulVersion, threeNumbers.FindString(c.Services.Consul.Version))
			results[i] = one.Run(ctx, set)
		}
		if update && ctx.Err() == nil {
			result.Updated = append(result.Updated, cases.UpdateFile(chosen, results)...)
		}
		result.Tests = append(result.Tests, results...)
	}
	return result, nil
}

// coverageTest is the threshold as a test, so that every format shows it.
func coverageTest(files []policy.FileCoverage, threshold float64) policy.TestResult {
	share := percentCovered(files...)
	result := policy.TestResult{Name: "coverage", Passed: share >= threshold}
	if !result.Passed {
		result.Detail = fmt.Sprintf("tests evaluate %.1f%% of the policies' lines, and --threshold asks for %g%%", math.Floor(10*share)/10, threshold)
	}
	return result
}

func percentCovered(files ...policy.FileCoverage) float64 {
	var covered, lines int
	for _, file := range files {
		covered, lines = covered+file.Covered, lines+file.Covered+len(file.Missed)
	}
	if lines == 0 {
		return 100
	}
	return 100 * float64(covered) / float64(lines)
}

func caseFiles(paths []string) (files []string, err error) {
	for _, root := range paths {
		if info, statErr := os.Stat(root); statErr == nil && info.IsDir() {
			root += string(filepath.Separator) // so that a link to a folder is entered
		}
		err = errors.Join(err, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
			case path != root && strings.HasPrefix(entry.Name(), "."):
				if entry.IsDir() {
					return filepath.SkipDir
				}
			case cases.IsFile(path) && !slices.ContainsFunc(files, func(known string) bool { return samePath(known, path) }):
				files = append(files, path)
			}
			return err
		}))
	}
	return files, err
}

func (r testResult) print(p *report.Printer, verbose bool) {
	for _, update := range r.Updated {
		p.Line(report.Yellow, "UPDATED %s  (%s:%d)", update.Name, update.File, update.Line)
		report.Each(p, report.Plain, "    ", update.Changes)
	}
	var passed, failed, skipped int
	for _, test := range r.Tests {
		word, style := "FAIL", report.Red
		switch {
		case test.Skipped:
			word, style, skipped = "SKIP", report.Yellow, skipped+1
		case test.Passed:
			word, style, passed = "PASS", report.Green, passed+1
		default:
			failed++
		}
		if test.Passed && !verbose {
			continue
		}
		var place string
		if test.File != "" {
			place = fmt.Sprintf("  (%s:%d)", test.File, test.Line)
		}
		p.Line(style, "%s %s%s", word, test.Name, place)
		for line := range strings.Lines(strings.TrimSpace(test.Detail + "\n" + test.Output)) {
			p.Line(report.Plain, "    %s", strings.TrimSuffix(line, "\n"))
		}
	}
	for _, file := range r.Coverage {
		line := fmt.Sprintf("%5.1f%%  %s", percentCovered(file), file.File)
		if len(file.Missed) > 0 {
			line += "  missed lines: " + strings.Trim(fmt.Sprint(file.Missed), "[]")
		}
		p.Line(report.Plain, "%s", line)
	}
	var updated string
	if len(r.Updated) > 0 {
		updated = fmt.Sprintf(" (%d updated)", len(r.Updated))
	}
	p.Line(report.Bold, "%d passed%s, %d failed, %d skipped", passed, updated, failed, skipped)
}
