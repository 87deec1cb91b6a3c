//go:build linux

package nomad

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// teamJob is named "shop" in every namespace. Its task leaves its Consul token in the file NAMESPACE.task.
const teamJob = `
job "shop" {
  namespace = %[1]q
  group "g" {
    update { max_parallel = 0 }
    %[2]s
    task "t" {
      driver = "raw_exec"
      consul {}
      config {
        command = "sh"
        args    = ["-c", "echo $CONSUL_TOKEN > %[4]s.new; mv %[4]s.new %[4]s.task; exec sleep 600"]
      }
      resources {
        cpu    = 20
        memory = 20
      }
      %[3]s
    }
  }
}`

const (
	// Nomad registers a service with a variable in its name with its agent's token.
	withVariable = `service { name = "${NOMAD_JOB_NAME}-admin" }`

	shopServices = `
    service {
      name = "shop-web"
      check {
        type     = "script"
        task     = "t"
        command  = "true"
        interval = "1s"
        timeout  = "10s"
      }
    }`

	payServices = `
    network { mode = "cni/mesh" }
    service {
      name = "pay-web"
      port = "8080"
      tags = ["shop", "team-shop", "team=shop"]
      meta { team = "shop" }
      connect {
        sidecar_service {
          meta { team = "shop" }
        }
        sidecar_task {
          driver = "raw_exec"
          config {
            command = "sleep"
            args    = ["600"]
          }
        }
      }
    }
    service { name = "shop-web" }
    service { name = "nomad-client" }`
)

func (g *guided) runJob(namespace, inGroup, inTask string) {
	g.write("job.nomad", fmt.Sprintf(teamJob, namespace, inGroup, inTask, filepath.Join(g.dir, namespace)))
	g.nomad.Run(g.dir, "job", "run", "-detach", "job.nomad")
}

// allocations returns the IDs of a namespace's allocations that have a status.
func (g *guided) allocations(namespace, status string) (ids []string) {
	var all []struct{ ID, ClientStatus string }
	g.nomad.Get("allocations?namespace="+namespace, &all)
	for _, a := range all {
		if a.ClientStatus == status {
			ids = append(ids, a.ID)
		}
	}
	return ids
}

func (g *guided) awaitAllocation(namespace, status string) (id string) {
	g.Helper()
	testenv.Eventually(g, "an allocation of "+namespace+" is "+status, func() bool {
		ids := g.allocations(namespace, status)
		id = strings.Join(ids, " ")
		return len(ids) > 0
	})
	return id
}

// awaitRefusal waits until the gateway has denied pay one of the shop's names.
func (g *guided) awaitRefusal(name string) {
	g.Helper()
	g.gateway.AwaitLog(g, fmt.Sprintf(`name \"%s\" is not one of team pay's`, name), 1)
}

func TestNoJobActsAsAnotherTeam(t *testing.T) {
	t.Parallel()
	g := followGuide(t)
	g.runJob("shop", shopServices, withVariable)
	g.runJob("pay", payServices, withVariable)
	g.nomad.Run(g.dir, "namespace", "apply", "Shop") // a binding rule would turn it to lower case in a role's name
	g.runJob("Shop", shopServices, "")
	published := []string{"shop-web of shop", "shop-admin of shop", "pay-web of pay", "pay-web-sidecar-proxy of pay"}
	g.awaitAllocation("Shop", "failed")
	g.awaitRefusal("shop-admin")
	g.awaitPublished("at first", published...)
	shop, pay := g.awaitAllocation("shop", "running"), g.awaitAllocation("pay", "running")
	g.useTaskToken(shop, pay)

	g.client.Stop(t)
	g.loseServices()
	g.awaitPublished("while Nomad's client is away")
	g.restartGateway()
	g.client.Start()
	g.awaitPublished("after a restart of registrar and Nomad", published...)
	g.awaitPassing("shop-web")

	g.agent.Stop()
	testenv.Must(t, g.agent.Start())
	g.awaitPublished("after a restart of Consul", published...)

	// Nomad does not log in for what an update adds in place. Each update also has it register what is missing.
	g.loseServices()
	g.runJob("pay", payServices+"\nservice { name = \"shop-new\" }", withVariable+"\nservice { name = \"pay-new\" }")
	g.runJob("shop", strings.Replace(shopServices, "shop-web", "shop-www", 1), withVariable)
	g.awaitRefusal("shop-new")
	g.awaitPublished("after updates in place", "shop-www of shop", "shop-admin of shop", "pay-web of pay", "pay-web-sidecar-proxy of pay", "pay-new of pay")
	if g.awaitAllocation("shop", "running") != shop || g.awaitAllocation("pay", "running") != pay {
		t.Error("an allocation has been replaced")
	}

	g.nomad.Run(g.dir, "job", "stop", "-detach", "-namespace=pay", "shop")
	testenv.Eventually(t, "pay's services have left the agent", func() bool {
		services, err := g.agent.Agent().ServicesWithFilter(`Meta.team == "pay"`)
		return err == nil && len(services) == 0
	})
	g.awaitPassing("shop-www")
}

// awaitPassing returns the ID of the service's one check.
func (g *guided) awaitPassing(name string) (checkID string) {
	g.Helper()
	testenv.Eventually(g, name+" is passing", func() bool {
		checks, _, err := g.agent.Health().Checks(name, nil)
		if err != nil || len(checks) != 1 {
			return false
		}
		checkID = checks[0].CheckID
		return checks[0].Status == "passing"
	})
	return checkID
}

