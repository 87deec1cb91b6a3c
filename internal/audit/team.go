package audit

import (
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/redact"
	"github.com/policy-registrar/registrar/provider/consul"
)

// teamKey is the meta that names a service's team. The library's policy ownership keeps it true.
const teamKey = "team"

// noTeamPrefix is what ownership puts before the name of a service that is only named as a team is.
const noTeamPrefix = "none:"

// TeamOf returns whose a service is, and is empty for no team's. Give it the service as hooks have edited it.
func TeamOf(service model.Service) string {
	if team := service.Meta[teamKey]; !strings.HasPrefix(team, noTeamPrefix) {
		return redact.Text(team)
	}
	return ""
}

// teamOfRegistered takes an instance, and what today's hooks would make of it. Where they would rename again what
// they have named, the name is no team's, and only the meta that they gave it then can tell.
func teamOfRegistered(listed consul.Instance, edited model.Service) string {
	team := TeamOf(edited)
	if team == "" && IsMarked(listed) && edited.Name != listed.Service.Name {
		return TeamOf(listed.Service)
	}
	return team
}
