package fleet

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// newSite is a datacenter of one development agent, which is quick to start. It has no member yet.
func newSite(t *testing.T) *datacenter { return newSiteOn(t, testenv.AgentOptions{ACLs: true}) }

func newSiteOn(t *testing.T, opts testenv.AgentOptions) *datacenter {
	agent := testenv.Consul(t, opts)
	d := &datacenter{t: t, Cluster: &testenv.Cluster{Client: agent}, dir: t.TempDir()}
	d.env = []string{"CONSUL_HTTP_ADDR=" + agent.Address, "CONSUL_HTTP_TOKEN=" + testenv.RootToken, "XDG_CACHE_HOME=" + filepath.Join(filepath.Dir(program), "cache")}
	testenv.WriteKeys(t, d.dir+"/fleet")
	d.write("member.hcl", `fleet { public_key_file = "fleet.pem" }`)
	testenv.Must(t, os.CopyFS(d.dir+"/v1", os.DirFS(example+"/release")))
	return d
}

// add starts a member with an owner of its own. It shares the operator's public key file, and is optional.
func (d *datacenter) add(owner, services, source string) *member {
	m := &member{Agent: d.Client, name: owner, dir: d.t.TempDir(), env: d.env}
	testenv.WriteFile(d.t, m.dir+"/member.hcl", fmt.Sprintf(`owner = %q
data_dir = "data"
fleet {
  public_key_file = %q
  optional        = true
}
source "file" "apps" {
  paths = ["services"]
  %s
}
`, owner, d.dir+"/fleet.pem", source))
	d.declare(m, "all", services)
	d.members = append(d.members, m)
	d.start(m)
	d.await(owner+" is listed", func(s status) bool { return len(s.Members) == len(d.members) })
	return m
}
