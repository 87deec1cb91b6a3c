package catalog_test

import (
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

func TestAChangeOfCaseIsMadeInPlace(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.apply(entry("DB-1", "Web", idle("Up")))
	l.register(api.CatalogRegistration{Node: "DB-1", SkipNodeUpdate: true, Checks: api.HealthChecks{{CheckID: "theirs", Name: "theirs", ServiceID: "Web"}}})
	reader, err := consul.New(consul.Options{Address: l.agent.Address})
	testenv.Must(t, err)
	t.Cleanup(reader.Close)
	for _, to := range []struct{ node, service, check string }{{"DB-1", "web", "Up"}, {"DB-1", "web", "up"}, {"db-1", "WEB", "UP"}} {
		l.converge("update /db-1/"+to.service, entry(to.node, to.service, idle(to.check)))
		instances, err := reader.InstancesIn(t.Context(), "", "web")
		testenv.Must(t, err)
		if len(instances) != 1 || instances[0].Service.ID != to.service || len(instances[0].Checks) != 2 || l.check("DB-1", to.check).CheckID != to.check {
			t.Errorf("after a change to %v the catalog has %+v", to, instances)
		}
	}
}
