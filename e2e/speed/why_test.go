//go:build linux

package speed

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/internal/testenv"
)

const whyMembers, whyTeams, instancesOfMember, refusalsOfMember = 1000, 500, 100, 5

// fillDatacenter gives each team a service of 200 instances, and each member five refusals.
// Only the instances of team0 have checks, a tenth of them critical.
func fillDatacenter(b *testing.B, agent *testenv.Agent) {
	type object = map[string]any
	memberMeta := marks.Marks{Owner: "default", Source: marks.MemberSource}.Meta()
	memberMeta["prefix"], memberMeta["refusals"] = fleet.DefaultPrefix, "published"
	for member := range whyMembers {
		node := fmt.Sprint("node-", member)
		set := func(kind string, value object) object {
			op := object{"Verb": "set", kind: value}
			if kind == "Service" {
				op["Node"] = node
			}
			return object{kind: op}
		}
		ops := []object{
			set("Node", object{"Node": node, "Address": "192.0.2.1"}),
			set("Service", object{"ID": "registrar:default", "Service": fleet.DefaultService, "Meta": memberMeta}),
		}
		published := struct {
			Format int `json:"format"`
			fleet.Refusals
		}{1, fleet.Refusals{Node: node, Owner: "default", Changed: time.Now()}}
		for i := range instancesOfMember {
			n := member*instancesOfMember + i
			team := fmt.Sprint("team", n%whyTeams)
			id, meta := fmt.Sprint(team, "-web-", n), marks.Marks{Owner: "default", Source: "apps"}.Meta()
			meta["team"] = team
			ops = append(ops, set("Service", object{"ID": id, "Service": team + "-web", "Port": 80, "Meta": meta}))
			if team == "team0" {
				health := model.Passing
				if member%50 == 0 {
					health = model.Critical
				}
				ops = append(ops, set("Check", object{"Node": node, "CheckID": "service:" + id, "Name": "alive", "ServiceID": id, "Status": health}))
			}
			if i < refusalsOfMember {
				published.Services = append(published.Services, fleet.Refusal{
					ID: id + "-next", Name: team + "-web", Team: team, Source: "apps", State: model.StateDenied, Since: time.Now(),
					Reason: "ports: port 23 is that of telnet, which nothing here may serve; choose another",
				})
			}
		}
		value, err := json.Marshal(published)
		testenv.Must(b, err)
		ops = append(ops, object{"KV": object{"Verb": "set", "Key": "registrar/v1/refusals/" + node + "/default", "Value": value}})
		for chunk := range slices.Chunk(ops, 64) {
			body, err := json.Marshal(chunk)
			testenv.Must(b, err)
			if status, answer := testenv.Request(b.Context(), "PUT", agent.Address+"/v1/txn", string(body), "X-Consul-Token", testenv.RootToken); status != 200 {
				b.Fatal(answer)
			}
		}
	}
}

// Each figure is of a whole process. A gateway's listing has expired before each, so it is read anew.
func BenchmarkWhyAmong100000(b *testing.B) {
	l := newLab(b)
	agent := testenv.Consul(b, testenv.AgentOptions{ACLs: true})
	gateway := testenv.FreeAddress(b)
	testenv.WriteKeys(b, l.dir+"/fleet")
	testenv.WriteFile(b, l.dir+"/member.hcl", fmt.Sprintf(`data_dir = "data"
		consul { address = %q }
		gateway { address = %q }
		admin { address = "off" }
		fleet {
				public_key_file = "fleet.pem"
				optional = true
			}`, agent.Address, gateway))
	testenv.Start(b, l.dir, []string{"CONSUL_HTTP_TOKEN=" + testenv.RootToken}, l.program, "run", "--config=member.hcl").AwaitLog(b, "started", 1)
	team := agent.Token(b, "team0", `service_prefix "team0-" { policy = "read" }
		node_prefix "" { policy = "read" }`).SecretID

	fillDatacenter(b, agent)

	const found = "team0-web: 200 denied, 20 critical, 180 healthy"
	for _, c := range []struct{ metric, address, token, name, want string }{
		{"gateway-ms", gateway, team, "team0-web", found},
		{"direct-ms", agent.Address, testenv.RootToken, "team0-web", found},
		{"unknown-name-ms", gateway, team, "team0-wbe", "near names: team0-web"},
	} {
		env := []string{"CONSUL_HTTP_ADDR=" + c.address, "CONSUL_HTTP_TOKEN=" + c.token, "REGISTRAR_ADMIN_ADDR=off"}
		b.ReportMetric(medians(3, func(int) float64 {
			time.Sleep(3 * time.Second)
			var p *testenv.Process
			ms := timed(func() {
				p = testenv.Start(b, l.dir, env, l.program, "why", c.name)
				p.Wait()
			})
			testenv.WantText(b, p.Stdout(), c.want)
			return ms
		})[0], c.metric)
	}
}
