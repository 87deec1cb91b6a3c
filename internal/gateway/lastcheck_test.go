package gateway

import (
	"fmt"
	"slices"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// Nomad edits a check by removing it and adding another.
func TestADeadInstanceDoesNotPassOnceAnEditOfItsOnlyCheckIsRefused(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{})
	l.setPolicy(`reject_checks contains {"id": c.id, "reason": "too rare"} if { some c in input.service.checks; c.interval == "9h" }`)
	dead := testenv.FreeAddress(t)
	check := func(key, id, interval string) string {
		return fmt.Sprintf(`%q:%q,"Name":"alive","TCP":%q,"Interval":%q`, key, id, dead, interval)
	}
	wantChecks := func(instance string, want ...string) {
		t.Helper()
		checks, err := l.agent.Agent().ChecksWithFilter(fmt.Sprintf("ServiceID == %q", instance))
		testenv.Must(t, err)
		var got []string
		for id := range checks {
			got = append(got, id)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("%s has the checks %q, not %q", instance, got, want)
		}
	}
	const task = "_nomad-task-1"
	l.want(200, register, `{"ID":"`+task+`","Name":"web","Port":1,"Check":{`+check("CheckID", "old-"+task, "1s")+`},
		"Connect":{"SidecarService":{"Port":2,"Check":{`+check("CheckID", "old-"+task+"-sidecar-proxy", "1s")+`}}}}`)

	for _, instance := range []string{task, task + "-sidecar-proxy"} {
		add := func(id, interval string) string {
			return `{"ServiceID":"` + instance + `",` + check("ID", id+instance, interval) + `}`
		}
		l.want(200, deregisterCheck+"old-"+instance, "")
		l.restart()
		testenv.WantText(t, l.want(403, registerCheck, add("refused-", "9h")), "last check", "too rare")
		l.want(200, registerCheck, add("refused-", "9h"))
		kept := "registrar-kept:" + instance
		wantChecks(instance, kept)
		testenv.Eventually(t, "the dead instance is critical", func() bool { return l.agent.Check(t, kept).Status == "critical" })

		l.restart()
		l.want(200, deregisterCheck+"refused-"+instance, "")
		wantChecks(instance, kept)
		l.want(200, registerCheck, add("mended-", "2s"))
		wantChecks(instance, "mended-"+instance)
		testenv.WantText(t, l.want(200, "GET "+exceptionsPath, ""), `"services":[]`)
	}
}
