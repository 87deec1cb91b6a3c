package fleet

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// TestAFleetsClaims takes one datacenter through its steps in order, since starting one is slow.
// Its grace is the default, so no step passes because a member happens to read its keys again.
func TestAFleetsClaims(t *testing.T) {
	t.Parallel()
	d := newDatacenter(t, 1, 3)
	for _, step := range []struct {
		name string
		run  func(*datacenter)
	}{
		{"a rule comes in over a service with a sidecar", aSidecarHasAnotherHolder},
		{"what no member registered holds its host", othersHoldTheirHosts},
		{"teams have parts of a host", teamsHavePartsOfAHost},
		{"a member loses its disk", aDiskIsLost},
		{"a catalog write is deleted through another member", aWriteIsDeletedElsewhere},
		{"snapshots are restored", snapshotsAreRestored},
		{"a client restarts while the servers are away", aClientRestartsWithoutServers},
	} {
		t.Log(step.name)
		step.run(d)
	}
}

// holderOf describes who holds a host, as `registrar claims` lists it.
func (d *datacenter) holderOf(host string) string {
	p := d.begin("claims", "--format=json")
	p.Wait()
	var listed struct {
		Claims []struct {
			Key, Holder string
			FreeAt      time.Time `json:"free_at"`
		}
	}
	if err := json.Unmarshal([]byte(p.Stdout()), &listed); err != nil {
		return p.Stderr()
	}
	var holders []string
	for _, c := range listed.Claims {
		if c.Key == "host "+host && c.FreeAt.IsZero() {
			holders = append(holders, c.Holder)
		} else if c.Key == "host "+host {
			holders = append(holders, c.Holder+" in its grace")
		}
	}
	return strings.Join(holders, " and ")
}

func (d *datacenter) awaitHolder(host, want string) {
	d.t.Helper()
	var got string
	if !testenv.Poll(func() bool { got = d.holderOf(host); return got == want }) {
		d.t.Fatalf("%s is held by %q, not by %q", host, got, want)
	}
}

func (d *datacenter) wantRefused(m *member, host, holder string) {
	d.t.Helper()
	testenv.WantError(d.t, m.client(d.t).ServiceRegister(routed("rival", host)), "403", fmt.Sprintf("is held by %q", holder))
}

func aSidecarHasAnotherHolder(d *datacenter) {
	t := d.t
	const mesh = `service { id = %q, name = "mesh", port = 80, tags = ["byname"]
		connect { sidecar_service { port = 21000 } } }`
	d.declare(d.members[0], "mesh", fmt.Sprintf(mesh, "mesh-1"))
	testenv.Eventually(t, "it is registered", func() bool { return d.members[0].Service(t, "mesh-1-sidecar-proxy") != nil })
	d.write("v1/policy.d/byname.rego", `package registrar.byname
registrar_claims contains {"key": "host mesh", "holder": input.service.name} if "byname" in input.service.tags`)
	d.apply("v1")
	d.awaitHolder("mesh", "mesh and mesh-sidecar-proxy")
	d.declare(d.members[2], "mesh", fmt.Sprintf(mesh, "mesh-2"))
	testenv.Eventually(t, "another instance is registered", func() bool { return d.members[2].Service(t, "mesh-2-sidecar-proxy") != nil })
	if log := d.members[2].process.Stderr(); strings.Contains(log, "service denied") {
		t.Errorf("it was denied first:\n%s", log)
	}
}

// partOf is a team's service for a path of a host, on one entry point or on all.
func partOf(host, team, path, entryPoint string) *api.AgentServiceRegistration {
	name := team + "-" + strings.Split(host, ".")[0] + strings.ReplaceAll(path, "/", "-") + cmp.Or(entryPoint, "all")
	s := routed(name, host)
	s.Tags[1] += fmt.Sprintf(" && PathPrefix(`%s`)", path)
	if s.Meta = map[string]string{"team": team}; entryPoint != "" {
		s.Tags = append(s.Tags, "traefik.http.routers."+name+".entrypoints="+entryPoint)
	}
	return s
}

func teamsHavePartsOfAHost(d *datacenter) {
	const host = "parts.example.com"
	register := func(i int, team, path, entryPoint string) error {
		return d.members[i].client(d.t).ServiceRegister(partOf(host, team, path, entryPoint))
	}
	testenv.Must(d.t, register(0, "shop", "/", "web"))
	testenv.Must(d.t, register(0, "shop", "/cart", ""))
	testenv.Must(d.t, register(1, "pay", "/pay", "admin"))
	testenv.Must(d.t, register(2, "data", "/data", "admin"))
	d.restartAs(d.members[1], program)
	d.members[1].process.AwaitLog(d.t, "listening", 1)
	testenv.Must(d.t, register(1, "pay", "/pay", "admin"))
	testenv.WantError(d.t, register(1, "pay", "/pay", "web"), "403", `"host parts.example.com on web" is held by "shop", so "pay" cannot have a part of it`)
	testenv.WantError(d.t, register(1, "pay", "/pay", ""), "403", `"host parts.example.com" is held by "shop"`)
	testenv.WantError(d.t, register(2, "data", "/cart/items", "admin"), "403", `"host parts.example.com/cart" is held by "shop"`)
	testenv.WantError(d.t, register(0, "shop", "/", ""), "403", `"host parts.example.com" is held by`)
	listing := d.begin("claims")
	listing.Wait()
	testenv.WantText(d.t, listing.Stdout(), "pay (in part, by entry-point and path)")
	if regexp.MustCompile(`host parts.*another holder`).MatchString(listing.Stdout()) {
		d.t.Errorf("the parts collide:\n%s", listing.Stdout())
	}
}

