package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/status"
)

// StatusExit is the exit status of `registrar status`. With an ID, only that service counts.
func StatusExit(s status.Status, id string) int {
	counts := s.Totals()
	failed := counts.Failing > 0 || id != "" && counts.Services == 0 || id == "" && len(s.Problems()) > 0
	return Exit(failed, counts.Denied > 0)
}

// Status shows the whole of a status, or the detail of the services that were asked for by id.
func (p *Printer) Status(s status.Status, id string) {
	problems := status.Fold(s.Problems())
	p.problems(problems.First)
	if len(problems.Rest) > 0 {
		p.Line(Red, "! %d more at the end", len(problems.Rest))
	}
	Each(p, Yellow, "! ", s.Notices())
	skipped := s.Skipped(id)
	for _, k := range skipped {
		p.Line(Yellow, "skipped %s: %s", k.Origin, k.Reason)
	}
	switch {
	case id == "":
		p.serviceTable(s)
		p.process(s)
	case len(s.Tagged) > 0:
		p.Line(Red, "no service has the ID or name %q; it is a tag of %s", id, fleet.Few(s.Tagged))
	case len(s.Services) == 0 && len(skipped) == 0:
		p.Line(Red, "no source declares a service with the ID or name %q, and the gateway has not lately refused one", id)
		p.Line(Plain, "what is registered without registrar, and what Consul itself has refused a client, is not known here")
	default:
		for _, service := range s.Services {
			p.serviceDetail(service, s)
		}
	}
	p.problems(problems.Rest)
}

func (p *Printer) problems(problems []string) {
	for _, problem := range problems {
		lines := strings.Split(problem, "\n")
		p.Line(Red, "! %s", lines[0])
		Each(p, Red, "  ", lines[1:])
	}
}

func styleOf(s status.Service) Style {
	switch {
	case s.State == model.StateFailing || s.State == model.StateConflict || s.State == model.StateDenied:
		return Red
	case s.State != model.StateSynced || s.Unread != "" || len(s.Warnings) > 0 || s.HasFailingProbe() || s.Health != "" && s.Health != model.Passing:
		return Yellow
	}
	return Plain
}

func (p *Printer) serviceTable(s status.Status) {
	rows := [][]string{{"SERVICE", "STATE", "SOURCE", "HEALTH", "AGE", "REASON"}}
	styles := []Style{Bold}
	for _, v := range s.Services {
		notes := []string{v.Note(), v.WarningLine()}
		for _, probe := range v.Probes {
			notes = append(notes, probe.WithAge(s.Time))
		}
		note := strings.Join(slices.DeleteFunc(notes, func(note string) bool { return note == "" }), "; ")
		rows = append(rows, []string{v.Label(), string(v.State), v.Source, cmp.Or(string(v.Health), "-"), status.Age(cmp.Or(v.ConditionSince, v.Since), s.Time), note})
		styles = append(styles, styleOf(v))
	}
	p.table(rows, styles)
	summary, separator := Count(len(s.Services), "service"), ": "
	for _, c := range s.Counts() {
		summary, separator = fmt.Sprintf("%s%s%d %s", summary, separator, c.Services, c.Condition), ", "
	}
	for _, tally := range s.Tallies() {
		if !tally.Condition.IsState() {
			summary += fmt.Sprintf("; %d %s", tally.Services, tally.Condition)
		}
	}
	if outdated := s.Outdated(); outdated > 0 {
		summary += fmt.Sprintf("; %d outdated", outdated)
	}
	if warned := s.Warned(); warned > 0 {
		summary += fmt.Sprintf("; %d warned", warned)
	}
	p.Line(Bold, "%s", summary)
}