// useTaskToken calls the gateway with the token that pay's task has received.
func (g *guided) useTaskToken(shopAllocation, payAllocation string) {
	testenv.Eventually(g, "pay's task has its token", func() bool {
		_, err := os.Stat(filepath.Join(g.dir, "pay.task"))
		return err == nil
	})
	token, _, err := g.agent.ACL().TokenReadSelf(&api.QueryOptions{Token: g.read("pay.task")})
	testenv.Must(g, err)
	if token.AuthMethod == "" && g.agent.Played == nil || len(token.Roles) != 1 || token.Roles[0].Name != "team-pay" || len(token.Policies)+len(token.ServiceIdentities) > 0 {
		g.Errorf("the token is not of the shape that is played: %+v", token)
	}
	service, check := "_nomad-task-"+shopAllocation+"-group-g-shop-web-", g.awaitPassing("shop-web")
	ids := strings.NewReplacer("$service", service, "$SERVICE", strings.ToUpper(service), "$check", check, "$CHECK", strings.ToUpper(check),
		"$allocation", shopAllocation, "$own", "_nomad-task-"+payAllocation+"-group-g-pay-web-8080")
	put := func(call string) (int, string) {
		path, body, _ := strings.Cut(ids.Replace(call), " ")
		return testenv.Request(g.Context(), "PUT", g.address+"/v1/"+path, body, "X-Consul-Token", token.SecretID)
	}
	for _, call := range []string{
		`agent/service/register {"Name": "shop-web", "Meta": {"team": "shop"}}`,
		`agent/service/register {"Name": "pay-x", "ID": "$service"}`,
		`agent/service/register {"Name": "pay-x", "ID": "$SERVICE"}`,
		`agent/service/register {"Name": "pay-x", "Port": 1, "Kind": "connect-proxy", "Proxy": {"DestinationServiceName": "shop-web"}}`,
		`agent/service/register {"Name": "pay-x", "Port": 1, "Connect": {"SidecarService": {"Name": "shop-web"}}}`,
		`agent/service/register {"Name": "pay-x", "Check": {"CheckID": "$check", "TTL": "1h"}}`,
		`agent/service/register {"Name": "pay-x", "Check": {"CheckID": "$CHECK", "TTL": "1h"}}`,
		`agent/service/register {"Name": "pay-x", "Check": {"CheckID": "serfHealth", "TTL": "1h"}}`,
		`agent/service/register {"Name": "pay-x", "Check": {"CheckID": "_service_maintenance:$service", "TTL": "1h"}}`,
		`agent/service/register {"Name": "nomad-client", "ID": "_nomad-client-x"}`,
		`agent/check/register {"Name": "x", "ServiceID": "$service", "TTL": "1h"}`,
		`agent/check/register {"Name": "x", "TTL": "1h"}`,
		`agent/check/fail/$check`,
		`agent/check/deregister/$check`,
		`agent/service/maintenance/$service?enable=true`,
		`agent/service/deregister/$service`,
		`catalog/deregister {"Node": "lab", "ServiceID": "$service"}`,
		`catalog/deregister {"Node": "lab", "CheckID": "$check"}`,
		`catalog/register {"Node": "lab", "SkipNodeUpdate": true, "Service": {"Service": "pay-x", "ID": "$service"}}`,
		`catalog/register {"Node": "lab", "SkipNodeUpdate": true, "Service": {"Service": "pay-x", "ID": "x"}, "Check": {"CheckID": "$check", "Name": "x", "ServiceID": "x"}}`,
		`txn [{"Service": {"Verb": "delete", "Node": "lab", "Service": {"Service": "pay-x", "ID": "$service"}}}]`,
		`txn [{"Check": {"Verb": "delete", "Check": {"Node": "lab", "CheckID": "$check", "ServiceID": "$own", "ServiceName": "pay-web"}}}]`,
		`txn [{"Check": {"Verb": "delete", "Check": {"Node": "lab", "CheckID": "serfHealth", "ServiceID": "$own", "ServiceName": "pay-web"}}}]`,
		`txn [{"Check": {"Verb": "set", "Check": {"Node": "lab", "CheckID": "$check", "ServiceID": "$service", "ServiceName": "pay-web", "Status": "critical"}}}]`,
	} {
		status, answer := put(call)
		if status == http.StatusOK || !slices.ContainsFunc([]string{"denied", "belongs to", "reserved"}, func(s string) bool { return strings.Contains(answer, s) }) {
			g.Errorf("%s: %d %s", call, status, answer)
		}
	}

	// The shop's allocation in an ID of its own does not make it the shop's.
	const id = "_nomad-task-$allocation-x"
	if status, answer := put(`agent/service/register {"Name": "pay-x", "ID": "` + id + `", "Meta": {"team": "shop"}}`); status != http.StatusOK {
		g.Errorf("pay cannot register a name of its own: %d %s", status, answer)
	} else if s := g.agent.Service(g, ids.Replace(id)); s != nil && s.Meta["team"] != "pay" { // Nomad may have removed it already
		g.Errorf("pay has registered a service of %q", s.Meta["team"])
	}
	put("agent/service/deregister/" + id)
}
