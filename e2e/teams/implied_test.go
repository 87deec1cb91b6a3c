package teams

import (
	"fmt"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestOnlyARoutesOwnKeyCountsTowardTheLimitOnClaims(t *testing.T) {
	t.Parallel()
	s := api.AgentServiceRegistration{Name: "web", Port: 80, Meta: map[string]string{"team": "shop"}}
	for i := range 256 {
		s.Tags = append(s.Tags, fmt.Sprintf("urlprefix-h%d.test/api/v1", i))
	}
	d := decide(t, "exposed_by_default = false", []api.AgentServiceRegistration{s})["web"]
	if d.Verdict != model.Allow {
		t.Errorf("256 routes are refused: %s", d.Reason())
	}
}

func TestATableCaseNeedNotListImpliedClaims(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	testenv.WriteFile(t, dir+"/registrar.hcl", `policy "routes" {}`)
	testenv.WriteFile(t, dir+"/routes_test.hcl", `case "a path on an entry point" {
		verdict = "allow"
		service = {
			name = "web"
			port = 80
			meta = { team = "shop" }
			tags = ["traefik.http.routers.web.rule=Host(\"a\") && Path(\"/x\")", "traefik.http.routers.web.entrypoints=web"]
		}
		claims = { "http router web" = "web", "http service web" = "web", "host a/x" = "shop" }
	}`)
	testenv.Run(t, dir, nil, program, "test", "--config=registrar.hcl", "routes_test.hcl")
}
