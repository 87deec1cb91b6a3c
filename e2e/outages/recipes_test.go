package outages

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// recipe returns the block of the gateway's page that starts with a file's name.
func recipe(t *testing.T, name string) string {
	t.Helper()
	return testenv.FileOnPage(t, "clients.md", name)
}

const newRewrite = `policy "meta" { params = { defaults = { tier = "1" } } }`

// outdated follows the recipes' advice after a new rewrite, which must reach the catalog at no cost of a lock.
func outdated(l *lab, record recorder) {
	for _, h := range l.hosts {
		h.reconfigure(newRewrite)
	}
	l.compare(record, func() {
		for _, s := range []side{direct, gateway} {
			l.contests[patroni][s].holder.(*patroniMember).Retag("again")
			l.contests[vault][s].rival.(*vaultMember).restart()
		}
		for h, c := range map[*host]contender{l.hosts[0]: l.contests[patroni][gateway].holder, l.hosts[1]: l.contests[vault][gateway].rival} {
			testenv.Eventually(l.t, c.instance()+" is rewritten", func() bool {
				service := h.agent.Service(l.t, c.instance())
				return service != nil && service.Meta["tier"] == "1"
			})
		}
	})
	for _, h := range l.hosts {
		h.reconfigure("")
	}
}

// The service has no check, since Consul 1.7.3 refuses a field that this provider sends with each.
const terraformConfig = `
	provider "consul" {
		address    = %q
		token      = %q
		datacenter = "dc1"
	}
	resource "consul_node" "billing" {
		name    = "ext-billing"
		address = "127.0.0.1"
	}
	resource "consul_service" "billing" {
		name = "ext-billing"
		node = consul_node.billing.name
		port = 443
	}
`

func TestTerraformRecipe(t *testing.T) {
	if !*full {
		t.Skip("make outages runs it")
	}
	binary, dir := testenv.Tool(t, "terraform"), t.TempDir()
	agent := testenv.Consul(t, testenv.AgentOptions{ACLs: true})
	h := newHost(t, agent)
	h.startRegistrar(program)
	testenv.Eventually(t, "the gateway judges", h.judges)

	token := agent.Token(t, "terraform", recipe(t, "terraform-acl.hcl"))
	testenv.WriteFile(t, filepath.Join(dir, "main.tf"), fmt.Sprintf(terraformConfig, h.gateway, token.SecretID))
	terraform := func(want int, command string, args ...string) string {
		t.Helper()
		p := testenv.Start(t, dir, []string{"CHECKPOINT_DISABLE=1", "HOME=" + dir, "TF_CLI_CONFIG_FILE=" + os.DevNull}, append([]string{binary, command, "-no-color", "-input=false"}, args...)...)
		if status := p.Wait(); status != want {
			t.Fatalf("terraform %s exited with %d, want %d", command, status, want)
		}
		return p.Stderr()
	}
	listed := func() []*api.CatalogService {
		services, _, err := agent.Catalog().Service("ext-billing", "", nil)
		testenv.Must(t, err)
		return services
	}

	terraform(0, "init", "-plugin-dir", filepath.Join(filepath.Dir(binary), "..", "plugins"))
	testenv.WantText(t, terraform(1, "apply", "-auto-approve"), "403", "no health check")

	exemptions := recipe(t, "terraform-registrar.hcl")
	h.reconfigure(exemptions)
	terraform(0, "apply", "-auto-approve")
	terraform(0, "plan", "-detailed-exitcode")

	h.reconfigure(exemptions + newRewrite)
	terraform(0, "apply", "-auto-approve", "-replace", "consul_service.billing")
	if services := listed(); len(services) != 1 || services[0].ServiceMeta["tier"] != "1" {
		t.Fatalf("the catalog has %+v, want one rewritten instance", services)
	}
	terraform(2, "plan", "-detailed-exitcode") // a rewrite is a difference to Terraform

	terraform(0, "destroy", "-auto-approve")
	if services := listed(); len(services) != 0 {
		t.Errorf("the catalog still has %+v", services)
	}
}
