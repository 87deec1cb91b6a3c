package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/teamreport"
)

// A report on all teams has details for so many of them, with so many lines of each kind, and so many instances in a line.
const maxDetailedTeams, maxTeamLines, maxLineInstances = 20, 5, 3

// Teams shows a report by team.
type Teams struct {
	teamreport.Report
	// Only, unless nil, names the one team to show, in full.
	Only *string
}

// Write shows the report in a format: text, markdown or json.
func (t Teams) Write(w io.Writer, format string) error {
	return Write(w, format, t.Report, func(p *Printer) {
		page := teamsPage{Teams: t, markup: terminal{p}}
		if format == "markdown" {
			page.markup = markdown{p}
			p.Line(Plain, "# Violations by team")
		}
		page.print()
	})
}

// teamRow is a team with its change, which is zero if there is none.
type teamRow struct {
	teamreport.Team
	change teamreport.Change
}

func (r teamRow) hasChanged() bool { return r.change.Presence != "" }

// rows are in the teams' rank. Those that have gone come last.
func (t Teams) rows() (rows []teamRow) {
	changes := map[string]teamreport.Change{}
	var gone []teamRow
	if t.Since != nil {
		for _, change := range t.Since.Teams {
			changes[change.Name] = change
			if change.Presence == teamreport.Gone {
				gone = append(gone, teamRow{teamreport.Team{Name: change.Name}, change})
			}
		}
	}
	for _, team := range t.Teams {
		rows = append(rows, teamRow{team, changes[team.Name]})
	}
	return append(rows, gone...)
}

// Has reports whether a team is in the report, or has gone from it.
func (t Teams) Has(name string) bool {
	return slices.ContainsFunc(t.rows(), func(r teamRow) bool { return r.Name == name })
}

type teamsPage struct {
	Teams
	markup
}

func (p teamsPage) print() {
	p.printSummary()
	all := p.rows()
	rows := slices.DeleteFunc(slices.Clone(all), func(r teamRow) bool {
		if p.Only != nil {
			return r.Name != *p.Only
		}
		return r.IsInOrder() && !r.hasChanged()
	})
	if len(rows) > 0 {
		p.printTable(rows)
	}
	if rest := len(all) - len(rows); rest > 0 && p.Only == nil {
		p.paragraph(Green, Count(rest, "team")+" with nothing to report")
	}
	p.printDetails(rows)
	for _, unseen := range p.Unseen {
		p.paragraph(Faint, "not seen: "+p.literal(unseen))
	}
}

func (p teamsPage) printSummary() {
	var change teamreport.Counts
	since := ""
	if p.Since != nil {
		change, since = p.Since.Counts, "; changes since "+p.Since.Time.UTC().Format(time.RFC3339)
	}
	p.paragraph(Bold, fmt.Sprintf("violations: %s new, %s known; instances: %s ungoverned of %s%s",
		withChange(p.Counts.NewViolations, change.NewViolations), withChange(p.Counts.KnownViolations, change.KnownViolations),
		withChange(p.Counts.Ungoverned, change.Ungoverned), withChange(p.Counts.Registered, change.Registered), since))
	warnings := p.Gaps
	if p.Since != nil { // these have the gaps
		warnings = p.Since.Warnings
	}
	for _, warning := range warnings {
		p.paragraph(Yellow, "warning: "+p.literal(warning))
	}
}

func withChange(n, change int) string {
	if change == 0 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%d (%+d)", n, change)
}

// title is a team's name as show writes it, and says if the team has come or gone.
func (r teamRow) title(show func(string) string) string {
	title := "(no team)"
	if r.Name != "" {
		title = show(r.Name)
	}
	if presence := r.change.Presence; presence == teamreport.Appeared || presence == teamreport.Gone {
		title += " (" + string(presence) + ")"
	}
	return title
}

