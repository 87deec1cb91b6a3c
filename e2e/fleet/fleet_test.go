package fleet

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

const pointerKey = "registrar/v1/published/pointer"

// TestAFleetsLife takes one datacenter through its steps in order, since starting one is slow.
func TestAFleetsLife(t *testing.T) {
	t.Parallel()
	plugin := testenv.GoPlugin(t, "examples/quickstart/plugin")
	d := newDatacenter(t, 3, 5)
	d.derive("v1", "v2", `plugin "tidy" { path = "tidy.wasm" }`)
	d.write("v2/tidy.wasm", string(testenv.ReadFile(t, plugin)))
	for _, step := range []struct {
		name string
		run  func(*datacenter)
	}{
		{"a plan predicts what happens", aPlanPredicts},
		{"a plugin goes out in stages, by a command that is killed and resumed", aPluginGoesOut},
		{"a breaking release is rolled back", aBreakingReleaseIsRolledBack},
		{"two nodes race for a host", twoNodesRace},
		{"a member that was down catches up", aMemberCatchesUp},
		{"unsigned and replayed pointers are refused", badPointersAreRefused},
		{"the coordinator is replaced", theCoordinatorIsReplaced},
		{"the prefix and the servers are lost", allIsLost},
	} {
		t.Log(step.name)
		step.run(d)
	}
}

func (m *member) client(t *testing.T) *api.Agent {
	client, err := api.NewClient(&api.Config{Address: m.gateway, Token: testenv.RootToken})
	testenv.Must(t, err)
	return client.Agent()
}

func aPlanPredicts(d *datacenter) {
	t := d.t
	d.declare(d.members[1], "billing", `service { name = "Billing_API", port = 9000 }`)
	testenv.Must(t, d.members[2].client(t).ServiceRegister(&api.AgentServiceRegistration{Name: "Cron_Job"}))
	testenv.Eventually(t, "billing is registered", func() bool { return d.members[1].Service(t, "Billing_API") != nil })

	process := d.begin("fleet", "plan", "v1", signed, "--format=json")
	d.finish(process, 1)
	var plan struct {
		Findings []struct {
			Hook, Kind, Message string
			Instances           []struct{ Node, ID string }
		}
		Silent []string
	}
	testenv.Must(t, json.Unmarshal([]byte(process.Stdout()), &plan))
	var predicted []string
	for _, f := range plan.Findings {
		for _, i := range f.Instances {
			predicted = append(predicted, fmt.Sprint(i.Node, " ", i.ID, " ", map[string]string{"denied": "denied by " + f.Hook, "rewrite": f.Message}[f.Kind]))
		}
	}
	if d.tagged("web", "dc-dc1") > 0 || len(plan.Silent) > 0 || len(predicted) != 7 {
		t.Fatalf("the plan has changed something, or is not whole: %s", process.Stdout())
	}

	d.apply("v1")
	slices.Sort(predicted)
	var happened []string
	if !testenv.Poll(func() bool { happened = d.effectsOfV1(); return slices.Equal(happened, predicted) }) {
		t.Fatalf("predicted %q, and found %q", predicted, happened)
	}
	if d.members[1].Service(t, "Billing_API") == nil || d.members[2].Service(t, "Cron_Job") == nil {
		t.Fatal("a denial has removed a service")
	}
	testenv.WantText(t, d.apply("v1"), "in force already")
}

// effectsOfV1 reads the denials from the members, and the tags from their agents.
func (d *datacenter) effectsOfV1() (effects []string) {
	for _, m := range d.members {
		var s struct {
			Services []struct{ ID, Reason string }
		}
		_ = json.Unmarshal([]byte(d.onNode(m, "status", "--format=json")), &s) // then something is missing
		for _, service := range s.Services {
			if hook := regexp.MustCompile(`fleet/\w+`).FindString(service.Reason); hook != "" {
				effects = append(effects, fmt.Sprint(m.name, " ", service.ID, " denied by ", hook))
			}
			for _, tag := range m.Service(d.t, service.ID).Tags {
				if tag != "Public" {
					effects = append(effects, fmt.Sprintf("%s %s + tags: %q", m.name, service.ID, tag))
				}
			}
		}
	}
	slices.Sort(effects)
	return effects
}

