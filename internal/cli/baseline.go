package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/policy-registrar/registrar/internal/baseline"
	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/support/text"
	"github.com/policy-registrar/registrar/provider/consul"
)

// maxListedEntries bounds each list of entries in text; JSON has all.
const maxListedEntries = 50

const refusedPrefix = "refused at its next registration, whatever the baseline has: "

type baselineResult struct {
	File string `json:"file"`
	// Written is false if the file was right as it was.
	Written bool `json:"written"`
	// Services were judged, each with its sidecar. Of Submissions of them, the submission was known.
	Services    int `json:"services"`
	Submissions int `json:"submissions"`
	// Entries are in the file now.
	Entries int `json:"entries"`
	baseline.Update
	// Notes say what could not be taken into account.
	Notes []string `json:"notes"`
}

func (a *app) baselineCommand() *cobra.Command {
	var add bool
	var files statusFiles
	cmd := &cobra.Command{
		Use: "baseline", Short: "Write down the violations that run today, for ratchet to tolerate", Args: cobra.NoArgs,
		Long: "Write baseline.hcl beside --config, from the catalog, the configuration's files, and what a running\n" +
			"registrar was given. Later runs only drop what is mended, unless --add is given.",
		Example: "  registrar baseline --config release/registrar.hcl",
		RunE: a.withAgent(func(ctx context.Context, c config.Config, agent *consul.Provider, _ []string) error {
			if c.Hooks.BaselinePath == "" {
				return errors.New("give --config: the baseline is written beside that file, for its hooks")
			}
			result, err := a.updateBaseline(ctx, c, agent, add, files)
			if err != nil {
				return fmt.Errorf("%w\nnothing was written", err)
			}
			return report.Write(a.stdout, a.flags.format, result, result.print)
		}),
	}
	cmd.Flags().BoolVar(&add, "add", false, "take in the violations that an existing baseline lacks")
	a.addAdminFlags(cmd.Flags(), &files)
	return cmd
}

func (a *app) updateBaseline(
	ctx context.Context, c config.Config, agent *consul.Provider, add bool, files statusFiles,
) (baselineResult, error) {
	result := baselineResult{File: c.Hooks.BaselinePath}
	collectLessOften()
	set, err := a.loadNodeHooks(ctx, c, agent)
	if err != nil {
		return result, err
	}
	defer set.Close()
	a.warn(set.Warnings)
	running, err := a.findSubjects(ctx, c, agent, files)
	if err != nil {
		return result, err
	}
	survey, err := baseline.Take(ctx, set.Chain, running.subjects)
	if err != nil {
		return result, err
	}

	known := set.Baseline()
	result.Update = known.Update(survey, add || !known.Exists)
	result.Services, result.Submissions, result.Notes = len(running.subjects), running.submissions(), running.notes
	result.Entries, result.Written = len(known.Entries()), !known.Exists || !result.IsEmpty()
	if !result.Written {
		return result, nil
	}
	return result, known.Write(result.File)
}

func (r baselineResult) print(p *report.Printer) {
	printEntries(p, report.Green, "+ ", r.Added, maxListedEntries)
	printEntries(p, report.Red, "- ", r.Dropped, maxListedEntries)
	printEntries(p, report.Yellow, "! ", r.New, maxListedEntries)
	printEntries(p, report.Red, refusedPrefix, r.Refused, maxListedEntries)
	printNames(p, "marked unseen, since a submission is not known", r.Unseen)
	printNames(p, "no longer unseen, since every submission is known", r.Narrowed)
	printNames(p, "not running, and kept until you delete them", r.Absent)
	report.Each(p, report.Faint, "not seen: ", r.Notes)

	outcome := "is unchanged"
	if r.Written {
		outcome = fmt.Sprintf("is written: %d added, %d dropped", len(r.Added), len(r.Dropped))
	}
	p.Line(report.Bold, "%s %s. It has %s, from %s", r.File, outcome,
		report.Count(r.Entries, "known violation"), report.Count(r.Services, "service"))
	if len(r.New) > 0 {
		p.Line(report.Yellow, "It lacks %s (!), which --add takes in", report.Count(len(r.New), "violation"))
	}
}

func printEntries(p *report.Printer, style report.Style, prefix string, entries []baseline.Entry, limit int) {
	for _, e := range entries[:min(len(entries), limit)] {
		p.Line(style, "%s%s: %s: %s", prefix, e.Name, e.Hook, e.Message)
	}
	if len(entries) > limit {
		p.Line(style, "%sand %d more", prefix, len(entries)-limit)
	}
}

func printNames(p *report.Printer, title string, names []baseline.Name) {
	if len(names) > 0 {
		p.Line(report.Plain, "%s: %s", title, listFirst(text.OfEach(names), maxListedInstances))
	}
}
