package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestATokenThatChangesWhileStoppedReachesTheAgentAtTheStart(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{ACLs: true, As: "1.15.10"})
	// Neither token may read the node, so the catalog check cannot help.
	const rules = `service_prefix "" { policy = "write" }`
	old, current := agent.Token(t, "old", rules), agent.Token(t, "current", rules)
	proxy := testenv.NewProxy(t, agent)
	p := newProject(t, proxy.Address, map[string]string{"services/web.hcl": ttlService("web", "v1"), "token": old.SecretID})
	p.env = append(p.env, "CONSUL_HTTP_TOKEN_FILE=token")
	var remembered string
	runUntilRemembered := func() {
		r := p.daemon("--data-dir=data", "services")
		before := remembered
		testenv.Eventually(t, "the token is remembered", func() bool {
			files, _ := filepath.Glob(p.path("data/token/v1/[0-9a-f]*"))
			for _, file := range files {
				content, _ := os.ReadFile(file)
				remembered = string(content)
			}
			return remembered != before
		})
		r.Stop(t)
	}
	runUntilRemembered()
	if strings.Contains(remembered, old.SecretID) {
		t.Error("the token itself is stored")
	}

	p.write("token", current.SecretID)
	_, err := agent.ACL().TokenDelete(old.AccessorID, nil)
	testenv.Must(t, err)
	runUntilRemembered()
	testenv.Must(t, agent.Agent().UpdateTTL("service:web", "", "pass"))
	if !isPassingInCatalog(t, agent, "web") {
		t.Error("the catalog does not follow")
	}

	proxy.Reset()
	p.daemon("--data-dir=data", "services").await(map[string]string{"web": "synced"})
	if writes := proxy.Calls("PUT"); len(writes) > 0 {
		t.Errorf("a start with the same token wrote %q", writes)
	}
}
