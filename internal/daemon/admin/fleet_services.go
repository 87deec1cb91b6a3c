package admin

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/datacenter"
	"github.com/policy-registrar/registrar/internal/stale"
	"github.com/policy-registrar/registrar/internal/support/text"
)

// This file has the rows of the fleet's page that are about services.

type teamRow struct {
	Name   string `json:"name"`
	Counts counts `json:"counts"`
	Bar    bar    `json:"-"`
}

type hookRow struct {
	Name            string `json:"name"`
	Findings        int    `json:"findings"`
	NewViolations   int    `json:"new_violations"`
	KnownViolations int    `json:"known_violations"`
	Bar             bar    `json:"-"`
}

// bar shows the violations of a team or a hook, which its parameter and name say. Its widths are in percent.
type bar struct {
	Parameter, Name      string
	New, Known           int
	NewWidth, KnownWidth float64
}

// barOf is as long as the panel for the most violations.
func barOf(parameter, name string, c datacenter.Counts, most int) bar {
	width := func(n int) float64 { return 100 * float64(n) / float64(max(most, 1)) }
	return bar{parameter, name, c.NewViolations, c.KnownViolations, width(c.NewViolations), width(c.KnownViolations)}
}

func (r reporter) teams() []*datacenter.Team {
	return those(r.Teams, func(t *datacenter.Team) bool { return r.Words.AreIn(cmp.Or(t.Name, "no team")) })
}

func (r reporter) teamRow(team *datacenter.Team) teamRow {
	most := 0
	for _, t := range r.Teams {
		most = max(most, t.Counts.NewViolations+t.Counts.KnownViolations)
	}
	return teamRow{team.Name, r.visible(team.Counts), barOf("team", team.Name, team.Counts, most)}
}

func (r reporter) hooks() []*datacenter.Hook {
	return those(r.Hooks, func(h *datacenter.Hook) bool { return r.Words.AreIn(h.Name) })
}

func (r reporter) hookRow(hook *datacenter.Hook) hookRow {
	most := 0
	for _, h := range r.Hooks {
		most = max(most, h.Counts.NewViolations+h.Counts.KnownViolations)
	}
	return hookRow{hook.Name, hook.Findings, hook.Counts.NewViolations, hook.Counts.KnownViolations, barOf("hook", hook.Name, hook.Counts, most)}
}

// matchRow tells of the instances of a service that an address picks. Its node and reasons are those of the worst.
type matchRow struct {
	Name      string               `json:"name"`
	Namespace string               `json:"namespace,omitempty"`
	Condition datacenter.Condition `json:"condition"`
	Teams     []string             `json:"teams"`
	Instances int                  `json:"instances"`
	// Of counts all instances of the service, and InCondition the picked ones that have Condition.
	Of          int      `json:"of"`
	InCondition int      `json:"in_condition"`
	Node        string   `json:"node"`
	Reasons     []string `json:"reasons,omitempty"`
}

func matchRowOf(match datacenter.Match) matchRow {
	service, worst := match.Service, match.Instances[0]
	alike := those(match.Instances, func(i *datacenter.Instance) bool { return i.Condition == worst.Condition })
	return matchRow{
		Name: service.Name, Namespace: service.Namespace, Condition: worst.Condition, Teams: service.Teams,
		Instances: len(match.Instances), Of: len(service.Instances), InCondition: len(alike), Node: worst.Node, Reasons: worst.Reasons(),
	}
}

type instanceRow struct {
	*datacenter.Instance
	Service   string   `json:"service"`
	Namespace string   `json:"namespace,omitempty"`
	Reasons   []string `json:"reasons,omitempty"`
}

func (row instanceRow) withReasons() instanceRow {
	row.Reasons = row.Instance.Reasons()
	return row
}

type findingRow struct {
	audit.Finding
	// Trait is empty for a finding that is no violation.
	Trait datacenter.Trait `json:"is,omitempty"`
}

// Names are those of its instances.
func (row findingRow) Names() []string { return text.OfEach(row.Instances) }

func findingRowOf(finding audit.Finding) findingRow {
	return findingRow{finding, datacenter.TraitOf(finding)}
}

func (r reporter) findings() []audit.Finding { return those(r.Findings, r.PicksFinding) }

func findingsOf(services []*datacenter.Service) (rows []findingRow) {
	var findings []audit.Finding
	for _, service := range services {
		findings = append(findings, service.Findings...)
	}
	datacenter.SortFindings(findings)
	for _, finding := range findings {
		rows = append(rows, findingRowOf(finding))
	}
	return rows
}

// exemptionRow is what one exemption hides of one team's service.
type exemptionRow struct {
	Hook    string    `json:"hook"`
	Service string    `json:"service"`
	Team    string    `json:"team"`
	Hides   string    `json:"hides"`
	Reason  string    `json:"reason"`
	Expires time.Time `json:"expires,omitzero"`
}

// exemptions has first those that end soonest.
func (r reporter) exemptions() (rows []exemptionRow) {
	for _, team := range r.Teams {
		for _, e := range team.Exemptions {
			for _, hidden := range e.Hides {
				if r.PicksTeam(team.Name) && r.Words.AreIn(e.Hook, hidden.Service, team.Name, hidden.Message, e.Reason) {
					rows = append(rows, exemptionRow{e.Hook, hidden.Service, team.Name, hidden.Message, e.Reason, e.Expires})
				}
			}
		}
	}
	never := time.Now().AddDate(10_000, 0, 0)
	slices.SortStableFunc(rows, func(a, b exemptionRow) int { return cmp.Or(a.Expires, never).Compare(cmp.Or(b.Expires, never)) })
	return rows
}

func (r reporter) exemptionsOf(services []*datacenter.Service) []exemptionRow {
	r.Words = nil // they are for the instances
	return those(r.exemptions(), func(row exemptionRow) bool {
		return slices.ContainsFunc(services, func(s *datacenter.Service) bool { return strings.EqualFold(s.Name, row.Service) })
	})
}

type staleRow struct {
	*stale.Finding
	// IsDead is false for a finding that lacks the evidence.
	IsDead bool `json:"dead"`
	// Count is of the instances.
	Count int `json:"count"`
}

// Names are those of its instances.
func (row staleRow) Names() (names []string) {
	for _, instance := range row.Instances {
		names = append(names, model.NewScopedID(instance.Namespace, instance.ID).String())
	}
	return names
}

// stale leaves out what the catalog has lost since, and has last what is not known to be dead.
func (r reporter) stale() (rows []staleRow) {
	add := func(row staleRow) {
		hasWords := func(i stale.Instance) bool { return r.Words.AreIn(i.ID, i.Service, row.Node, string(row.Cause)) }
		if r.PicksNode(row.Node) && (hasWords(stale.Instance{}) || slices.ContainsFunc(row.Instances, hasWords)) {
			rows = append(rows, row)
		}
	}
	report := r.Stale.Value.Report
	for i := range report.Stale {
		if f := &report.Stale[i]; r.Dead[f] > 0 || len(f.Instances) == 0 {
			add(staleRow{f, true, r.Dead[f]})
		}
	}
	for i := range report.Unknown {
		add(staleRow{&report.Unknown[i], false, len(report.Unknown[i].Instances)})
	}
	return rows
}