func (p teamsPage) printTable(rows []teamRow) {
	cells, styles := [][]string{{"TEAM", "NEW", "KNOWN", "UNGOVERNED", "INSTANCES", "EXEMPTIONS", "FIRST END"}}, []Style{Bold}
	for _, r := range rows {
		now, change, end := r.Counts, r.change.Counts, ""
		if first := r.FirstEnd(); !first.IsZero() {
			end = first.Format(time.DateOnly)
		} else if len(r.Exemptions) > 0 {
			end = "never"
		}
		cells = append(cells, []string{
			r.title(p.cell), withChange(now.NewViolations, change.NewViolations), withChange(now.KnownViolations, change.KnownViolations),
			withChange(now.Ungoverned, change.Ungoverned), withChange(now.Registered, change.Registered),
			withChange(len(r.Exemptions), r.change.Exemptions), end,
		})
		style := Plain
		if now.NewViolations > 0 {
			style = Red
		}
		styles = append(styles, style)
	}
	p.table(cells, styles)
}

// printDetails puts first the teams whose violations have changed, or one that has mended all would rank too low to be shown.
func (p teamsPage) printDetails(rows []teamRow) {
	var changed, others []teamRow
	for _, r := range rows {
		if c := r.change; len(c.Appeared)+len(c.Mended)+len(c.Exempted)+len(c.Moved) > 0 {
			changed = append(changed, r)
		} else if !r.IsInOrder() {
			others = append(others, r)
		}
	}
	rows = append(changed, others...)
	for _, r := range rows[:min(len(rows), maxDetailedTeams)] {
		p.printTeam(r)
	}
	if rest := len(rows) - maxDetailedTeams; rest > 0 {
		p.paragraph(Faint, fmt.Sprintf("For the details of %s, add `--team NAME` or use `--format json`.", Count(rest, "more team")))
	}
}

func (p teamsPage) printTeam(r teamRow) {
	p.heading(r.title(p.name))
	p.printViolations(Red, "appeared", r.change.Appeared)
	p.printViolations(Green, "mended", r.change.Mended)
	p.printViolations(Yellow, "now exempt", r.change.Exempted)
	p.printViolations(Plain, "now another team's", r.change.Moved)
	p.printViolations(Red, "new", r.Violations[:r.Counts.NewViolations])
	p.printViolations(Yellow, "known", r.Violations[r.Counts.NewViolations:])
	p.printLines(Plain, "exemption", len(r.Exemptions), func(i int) string {
		e, end := r.Exemptions[i], "never ends"
		if !e.Expires.IsZero() {
			end = "ends at " + e.Expires.Format(time.RFC3339)
		}
		return fmt.Sprintf("%s from %s, hides %s, %s: %s",
			p.literal(strings.Join(e.Services, ", ")), p.name(e.Hook), Count(len(e.Hides), "violation"), end, p.literal(e.Reason))
	})
	p.printLines(Plain, "ungoverned", len(r.Ungoverned), func(i int) string {
		u := r.Ungoverned[i]
		return p.name(model.NewScopedID(u.Namespace, u.Service).String()) + ": " + p.instances(u.Instances)
	})
}

func (p teamsPage) printViolations(style Style, label string, violations []teamreport.Violation) {
	p.printLines(style, label, len(violations), func(i int) string {
		v := violations[i]
		return fmt.Sprintf("%s (%s): %s: %s", p.name(model.NewScopedID(v.Namespace, v.Service).String()),
			Count(len(v.Instances), "instance"), p.name(cmp.Or(v.Hook, "registrar")), p.literal(v.Message))
	})
}

// printLines prints the first of n lines, or all for the only team.
func (p teamsPage) printLines(style Style, label string, n int, line func(i int) string) {
	shown := p.bounded(n, maxTeamLines)
	for i := range shown {
		p.item(style, label+": "+line(i))
	}
	if shown < n {
		p.item(Faint, fmt.Sprintf("%s: %d more, which `--team` lists", label, n-shown))
	}
}

func (p teamsPage) instances(all []audit.Instance) string {
	var names []string
	for _, instance := range all[:p.bounded(len(all), maxLineInstances)] {
		names = append(names, p.literal(instance.String()))
	}
	if len(names) < len(all) {
		names = append(names, fmt.Sprintf("and %d more", len(all)-len(names)))
	}
	return strings.Join(names, ", ")
}

func (p teamsPage) bounded(n, limit int) int {
	if p.Only != nil {
		return n
	}
	return min(n, limit)
}
