package promises

import (
	"slices"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestTheLastGoodHooks(t *testing.T) {
	const fixture = "testdata/hooks-v1/data.tar.gz"
	agent := testenv.Consul(t, testenv.AgentOptions{})
	startIn := func(dir string) *testenv.Process {
		daemon := start(t, dir, "run", "--config=registrar.hcl", "--consul-addr", agent.Address)
		daemon.AwaitLog(t, " started: ", 1)
		return daemon
	}
	if toRecord(fixture) {
		dir := copyOf(t, "hooks-v1")
		testenv.WriteFile(t, dir+"/tag.wasm", string(testenv.ReadFile(t, testenv.WAT(t, string(testenv.ReadFile(t, dir+"/tag.wat"))))))
		testenv.Run(t, dir, nil, "sh", "-ec", `mkdir -p data/bundles/v1
			tar --owner=0 --group=0 -czf data/bundles/v1/$(printf https://127.0.0.1:0/bundle.tar.gz | sha256sum | cut -c1-32).tar.gz remote.rego`)
		startIn(dir).Stop(t)
		testenv.Run(t, dir, nil, "tar", "--owner=0", "--group=0", "-czf", "data.tar.gz", "data/hooks")
		testenv.WriteFile(t, fixture, string(testenv.ReadFile(t, dir+"/data.tar.gz")))
	}

	dir := copyOf(t, "hooks-v1")
	testenv.Run(t, dir, nil, "sh", "-ec", "tar -xzf data.tar.gz; rm -r policy.d")
	gateway, err := api.NewClient(&api.Config{Address: startIn(dir).Logged(t, "address")})
	testenv.Must(t, err)
	testenv.Must(t, gateway.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "Only_Warned"}))
	if tags := agent.Service(t, "Only_Warned").Tags; !slices.Equal(tags, []string{"from-data", "from-params", "ok", "from-bundle"}) {
		t.Errorf("the tags are %q", tags)
	}
}