func (p *Printer) process(s status.Status) {
	p.Line(Plain, "")
	for _, source := range s.Sources {
		p.Line(Plain, "source    %s (%s): %s, %s", source.Name, source.Kind, source.Health, Count(source.Services, "service"))
		Each(p, Yellow, "          ", source.Warnings)
		const shown = 10
		for _, k := range source.Skipped[:min(len(source.Skipped), shown)] {
			p.Line(Plain, "          skipped %s: %s", k.Origin, k.Reason)
		}
		if more := len(source.Skipped) - shown; more > 0 {
			p.Line(Plain, "          %d more are skipped; `registrar status NAME` says why", more)
		}
	}
	for _, provider := range s.Providers {
		name := strings.TrimSpace(provider.Name + " " + provider.Version)
		if provider.Node != "" {
			name += " on node " + provider.Node
		}
		p.Line(Plain, "provider  %s: synced %s", name, status.Ago(provider.Synced, s.Time))
		if provider.CatalogError != "" {
			p.Line(Yellow, "          the catalog could not be read %s", status.Ago(provider.CatalogTried, s.Time))
		}
		if provider.CatalogUnchecked != "" {
			p.Line(Yellow, "          the catalog is not checked: %s", provider.CatalogUnchecked)
		}
	}
	for _, e := range s.Elections {
		p.Line(Plain, "leader    of source %s: %s", e.Source, e.Summary())
	}
	var hooks []string
	for _, h := range s.Hooks {
		hooks = append(hooks, fmt.Sprintf("%s (%s)", h.Name, h.Mode))
	}
	p.Line(Plain, "hooks     %s", cmp.Or(strings.Join(hooks, ", "), "none"))
	if kept := s.LastGoodHooks; kept != nil && kept.Error != "" {
		p.Line(Yellow, "          they are not kept for a start at which they do not load: %s", kept.Error)
	}
	Each(p, Yellow, "          ", s.HookWarnings)
	for _, b := range s.Bundles {
		p.Line(Plain, "bundle    %s: revision %s, last answer %s", b.Name, cmp.Or(b.Revision, "not set"), status.Ago(b.Answered, s.Time))
		if b.Error != "" {
			p.Line(Yellow, "          stale: %s", b.Error)
		}
	}
	p.fleet(s)
	outcome := "ok"
	if s.Reload.Error != "" {
		outcome = "failed; the last good one was " + status.Ago(s.Reload.LastGood, s.Time)
	}
	p.Line(Plain, "reload    %s (%s): %s", status.Ago(s.Reload.Time, s.Time), s.Reload.Cause, outcome)
	for _, c := range s.Credentials {
		if !c.Rotated.IsZero() {
			p.Line(Plain, "rotated   %s, %s", c.Name, status.Ago(c.Rotated, s.Time))
		}
	}
	readiness := "ready"
	if len(s.Unready) > 0 {
		readiness = "not ready: " + strings.Join(s.Unready, "; ")
	}
	p.Line(Plain, "process   owner %s, up %s, %s", s.Owner, status.Age(s.Started, s.Time), readiness)
}

func (p *Printer) fleet(s status.Status) {
	f := s.Fleet
	if f == nil {
		return
	}
	p.Line(Plain, "fleet     %s: release %s", f.Prefix, fleet.Short(f.Release))
	if f.Rollout != nil {
		p.Line(Yellow, "          release %s is being rolled out, and has reached %d%%", fleet.Short(f.Rollout.Release), f.Rollout.Percent)
	}
	if c := f.Coordinator; c != nil && c.Leading {
		p.Line(Plain, "          this is the coordinator: %s among %s, audited %s", Count(len(c.Findings), "finding"), Count(c.Instances, "instance"), status.Ago(c.Audited, s.Time))
	} else if c != nil {
		p.Line(Plain, "          the coordinator is %s", cmp.Or(c.Leader, "not elected"))
	}
}

func (p *Printer) serviceDetail(v status.Service, s status.Status) {
	p.Line(cmp.Or(styleOf(v), Green), "%s: %s for %s  (%s)", v.Label(), v.State, status.Age(v.Since, s.Time), strings.TrimSuffix("source "+v.Source+", "+v.Origin, ", "))
	if !v.Condition.IsState() && !v.ConditionSince.IsZero() {
		p.Line(Yellow, "    condition: %s for %s", v.Condition, status.Age(v.ConditionSince, s.Time))
	}
	if v.Reason != "" && (v.Decision == nil || v.Reason != v.Decision.Reason()) {
		p.Line(Plain, "    reason: %s", v.ReasonShown())
	}
	if v.Outdated {
		p.Line(Yellow, "    outdated: the hooks would now treat it differently, and it stays as it was registered")
	}
	if v.Unread != "" {
		p.Line(Yellow, "    unread: %s", v.Unread)
	}
	for _, source := range s.Sources {
		for _, warning := range source.Warnings {
			if source.Name == v.Source && warning.Origin == v.Origin {
				p.Line(Yellow, "    warning: %s", warning.Message)
			}
		}
	}
	if v.Caller != nil {
		p.Line(Plain, "    caller: %s", v.CallerSummary())
	}
	for _, probe := range v.Probes {
		p.Line(Plain, "    %s", probe.WithAge(s.Time))
	}
	for _, remark := range v.Remarks() {
		p.Line(Plain, "    %s: %s", remark.Kind, remark.Message)
	}
	if v.Decision != nil {
		p.Changes("    ", v.Decision.Changes)
	}
	p.Line(Plain, "    %s", s.Registration(v))
	p.checks("check", v.Checks)
	p.checks("node's check", v.NodeChecks)
	p.checks("sidecar's check", v.SidecarChecks)
}

func (p *Printer) checks(label string, checks []status.Check) {
	for _, c := range checks {
		p.Line(Plain, "    %s %s: %s", label, c.ID, c.Status)
		if c.Maintenance != "" {
			p.Line(Yellow, "        in maintenance: %s", c.Maintenance)
		}
		for line := range strings.Lines(c.Output) {
			p.Line(Plain, "        %s", strings.TrimRight(line, "\r\n"))
		}
	}
}