func othersHoldTheirHosts(d *datacenter) {
	t := d.t
	testenv.Must(t, d.members[2].Agent.Agent().ServiceRegister(routed("direct", "direct.example.com")))
	testenv.Must(t, d.Servers[0].Agent().ServiceRegister(routed("bare", "bare.example.com")))
	testenv.WriteFile(t, d.members[1].dir+"/once.hcl", `service { name = "once", port = 80, tags = ["urlprefix-once.example.com/"] }`)
	testenv.WantText(t, d.onNode(d.members[1], "apply", "once.hcl"), "1 registered")
	for _, name := range []string{"direct", "bare", "once"} {
		d.awaitHolder(name+".example.com", name)
		d.wantRefused(d.members[0], name+".example.com", name)
	}
	testenv.Must(t, d.Servers[0].Agent().ServiceDeregister("bare"))
	d.awaitHolder("bare.example.com", "bare in its grace")
}

func aDiskIsLost(d *datacenter) {
	t, m := d.t, d.members[2]
	d.hideOtherNodesFrom(m) // also for the steps that follow
	for _, name := range []string{"stays", "goes"} {
		testenv.Must(t, m.client(t).ServiceRegister(routed(name, name+".example.com")))
	}
	m.process.Stop(t)
	testenv.Must(t, os.RemoveAll(m.dir+"/data"))
	testenv.Must(t, m.Agent.Agent().ServiceDeregister("goes"))
	d.start(m)
	m.process.AwaitLog(t, "release in force", 1) // its report from before the stop says so already
	d.awaitHolder("goes.example.com", "goes in its grace")
	for _, asked := range []*member{m, d.members[0]} {
		d.wantRefused(asked, "stays.example.com", "stays")
		d.wantRefused(asked, "goes.example.com", "goes")
	}
	testenv.Must(t, m.client(t).ServiceRegister(routed("goes", "goes.example.com")))
}

func (m *member) catalog(t *testing.T) *api.Catalog {
	client, err := api.NewClient(&api.Config{Address: m.gateway, Token: testenv.RootToken})
	testenv.Must(t, err)
	return client.Catalog()
}

// The token of the second member that makes a write may read no other node, so only the coordinator can tell that it has gone.
func aWriteIsDeletedElsewhere(d *datacenter) {
	t := d.t
	for i, writer := range []*member{d.members[0], d.members[2]} {
		name := fmt.Sprint("external", i)
		host := name + ".example.com"
		service := &api.AgentService{ID: name, Service: name, Port: 80, Tags: routed(name, host).Tags}
		_, err := writer.catalog(t).Register(&api.CatalogRegistration{Node: "DB 1", Address: "192.0.2.1", Service: service}, nil)
		testenv.Must(t, err)
		d.wantRefused(d.members[1], host, name)
		if writer == d.members[2] {
			writer.process.AwaitLog(t, "lacks node:read", 1)
		}
		_, err = d.members[1].catalog(t).Deregister(&api.CatalogDeregistration{Node: "DB 1", ServiceID: name}, nil)
		testenv.Must(t, err)
		testenv.Eventually(t, "its member knows that it has gone", func() bool {
			return strings.Contains(fmt.Sprint(writer.client(t).ServiceRegister(routed("rival", host))), "it is free at")
		})
		d.awaitHolder(host, name+" in its grace")
		d.run(0, "claims", "release", "host "+host)
		testenv.Must(t, writer.client(t).ServiceRegister(routed("next"+name, host)))
		d.awaitHolder(host, "next"+name)
	}
}

func (d *datacenter) snapshot() (restore func()) {
	saved, _, err := d.Client.Snapshot().Save(nil)
	testenv.Must(d.t, err)
	content, err := io.ReadAll(saved)
	testenv.Must(d.t, errors.Join(err, saved.Close()))
	return func() { testenv.Must(d.t, d.Servers[0].Snapshot().Restore(nil, bytes.NewReader(content))) }
}

func snapshotsAreRestored(d *datacenter) {
	t, m := d.t, d.members[2]
	d.declare(m, "ended", `service { name = "ended", port = 80, tags = ["urlprefix-ended.example.com/"] }`)
	d.awaitHolder("ended.example.com", "ended")
	restore := d.snapshot()
	d.declare(m, "ended", `service { name = "ended", port = 80 }`)
	d.awaitHolder("ended.example.com", "")
	testenv.Must(t, m.client(t).ServiceRegister(routed("later", "later.example.com")))
	restore()
	d.awaitHolder("later.example.com", "later")
	d.wantRefused(d.members[0], "later.example.com", "later")
	d.awaitHolder("ended.example.com", "ended in its grace")
}

func aClientRestartsWithoutServers(d *datacenter) {
	t, client := d.t, d.members[2].client(d.t)
	testenv.Must(t, client.ServiceRegister(routed("restarting", "restarting.example.com")))
	d.Servers[0].Stop()
	testenv.Must(t, client.ServiceDeregister("restarting"))
	again := routed("restarting", "restarting.example.com")
	again.ID = "restarting-2"
	testenv.Must(t, client.ServiceRegister(again))
	testenv.WantError(t, client.ServiceRegister(routed("unsettled", "new.example.com")), "503")
}