func aPluginGoesOut(d *datacenter) {
	t := d.t
	first := d.begin("fleet", "apply", "v2", signed, "--yes", "--watch=1h", "--timeout=2m")
	testenv.Eventually(t, "the first stage is watched", func() bool { return strings.Contains(first.Stdout(), "watching for") || first.Exited() })
	testenv.WantText(t, first.Stdout(), "fleet/tidy", `+ tags: "team-shop"`, "stage 1%: 1 of 5")
	first.Signal(t, os.Kill)
	testenv.Eventually(t, "one instance is rewritten", func() bool { return d.tagged("web", "team-shop") == 1 })
	d.await("the stage stays", func(s status) bool {
		return s.Pointer.Stage != nil && s.Pointer.Stage.Percent == 1 && s.running(s.Pointer.Release.Digest) == 1
	})

	testenv.WantText(t, d.run(0, "fleet", "apply", "v2", signed, "--yes", "--watch=0s", "--timeout=2m"), "has the lock", "resuming", "stage 50%: 3 of 5", "stage 100%: 5 of 5")
	testenv.Eventually(t, "all are rewritten", func() bool { return d.tagged("web", "team-shop") == 5 })
	testenv.WantText(t, d.onNode(d.members[3], "explain", "web"), "fleet/tidy")
	testenv.WantText(t, d.run(0, "fleet", "rollback", signed, "--yes"), "is rolled back")
	testenv.Eventually(t, "none is rewritten", func() bool { return d.tagged("web", "team-shop") == 0 })
}

func aBreakingReleaseIsRolledBack(d *datacenter) {
	good := d.awaitAll()
	d.awaitHealthy()
	d.derive("v1", "broken", breaksWeb)
	output := d.run(1, "fleet", "apply", "broken", signed, "--yes", "--watch=6s")
	testenv.WantText(d.t, output, `at the stage of 1%, the service "web" has lost every healthy instance that the release rewrote`)
	if strings.Contains(output, "stage 50%") || d.awaitAll() != good {
		d.t.Fatalf("it went on, or did not go back:\n%s", output)
	}
	d.awaitHealthy()
}

func routed(name, host string) *api.AgentServiceRegistration {
	return &api.AgentServiceRegistration{Name: name, Port: 80, Tags: []string{"traefik.enable=true", fmt.Sprintf("traefik.http.routers.%s.rule=Host(`%s`)", name, host)}}
}

func twoNodesRace(d *datacenter) {
	t := d.t
	rivals := []*api.Agent{d.members[3].client(t), d.members[4].client(t)}
	var winner int
	for round := range 20 {
		host, errs := fmt.Sprintf("host%d.example.com", round), make([]error, 2)
		var racing sync.WaitGroup
		for i, rival := range rivals {
			racing.Go(func() { errs[i] = rival.ServiceRegister(routed(fmt.Sprintf("team%d-%d", i, round), host)) })
		}
		racing.Wait()
		if winner = slices.Index(errs, nil); winner < 0 {
			t.Fatalf("nobody won %s: %v", host, errs)
		}
		testenv.WantError(t, errs[1-winner], "403", "is held by")
	}
	won, lost := fmt.Sprintf("team%d-19", winner), routed(fmt.Sprintf("team%d-19", 1-winner), "host19.example.com")
	testenv.WantText(t, d.run(0, "claims"), "host19.example.com", won+" on "+d.members[3+winner].name)
	d.write("new.hcl", "service { name = \"new\", port = 80, tags = [\"traefik.enable=true\", \"traefik.http.routers.new.rule=Host(`host19.example.com`)\"] }")
	testenv.WantText(t, d.run(1, "check", "--fleet", "new.hcl"), "fleet/routes", "is held by")

	testenv.Must(t, rivals[winner].ServiceDeregister(won))
	d.awaitHolder("host19.example.com", won+" in its grace")
	testenv.WantError(t, rivals[1-winner].ServiceRegister(lost), "403", "it is free at")
	d.run(0, "claims", "release", "host host19.example.com")
	testenv.Must(t, rivals[1-winner].ServiceRegister(lost))
}

func aMemberCatchesUp(d *datacenter) {
	t, down := d.t, d.members[4]
	down.process.Stop(t)
	d.derive("v1", "v3", "")
	d.write("v3/policy.d/third.rego", "package registrar.third\n\nadd_tags contains \"third\"\n")
	testenv.WantText(t, d.run(2, "fleet", "apply", "v3", signed, "--yes", "--stages=100", "--watch=0s", "--timeout=3s"), "no answer from node5", "halted")
	testenv.WantText(t, d.apply("v3", "--skip-silent", "--timeout=3s"), "going on without node5")
	testenv.Eventually(t, "the others have it", func() bool { return d.tagged("web", "third") == 4 })
	d.start(down)
	d.awaitAll()
	testenv.Eventually(t, "it has caught up", func() bool { return d.tagged("web", "third") == 5 })
}

