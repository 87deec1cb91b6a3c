package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/stale"
	"github.com/policy-registrar/registrar/internal/support/redact"
	"github.com/policy-registrar/registrar/provider/consul"
)

// The findings of one group that text shows without --all, and the instances that it names for one node.
const maxStaleShown, maxUnknownShown, maxNamedOnNode = 5, 3, 5

type staleResult struct {
	stale.Report
	// Unseen says what could not be taken into account.
	Unseen []string        `json:"unseen"`
	Errors []model.Problem `json:"errors"`
}

func (a *app) staleCommand() *cobra.Command {
	var criticalFor time.Duration
	var all bool
	cmd := &cobra.Command{
		Use: "stale", Short: "Say why dead instances are still in the Consul catalog and how to remove them, and remove nothing", Args: cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error {
			if criticalFor < 0 {
				return errors.New("--critical-for must not be negative")
			}
			return nil
		},
		RunE: a.withAgent(func(ctx context.Context, c config.Config, agent *consul.Provider, _ []string) error {
			result, err := findStale(ctx, c, agent, criticalFor)
			if err != nil {
				return err
			}
			a.status = report.Exit(len(result.Errors) > 0, len(result.Stale) > 0)
			return report.Write(a.stdout, a.flags.format, result, func(p *report.Printer) { result.print(p, all) })
		}),
	}
	cmd.Flags().DurationVar(&criticalFor, "critical-for", time.Hour, "how long an instance must have been seen critical; 0 takes every critical one")
	cmd.Flags().BoolVar(&all, "all", false, "print every finding, not the first few of each cause")
	return cmd
}

func findStale(
	ctx context.Context, c config.Config, agent *consul.Provider, criticalFor time.Duration,
) (staleResult, error) {
	result := staleResult{Unseen: []string{}, Errors: []model.Problem{}}
	snapshot, err := stale.Read(ctx, agent)
	if err != nil {
		return result, err
	}
	result.Unseen = append(result.Unseen, snapshot.Unseen...)
	for _, err := range snapshot.Errors {
		result.Errors = append(result.Errors, model.Problem{Origin: core.DefaultProvider, Message: redact.Text(err.Error())})
	}

	opts := stale.Options{Agent: c.Services.Consul, Now: time.Now().UTC(), CriticalFor: criticalFor}
	path, err := stale.HistoryPath(c.DataDir, opts.Agent.Address)
	earlier, loadErr := stale.LoadHistory(path)
	if loadErr != nil {
		result.Unseen = append(result.Unseen, "what earlier runs saw critical: "+loadErr.Error())
	}
	opts.History = earlier.After(snapshot, opts.Now)
	if err == nil {
		err = opts.History.Save(path)
	}
	if err != nil && criticalFor > 0 && len(opts.History) > 0 {
		result.Errors = append(result.Errors, model.Problem{Origin: "--data-dir", Message: "what is critical cannot be kept for a later run: " + err.Error()})
	}
	result.Report = stale.Find(snapshot, opts)
	return result, nil
}

func (r staleResult) print(p *report.Printer, all bool) {
	isCut := false
	section := func(findings []stale.Finding, style report.Style, label string, limit int) {
		for _, group := range groupStale(findings) {
			p.Line(style, "%s%s (%d): %s", label, group[0].Cause, len(group), group[0].Reason)
			if group[0].Advice != "" {
				p.Line(report.Faint, "  note: %s", group[0].Advice)
			}
			for i, f := range group {
				if i == limit && !all {
					p.Line(report.Faint, "  and %d more", len(group)-i)
					isCut = true
					break
				}
				p.Line(report.Plain, "  %s", describeStale(f, all))
				if f.Command != "" { // not by Line, which would edit an ID that looks like a URL
					_, _ = fmt.Fprintln(p, "   ", f.Command) // Flush reports errors
				}
			}
		}
	}
	section(r.Stale, report.Red, "", maxStaleShown)
	section(r.Unknown, report.Yellow, "unknown, ", maxUnknownShown)
	report.Each(p, report.Red, "error: ", r.Errors)
	report.Each(p, report.Faint, "not seen: ", r.Unseen)
	dead, empty := countStale(r.Stale)
	summary := fmt.Sprintf("%s: %d stale", report.Count(r.Instances, "instance"), dead)
	if unknown, _ := countStale(r.Unknown); unknown > 0 {
		summary += fmt.Sprintf(", %d unknown", unknown)
	}
	if empty > 0 {
		summary += "; " + report.Count(empty, "stale node") + " without any"
	}
	if isCut {
		summary += " (--all shows each)"
	}
	p.Line(report.Bold, "%s", summary)
}

// groupStale splits sorted findings into those that share their explanation.
func groupStale(findings []stale.Finding) (groups [][]stale.Finding) {
	for i, f := range findings {
		if i == 0 || f.Reason != findings[i-1].Reason || f.Advice != findings[i-1].Advice {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], f)
	}
	return groups
}

func countStale(findings []stale.Finding) (instances, emptyNodes int) {
	for _, f := range findings {
		if instances += len(f.Instances); len(f.Instances) == 0 {
			emptyNodes++
		}
	}
	return instances, emptyNodes
}

func describeStale(f stale.Finding, all bool) string {
	var names []string
	for _, in := range f.Instances {
		name := in.ID
		if in.Namespace != "" {
			name = in.Namespace + "/" + name
		}
		if in.Owner != "" && len(f.Instances) == 1 {
			name += fmt.Sprintf(" (owner %s, source %s)", in.Owner, in.Source)
		}
		names = append(names, name)
	}
	text, limit := f.Node, maxNamedOnNode
	if all {
		limit = len(names)
	}
	if len(names) > 0 {
		text += ": " + listFirst(names, limit)
	}
	if !f.CriticalSince.IsZero() {
		text += "; critical, seen since " + f.CriticalSince.Format(time.RFC3339)
	}
	if f.RunOn != "" {
		text += "; run this on that node:"
	}
	return text
}
