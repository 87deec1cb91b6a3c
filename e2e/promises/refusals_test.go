package promises

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

func TestAMembersRefusalsInKV(t *testing.T) {
	const key, fixture = "teams/registrar/v1/refusals/lab/default", "testdata/refusals-v1/default.json"
	if toRecord(fixture) {
		m := newMember(t)
		daemon, _ := m.publish()
		testenv.WriteFile(t, m.dir+"/services/rival.hcl", `service { name = "rival", port = 80, meta { team = "pay" } }`)
		testenv.Eventually(t, "the refusal is published", func() bool {
			pair, _, _ := m.agent.KV().Get(key, nil)
			if pair != nil {
				testenv.WriteFile(t, fixture, strings.ReplaceAll(string(pair.Value), m.dir, "/etc/registrar"))
			}
			return pair != nil && strings.Contains(string(pair.Value), "rival")
		})
		daemon.Stop(t)
	}
	m := newMember(t)
	_, err := m.agent.KV().Put(&api.KVPair{Key: key, Value: testenv.ReadFile(t, fixture)}, nil)
	testenv.Must(t, err)
	f := fleet.Fleet{Settings: fleet.Settings{Prefix: "teams/registrar"}}
	agent, err := consul.New(consul.Options{Address: m.agent.Address})
	testenv.Must(t, err)
	defer agent.Close()
	f.KV.Consul = agent

	lists, err := f.ReadRefusals(t.Context())
	testenv.Must(t, err)
	if len(lists) != 1 || lists[0].Unreadable != "" {
		t.Fatalf("the list is not understood: %+v", lists)
	}
	// All that was stored must come out again.
	var stored, read map[string]any
	again, _ := json.Marshal(lists[0])
	testenv.Must(t, errors.Join(json.Unmarshal(testenv.ReadFile(t, fixture), &stored), json.Unmarshal(again, &read)))
	delete(stored, "format")
	if !reflect.DeepEqual(stored, read) {
		t.Errorf("it opens as %s", again)
	}
}