func (d *datacenter) putPointer(value []byte) {
	_, err := d.Client.KV().Put(&api.KVPair{Key: pointerKey, Value: value}, nil)
	testenv.Must(d.t, err)
}

func (d *datacenter) pointer() []byte {
	pair, _, err := d.Client.KV().Get(pointerKey, nil)
	testenv.Must(d.t, err)
	return pair.Value
}

// awaitRefusal waits until every member says why it stays on a release.
func (d *datacenter) awaitRefusal(digest, why string) {
	d.t.Helper()
	d.await("every member says: "+why, func(s status) bool {
		return s.running(digest) == len(d.members) && strings.Count(fmt.Sprint(s.Members), why) == len(d.members)
	})
}

func badPointersAreRefused(d *datacenter) {
	old := d.pointer()
	d.apply("v1")
	inForce, good := d.awaitAll(), d.pointer()

	d.putPointer(old)
	d.awaitRefusal(inForce, "replayed")

	var envelope struct {
		Format  int             `json:"format"`
		Payload json.RawMessage `json:"payload"`
	}
	testenv.Must(d.t, json.Unmarshal([]byte(strings.Replace(string(old), `"serial":`, `"serial":9`, 1)), &envelope))
	unsigned, err := json.Marshal(envelope)
	testenv.Must(d.t, err)
	d.putPointer(unsigned)
	d.awaitRefusal(inForce, "not signed")

	d.putPointer(good)
	d.awaitAll()
	testenv.WriteKeys(d.t, d.dir+"/other")
	testenv.WantText(d.t, d.run(2, "fleet", "apply", "v3", "--signing-key=other.key", "--yes"), "lacks the public key")
	testenv.WantText(d.t, d.run(2, "fleet", "apply", "v3", "--yes"), "give --signing-key")
}

func theCoordinatorIsReplaced(d *datacenter) {
	t := d.t
	leader, next := d.members[0], d.members[1]
	if d.await("there is a coordinator", func(s status) bool { return s.Coordinator != "" }).Coordinator == next.name {
		leader, next = next, leader
	}
	leader.process.Signal(t, os.Kill)
	leader.process.Wait()
	testenv.Must(t, d.members[2].Agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "Past_The_Gateway"}))
	d.await("the other leads", func(s status) bool { return s.Coordinator == next.name })
	testenv.Eventually(t, "it has audited", func() bool { return strings.Contains(d.onNode(next, "status", "--format=json"), "Past_The_Gateway") })
	alerts, metrics := string(testenv.ReadFile(t, testenv.Root()+"/packaging/alerts.yml")), next.metrics(t)
	for _, name := range regexp.MustCompile(`registrar_fleet_\w+`).FindAllString(alerts, -1) {
		testenv.WantText(t, metrics, "# TYPE "+name+" ")
	}
	d.start(leader)
}

func (m *member) metrics(t *testing.T) string {
	return testenv.Run(t, m.dir, nil, testenv.Tool(t, "curl"), "--silent", "--noproxy", "*", "--unix-socket", "admin.sock", "http://localhost/metrics")
}

func allIsLost(d *datacenter) {
	t, m := d.t, d.members[3]
	inForce := d.awaitAll()
	held := routed("keeper", "kept.example.com")
	testenv.Must(t, m.client(t).ServiceRegister(held))
	_, err := d.Client.KV().DeleteTree("registrar/", nil)
	testenv.Must(t, err)
	d.awaitRefusal(inForce, "the pointer is gone")

	for _, server := range d.Servers {
		server.Stop()
	}
	m.process.Stop(t)
	d.start(m)
	testenv.Eventually(t, "a service with the claims that it had registers again", func() bool { return m.client(t).ServiceRegister(held) == nil })
	testenv.WantError(t, m.client(t).ServiceRegister(&api.AgentServiceRegistration{Name: "Still_Denied"}), "fleet/naming")
	testenv.WantError(t, m.client(t).ServiceRegister(routed("late", "late.example.com")), "cannot be settled")
	if tags := m.Service(t, "web").Tags; !slices.Contains(tags, "dc-dc1") {
		t.Errorf("web has the tags %q", tags)
	}
}
