package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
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
	run               string
	coverage, verbose bool
}

type testResult struct {
	Tests    []policy.TestResult   `json:"tests"`
	Coverage []policy.FileCoverage `json:"coverage,omitempty"`
}

func (a *app) testCommand() *cobra.Command {
	var opts testOptions
	cmd := &cobra.Command{
		Use: "test [PATH...]", Short: "Run Rego tests and table cases with the production engine",
		Long: "Run the Rego tests, and the table cases in *" + cases.Suffix + " files, under PATH and the policy paths.\n" +
			"Table cases go through the whole chain of --config, --policy and --plugin.",
		RunE: func(cmd *cobra.Command, paths []string) error {
			result, err := a.test(cmd.Context(), paths, opts)
			if err != nil {
				return err
			}
			if slices.ContainsFunc(result.Tests, func(r policy.TestResult) bool { return !r.Passed && !r.Skipped }) {
				a.status = report.ExitRefused
			}
			asText := func(p *report.Printer) { result.print(p, opts.verbose) }
			return report.Write(a.stdout, a.flags.format, result, asText)
		},
	}
	cmd.Flags().StringVarP(&opts.run, "run", "r", "", "run only the tests whose names match this `regexp`")
	cmd.Flags().BoolVarP(&opts.coverage, "coverage", "c", false, "report the lines that no Rego test evaluates")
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
	rego, err := trial.TestPolicies(ctx, policy.TestOptions{Options: policyOpts, Run: opts.run, Coverage: opts.coverage})
	if err != nil {
		return result, err
	}

	c.Hooks.PolicyPaths = rego.PolicyPaths
	table, err := a.runCases(ctx, c, paths, filter)
	result = testResult{Tests: append(rego.Results, table...), Coverage: rego.Coverage}
	if err == nil && len(result.Tests) == 0 {
		err = errors.New("no tests found in " + strings.Join(paths, ", "))
	}
	return result, err
}

func (a *app) runCases(ctx context.Context, c config.Config, paths []string, filter *regexp.Regexp) ([]policy.TestResult, error) {
	var all []cases.Case
	files, err := caseFiles(paths)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		loaded, warnings, err := cases.Load(file)
		if err != nil {
			return nil, err
		}
		a.warn(warnings)
		all = append(all, slices.DeleteFunc(loaded, func(c cases.Case) bool { return !filter.MatchString(c.Name) })...)
	}
	if len(all) == 0 {
		return nil, nil
	}
	set, err := a.loadHooks(ctx, c, nil)
	if err != nil {
		return nil, err
	}
	defer set.Close()
	var results []policy.TestResult
	for _, one := range all {
		one.ConsulVersion = cmp.Or(one.ConsulVersion, threeNumbers.FindString(c.Services.Consul.Version))
		results = append(results, one.Run(ctx, set))
	}
	return results, nil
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
			case strings.HasSuffix(path, cases.Suffix) && !slices.ContainsFunc(files, func(known string) bool { return samePath(known, path) }):
				files = append(files, path)
			}
			return err
		}))
	}
	return files, err
}

func (r testResult) print(p *report.Printer, verbose bool) {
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
		p.Line(style, "%s %s  (%s:%d)", word, test.Name, test.File, test.Line)
		for line := range strings.Lines(strings.TrimSpace(test.Detail + "\n" + test.Output)) {
			p.Line(report.Plain, "    %s", strings.TrimSuffix(line, "\n"))
		}
	}
	for _, file := range r.Coverage {
		line := fmt.Sprintf("%5.1f%%  %s", 100*float64(file.Covered)/float64(max(file.Covered+len(file.Missed), 1)), file.File)
		if len(file.Missed) > 0 {
			line += "  missed lines: " + strings.Trim(fmt.Sprint(file.Missed), "[]")
		}
		p.Line(report.Plain, "%s", line)
	}
	p.Line(report.Bold, "%d passed, %d failed, %d skipped", passed, failed, skipped)
}
