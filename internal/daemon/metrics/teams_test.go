package metrics

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/provider/consul"
)

// ungovernedByLabel scrapes an audit that has one instance for each of some teams.
func ungovernedByLabel(g *teamGauges, teams ...string) map[string]float64 {
	judged, values := &audit.Judged{}, map[string]float64{}
	for i, team := range teams {
		service := model.Service{ID: fmt.Sprint(i), Name: "web", Meta: map[string]string{"team": team}}
		judged.Catalog = append(judged.Catalog, consul.Instance{Service: service})
	}
	g.collect(judged, func(name, _ string, value float64, labels prometheus.Labels) {
		if name == "fleet_team_ungoverned_instances" {
			values[labels["team"]] = value
		}
	})
	return values
}

func TestTheLabelsOfTeamsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g teamGauges
		got := ungovernedByLabel(&g, "shop", "", noTeam, otherTeams, strings.Repeat("x", maxTeamLabelBytes+1), "\xff")
		if len(got) != 3 || got["shop"] != 1 || got[noTeam] != 1 || got[otherTeams] != 4 {
			t.Errorf("odd names give %v", got)
		}

		flood := []string{"shop", "zoo", "zoo"}
		for i := range 2 * maxTeamLabels {
			flood = append(flood, fmt.Sprint("junk", i))
		}
		got = ungovernedByLabel(&g, flood...)
		if len(got) != maxTeamLabels+1 || got["shop"] != 1 || got["zoo"] != 2 || got[otherTeams] != maxTeamLabels+2 {
			t.Errorf("a flood gives %d labels: shop %v, zoo %v, others %v", len(got), got["shop"], got["zoo"], got[otherTeams])
		}

		if got = ungovernedByLabel(&g, "shop", "late"); got[otherTeams] != 1 {
			t.Errorf("names that come and go make new series at once: %v", got)
		}
		time.Sleep(teamLabelLife + time.Second)
		if got = ungovernedByLabel(&g, "shop", "late"); got["shop"] != 1 || got["late"] != 1 {
			t.Errorf("after the flood: %v", got)
		}
		g.collect(nil, func(name, _ string, _ float64, _ prometheus.Labels) { t.Errorf("without an audit there is %s", name) })
	})
}
