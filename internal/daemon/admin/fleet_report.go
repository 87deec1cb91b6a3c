package admin

import (
	"slices"
	"time"

	"github.com/policy-registrar/registrar/internal/daemon/overview"
	"github.com/policy-registrar/registrar/internal/datacenter"
	"github.com/policy-registrar/registrar/internal/fleet"
)

// fleetReport is what one address of the fleet's page shows. Its JSON is a contract.
type fleetReport struct {
	Format    int                `json:"format"`
	Condition datacenter.Overall `json:"condition"`
	Read      []reading          `json:"read"`
	Unseen    []string           `json:"unseen"`
	// Counts are of the datacenter, a team or a node. An address with one list has none.
	Counts  counts          `json:"counts,omitempty"`
	Rollout *fleet.Progress `json:"rollout,omitempty"`
	// Instances counts those that the rows of Services stand for, on all pages.
	Instances int `json:"instances,omitempty"`

	// A table is nil if the address does not show it, or if it cannot be seen from this member.
	Teams      *table[teamRow]      `json:"teams,omitempty"`
	Members    *table[memberRow]    `json:"members,omitempty"`
	Services   *table[matchRow]     `json:"services,omitempty"`
	Hooks      *table[hookRow]      `json:"hooks,omitempty"`
	Findings   *table[findingRow]   `json:"findings,omitempty"`
	Stale      *table[staleRow]     `json:"stale,omitempty"`
	Exemptions *table[exemptionRow] `json:"exemptions,omitempty"`
	Nodes      *table[nodeRow]      `json:"nodes,omitempty"`
	Claims     *table[claimRow]     `json:"claims,omitempty"`
	Why        *whyReport           `json:"why,omitempty"`
}

// reading says how old a part of the report is.
type reading struct {
	What string `json:"what"`
	// Time is zero if it has never been read, and Trouble is why there is nothing newer.
	Time    time.Time `json:"time,omitzero"`
	Trouble string    `json:"trouble,omitempty"`
}

// counts are by trait. One that cannot be seen from this member is left out.
type counts map[string]int

// whyReport is the answer of `why`, with its instances page by page.
type whyReport struct {
	Name      string              `json:"name"`
	Summary   string              `json:"summary"`
	Instances *table[instanceRow] `json:"instances"`
}

// reporter has what every part of a report is made of.
type reporter struct {
	overview.Overview
	address
}

func reportOf(seen overview.Overview, a address) fleetReport {
	r := reporter{seen, a}
	report := fleetReport{Format: 1, Condition: seen.Condition(), Read: r.readings(), Unseen: seen.Unseen}
	if a.Why != "" {
		r.addWhy(&report)
		return report
	}
	if a.IsHome() {
		report.Counts = r.visible(seen.Counts)
	} else if !a.IsOneList() && len(a.Words) == 0 {
		report.Counts = r.visible(seen.Count(a.Filter))
	}

	if seen.Fleet != nil {
		report.Rollout = &seen.Fleet.Progress
		report.Teams = tableOf(a, viewTeams, r.teams, r.teamRow)
		report.Members = tableOf(a, viewMembers, r.members, r.memberRow)
		if !seen.Fleet.IsPartial {
			report.Nodes = tableOf(a, viewNodes, r.nodes, r.nodeRow)
		}
	}
	if slices.Contains(a.lists, viewServices) && (a.Trait == "" || seen.Sees(a.Trait)) {
		matches := a.Pick(seen.Services)
		for _, match := range matches {
			report.Instances += len(match.Instances)
		}
		report.Services = pageOf(a, viewServices, matches, matchRowOf)
	}
	if !seen.Audit.Time.IsZero() {
		report.Hooks = tableOf(a, viewHooks, r.hooks, r.hookRow)
		report.Findings = tableOf(a, viewFindings, r.findings, findingRowOf)
		report.Exemptions = tableOf(a, viewExemptions, r.exemptions, itself)
	}
	if seen.Stale.Value != nil {
		report.Stale = tableOf(a, viewStale, r.stale, itself)
	}
	if !seen.Claims.Time.IsZero() {
		report.Claims = tableOf(a, viewClaims, r.claims, claimRowOf)
	}
	return report
}

func (r reporter) readings() []reading {
	all := []reading{{"members and refusals", r.Members.Time, r.Members.Trouble}, {"claims", r.Claims.Time, r.Claims.Trouble}}
	if r.Audit.Value.IsCoordinator {
		all = append(all, reading{"catalog", r.Audit.Time, r.Audit.Trouble}, reading{"stale instances", r.Stale.Time, r.Stale.Trouble})
	}
	return all
}

func (r reporter) visible(all datacenter.Counts) counts {
	seen := counts{}
	for _, trait := range datacenter.Traits {
		if r.Sees(trait) {
			seen[string(trait)] = all.Of(trait)
		}
	}
	return seen
}

// addWhy has all findings and exemptions of the name on each page of its instances.
func (r reporter) addWhy(report *fleetReport) {
	answer := r.Datacenter.Why(r.Why)
	var instances []instanceRow
	for _, match := range r.Pick(answer.Services) {
		for _, instance := range match.Instances {
			instances = append(instances, instanceRow{Instance: instance, Service: match.Service.Name, Namespace: match.Service.Namespace})
		}
	}
	report.Why = &whyReport{answer.Name, answer.Summary, pageOf(r.address, "", instances, instanceRow.withReasons)}
	if r.Audit.Time.IsZero() {
		return
	}
	report.Findings, report.Exemptions = whole(findingsOf(answer.Services)), whole(r.exemptionsOf(answer.Services))
}

func whole[Row any](rows []Row) *table[Row] {
	return &table[Row]{paging{Total: len(rows), First: 1, Last: len(rows)}, append([]Row{}, rows...)}
}

func itself[T any](item T) T { return item }
