package metrics

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/datacenter"
)

// Any service may name a team, so only so many names, of at most so many bytes, become labels.
const maxTeamLabels, maxTeamLabelBytes = 1000, 64

// teamLabelLife is how long a team that has gone keeps its label, which bounds how fast new series come.
const teamLabelLife = time.Hour

// The labels that are no team's name.
const noTeam, otherTeams = "(none)", "(other)"

// teamGauges are those of the coordinator's audit that have a team. They are counted once for each audit.
type teamGauges struct {
	mu sync.Mutex
	// lastSeen has the teams that have a label of their own.
	lastSeen map[string]time.Time
	judged   *audit.Judged
	counts   map[string]datacenter.Counts
	findings map[findingLabels]int
}

type findingLabels struct{ hook, kind, team string }

// collect takes nil for no audit.
func (g *teamGauges) collect(judged *audit.Judged, gauge gaugeFunc) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if judged != g.judged {
		g.count(judged)
	}
	for l, n := range g.findings {
		gauge("fleet_audit_findings", "Findings of that audit, one for each instance.", float64(n),
			prometheus.Labels{"hook": l.hook, "kind": l.kind, "team": l.team})
	}
	for team, c := range g.counts {
		labels := prometheus.Labels{"team": team}
		gauge("fleet_team_new_violations", "A team's violations that the baseline lacks.", float64(c.NewViolations), labels)
		gauge("fleet_team_known_violations", "A team's violations that the baseline has.", float64(c.KnownViolations), labels)
		gauge("fleet_team_ungoverned_instances", "A team's instances that no registrar has written.", float64(c.Ungoverned), labels)
	}
}

func (g *teamGauges) count(judged *audit.Judged) {
	g.judged, g.counts, g.findings = judged, map[string]datacenter.Counts{}, map[findingLabels]int{}
	facts := datacenter.FactsOf(judged)
	teams := datacenter.Build(facts).Teams
	g.giveLabels(teams)
	for _, team := range teams {
		sum := g.counts[g.labelOf(team.Name)]
		sum.NewViolations += team.Counts.NewViolations
		sum.KnownViolations += team.Counts.KnownViolations
		sum.Ungoverned += team.Counts.Ungoverned
		g.counts[g.labelOf(team.Name)] = sum
	}
	for _, f := range facts.Findings {
		g.findings[findingLabels{f.Hook, string(f.Kind), g.labelOf(f.Team)}] += len(f.Instances)
	}
}

// giveLabels lets each team keep its label, and gives those that are free to the teams with the most instances.
func (g *teamGauges) giveLabels(teams []*datacenter.Team) {
	if g.lastSeen == nil {
		g.lastSeen = map[string]time.Time{}
	}
	now := time.Now()
	var waiting []*datacenter.Team
	for _, team := range teams {
		if _, hasLabel := g.lastSeen[team.Name]; hasLabel {
			g.lastSeen[team.Name] = now
		} else if fitsLabel(team.Name) {
			waiting = append(waiting, team)
		}
	}
	maps.DeleteFunc(g.lastSeen, func(_ string, seen time.Time) bool { return now.Sub(seen) > teamLabelLife })
	slices.SortFunc(waiting, func(a, b *datacenter.Team) int {
		return cmp.Or(cmp.Compare(b.Counts.Registered, a.Counts.Registered), cmp.Compare(a.Name, b.Name))
	})
	for _, team := range waiting[:min(len(waiting), maxTeamLabels-len(g.lastSeen))] {
		g.lastSeen[team.Name] = now
	}
}

func fitsLabel(team string) bool {
	return team != "" && team != noTeam && team != otherTeams && len(team) <= maxTeamLabelBytes && utf8.ValidString(team)
}

func (g *teamGauges) labelOf(team string) string {
	if team == "" {
		return noTeam
	}
	if _, hasLabel := g.lastSeen[team]; hasLabel {
		return team
	}
	return otherTeams
}
