package teams

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestRoutesDeniesTheCanariesThatCostTheLiveServiceItsRoute(t *testing.T) {
	t.Parallel()
	const (
		own     = "http.routers.~c.rule=Host('canary.~.test')"
		flagged = " ; consulcatalog.canary=true"
		port    = " ; http.services.~s.loadbalancer.server.port="
		sticky  = " ; http.services.~.loadbalancer.sticky=true"
	)
	pairs := [][2]string{
		{host, host}, {host, own}, {host, own + flagged}, {host, host + flagged}, {host, host + " && Method('GET')"}, {host + " ; http.routers.~.priority=5", host},
		{host, ""}, {host, "consulcatalog.canary=true"}, {"", ""}, {host + port + "1", host + port + "2"}, {host, host + port + "1"},
		{host + sticky, own}, {host + sticky, own + flagged}, {usesOwn + "retry.attempts=1", own + " ; http.middlewares.~.retry.attempts=2"},
	}
	type object = map[string]any
	var inJob []object
	var registered []api.AgentServiceRegistration
	for i, pair := range pairs {
		name := fmt.Sprintf("web%02d", i)
		live, canary := newSample(name, pair[0]).AgentServiceRegistration, newSample(name, pair[1]).AgentServiceRegistration
		canary.ID, canary.Port = name+"-canary", 2
		registered = append(registered, live, canary)
		inJob = append(inJob, object{"Name": name, "PortLabel": "http", "Tags": live.Tags, "CanaryTags": canary.Tags})
	}
	job, err := json.Marshal(object{"Job": object{"ID": "web", "TaskGroups": []object{{"Name": "web", "Services": inJob}}}})
	testenv.Must(t, err)
	decisions, works := check(t, "", string(job), "--nomad"), routed(t, "traefik", registered)
	for i, pair := range pairs {
		name := fmt.Sprintf("web%02d", i)
		live, canary := decisions["_nomad-task-web-"+name+"-http"], decisions["_nomad-task-web-"+name+"-http-canary"]
		if isDenied := strings.Contains(canary.Reason(), "the canary defines"); isDenied == works["http "+name] || live.Reason() != "" {
			t.Errorf("%q: the live route works: %t; the policy says %q and %q", pair, works["http "+name], live.Reason(), canary.Reason())
		}
	}
}
