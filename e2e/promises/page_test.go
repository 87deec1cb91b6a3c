package promises

import (
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestTheShapeOfTheFleetsPagesJSON(t *testing.T) {
	m := newMember(t)
	testenv.WriteKeys(t, m.dir+"/fleet")
	testenv.WriteFile(t, m.dir+"/named/registrar.hcl", `policy "naming" {}
		exempt {
			hook     = "naming"
			services = ["Old_Cron"]
			reason   = "it is being retired"
			expires  = "2100-01-01"
		}`)
	testenv.WriteFile(t, m.dir+"/services/refused.hcl", `service { name = "Bad_Name", meta { team = "shop" } }`)
	for _, name := range []string{"Old_Cron", "Old_Mail"} {
		testenv.Must(t, m.agent.Agent().ServiceRegister(&api.AgentServiceRegistration{
			Name: name, Port: 25, Meta: map[string]string{"team": "mail"}, Check: &api.AgentServiceCheck{TTL: "1h"},
		}))
	}
	_, err := m.agent.Catalog().Register(&api.CatalogRegistration{Node: "rds", Address: "192.0.2.1", Service: &api.AgentService{Service: "db"}}, nil)
	testenv.Must(t, err)
	admin := m.start("run", "--admin-addr=127.0.0.1:0", "--resync=1s").Logged(t, "admin")

	await := func(query string, texts ...string) (answer string) {
		for _, text := range texts {
			if !testenv.Poll(func() bool {
				_, answer = testenv.Request(t.Context(), "GET", admin+"/fleet?format=json&"+query, "")
				return strings.Contains(answer, text)
			}) {
				t.Fatalf("%s lacks %s", answer, text)
			}
		}
		return answer
	}
	await("", `"registered":7`, `"problems":[]`)
	m.output("fleet", "apply", "named", "--signing-key=fleet.key", "--yes", "--watch=0s", "--accept")
	wantKept(t, "page-json.txt", shapesOf(t, map[string]string{
		"home":       await("", `"refused":1`, `"new_violations":2`, `"hides"`, `"dead":false`, `is in force"}`, `"problems":[]`, `"unseen":[]`),
		"why":        await("why=Old_Mail", `"critical"`),
		"why, again": await("why=Bad_Name", `"refusal"`),
	}))
}
