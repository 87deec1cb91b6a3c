package promises

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// member is the one member of the fleet in fleet-v1, in a copy of that folder.
type member struct {
	t     *testing.T
	dir   string
	agent *testenv.Agent
}

func newMember(t *testing.T) member {
	return member{t, copyOf(t, "fleet-v1"), testenv.Consul(t, testenv.AgentOptions{})}
}

func (m member) start(args ...string) *testenv.Process {
	return start(m.t, m.dir, append(args, "--config=member.hcl", "--consul-addr", m.agent.Address, "--format=json")...)
}

func (m member) output(args ...string) string {
	process := m.start(args...)
	process.Wait()
	return process.Stdout()
}

func (m member) await(text string, args ...string) (output string) {
	testenv.Eventually(m.t, strings.Join(args, " ")+" says "+text, func() bool {
		output = m.output(args...)
		return strings.Contains(output, text)
	})
	return output
}

func (m member) awaitRelease() {
	testenv.Eventually(m.t, "the release has edited web", func() bool {
		web := m.agent.Service(m.t, "web")
		return web != nil && len(web.Tags) == 1
	})
}

// publish takes a new fleet through its first release, with a key of its own, and returns the JSON of each command.
func (m member) publish() (daemon *testenv.Process, outputs map[string]string) {
	testenv.WriteKeys(m.t, m.dir+"/fleet")
	daemon = m.start("run")
	m.await(`"services": 3`, "fleet", "status")
	testenv.Must(m.t, m.agent.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "ungoverned", Check: &api.AgentServiceCheck{TTL: "1h"}}))
	outputs = map[string]string{
		"stale":      m.await("long-critical", "stale", "--critical-for=0s"),
		"fleet pack": m.output("fleet", "pack", "release", "release.tar.gz"),
		"fleet plan": m.output("fleet", "plan", "release", "--signing-key=fleet.key"),
	}
	outputs["fleet apply"] = m.output("fleet", "apply", "release", "--signing-key=fleet.key", "--yes", "--watch=0s")
	m.awaitRelease()
	outputs["claims"] = m.await("port 80", "claims")
	testenv.Eventually(m.t, "the fleet has settled", func() bool {
		status := m.output("fleet", "status")
		outputs["fleet status"] = status
		return strings.Contains(status, `"coordinator": "lab"`) && strings.Contains(status, `"unseen": []`) && !strings.Contains(status, `"detail"`)
	})
	outputs["audit"] = m.output("audit")
	return daemon, outputs
}

func TestTheShapesOfAFleetsJSON(t *testing.T) {
	m := newMember(t)
	_, outputs := m.publish()
	testenv.WriteFile(t, m.dir+"/ratchet/registrar.hcl", `policy "checks" { mode = "ratchet" }`)
	outputs["fleet plan, for a baseline"] = m.output("fleet", "plan", "ratchet", "--signing-key=fleet.key")
	outputs["fleet apply, for a baseline"] = m.output("fleet", "apply", "ratchet", "--signing-key=fleet.key", "--yes", "--watch=0s", "--note=a note")
	outputs["fleet rollback"] = m.output("fleet", "rollback", "--signing-key=fleet.key", "--yes")
	outputs["fleet history"] = m.output("fleet", "history")
	wantKept(t, "fleet-json.txt", shapesOf(t, outputs))
}

func recordAFleet(t *testing.T) {
	m := newMember(t)
	daemon, _ := m.publish()
	daemon.Stop(t)
	pairs, _, err := m.agent.KV().List("teams/registrar/", nil)
	testenv.Must(t, err)
	stored := map[string][]byte{}
	for _, pair := range pairs {
		if pair.Session == "" {
			stored[pair.Key] = pair.Value
		}
	}
	writeJSON(t, "testdata/fleet-v1/kv.json", stored)
	own := m.agent.Service(t, "registrar:default")
	writeJSON(t, "testdata/fleet-v1/member.json", api.AgentServiceRegistration{ID: own.ID, Name: own.Service, Meta: own.Meta})
	testenv.Run(t, m.dir, nil, "tar", "--owner=0", "--group=0", "-czf", "data.tar.gz", "data/fleet")
	for _, name := range []string{"data.tar.gz", "fleet.pem"} {
		testenv.WriteFile(t, "testdata/fleet-v1/"+name, string(testenv.ReadFile(t, m.dir+"/"+name)))
	}
}

func TestAFleetInKV(t *testing.T) {
	if toRecord("testdata/fleet-v1/kv.json") {
		recordAFleet(t)
	}
	m := newMember(t)
	var stored map[string][]byte
	testenv.Must(t, json.Unmarshal(testenv.ReadFile(t, m.dir+"/kv.json"), &stored))
	for key, value := range stored {
		_, err := m.agent.KV().Put(&api.KVPair{Key: key, Value: value}, nil)
		testenv.Must(t, err)
	}
	_, err := m.agent.Raw().Write("/v1/agent/service/register", json.RawMessage(testenv.ReadFile(t, m.dir+"/member.json")), nil, nil)
	testenv.Must(t, err)

	if status := m.await(`"owner": "default"`, "fleet", "status"); strings.Count(status, `"problems": []`) != 2 {
		t.Errorf("the pointer or the member is not understood:\n%s", status)
	}
	testenv.WriteFile(t, m.dir+"/rival.hcl", `service { name = "rival", port = 80 }`)
	testenv.WantText(t, m.output("check", "--fleet", "rival.hcl"), `"released"`, `"held_by": "web"`)
	m.start("run")
	m.awaitRelease()
}

func TestAMembersDataDirectory(t *testing.T) {
	m := newMember(t)
	testenv.Run(t, m.dir, nil, "tar", "-xzf", "data.tar.gz")
	m.start("run") // with nothing in KV
	m.awaitRelease()
	m.await("the pointer is gone", "fleet", "status")
}
