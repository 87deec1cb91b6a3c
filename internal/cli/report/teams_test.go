package report

import (
	"fmt"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/teamreport"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

// addViolator adds a service of a team, with one violation.
func addViolator(judged *audit.Judged, team, name, message string) {
	listed := consul.Instance{Node: model.Node{Name: "n1"}, Service: model.Service{ID: name, Name: name, Meta: map[string]string{"team": team}}}
	judged.Catalog = append(judged.Catalog, listed)
	judged.Findings = append(judged.Findings, audit.Finding{
		Hook: "h", Service: name, Team: team, Message: message, CountsAs: message, IsViolation: true, Instances: []audit.Instance{audit.InstanceOf(listed)},
	})
}

func written(t *testing.T, teams Teams, format string) string {
	var out strings.Builder
	testenv.Must(t, teams.Write(&out, format))
	return out.String()
}

func TestUsersTextStaysTextInAReportByTeam(t *testing.T) {
	judged := &audit.Judged{}
	addViolator(judged, "a|b\\|<i>", "# web", "`x` ``y`` <b>@all</b>\n# no | heading http://u:hunter2@db/")
	addViolator(judged, "(no team)", "db", "\x1b[31m")
	teams := Teams{Report: teamreport.Of(judged, teamreport.Audit{})}
	markdown, text := written(t, teams, "markdown"), written(t, teams, "text")
	testenv.WantText(t, markdown, "\n| `a`\\|`b\\`\\|`<i>` | 1 |", "\n## `a|b\\|<i>`\n", "\n| `(no team)` | 1 |",
		"\n- new: `# web` (1 instance): `h`: ``` `x` ``y`` <b>@all</b>\\n# no | heading http://", "@db/ ```\n")
	testenv.WantText(t, text, "\n\"(no team)\"  ", `\x1b[31m`)
	if both := markdown + text; strings.Contains(both, "hunter2") || strings.Contains(both, "\x1b") || strings.Contains(both, "\n# no") {
		t.Error(both)
	}
}

func TestAReportOnManyTeamsStaysShort(t *testing.T) {
	const teamCount, servicesEach = 500, 12
	before, now := &audit.Judged{}, &audit.Judged{}
	for i := range teamCount * servicesEach {
		addViolator(before, fmt.Sprint("t", i%teamCount), fmt.Sprint("s", i), "bad")
	}
	now.Catalog, now.Findings = before.Catalog, before.Findings[1:]
	teams := Teams{Report: teamreport.Of(now, teamreport.Audit{})}
	teams.Since = teamreport.Compare(teamreport.Of(before, teamreport.Audit{}), teams.Report)
	for _, format := range []string{"text", "markdown"} {
		output := written(t, teams, format)
		testenv.WantText(t, output, "t499", "480 more teams", "new: 7 more", "mended: ") // t0 ranks last
		if lines := strings.Count(output, "\n"); lines > 2*teamCount || len(output) > 65_000 {
			t.Errorf("%s has %d lines and %d bytes", format, lines, len(output))
		}
	}
	teams.Only = new("t499")
	if output := written(t, teams, "text"); strings.Count(output, "  new: s") != servicesEach {
		t.Errorf("one team is not shown in full:\n%s", output)
	}
}
