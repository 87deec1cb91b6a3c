//go:build linux

package soak

import (
	"fmt"
	"os"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// portsInPlay is small, so that services keep racing for them.
const portsInPlay = 12

// app is a service of a member. It claims its port in its name, which it shares with others.
type app struct {
	member    *node
	id, name  string
	port      int
	version   int
	withdrawn bool
	way       way
	// unanswered is set while a client has had no clear answer.
	unanswered bool
}

// way is how an app is registered.
type way int

const (
	byFile way = iota
	byGateway
	// withSidecar goes through the gateway too. The sidecar claims its parent's port.
	withSidecar
	// byCatalogWrite is sent to its member's gateway, and deleted through any.
	byCatalogWrite
	// directly goes to the agent, past every policy.
	directly
)

// catalogNode has the services of catalog writes.
const catalogNode = "Written"

// external is a service without an agent. Its port is its version.
type external struct {
	id        string
	port      int
	withdrawn bool
}

// lastingExternal is never withdrawn.
const lastingExternal = "external-0"

func (f *fleet) populate() {
	for i, m := range f.members {
		f.write(m.name+"/services/lasting.hcl", `service { name = "lasting" }`)
		for j, way := range []way{byFile, byFile, byGateway, []way{withSidecar, byCatalogWrite, directly}[i], []way{byCatalogWrite, withSidecar, byFile}[i]} {
			a := &app{member: m, id: fmt.Sprintf("app-%d%d", i, j), name: fmt.Sprint("team-", (2*i+j)%5), way: way}
			f.apps = append(f.apps, a)
			f.change(a)
		}
	}
	for i := range 4 {
		e := &external{id: fmt.Sprint("external-", i), port: 1}
		f.externals = append(f.externals, e)
		f.saveExternal(e)
	}
}

func (f *fleet) edit() {
	f.change(pick(f, f.apps...))
	switch f.random.IntN(6) {
	case 0:
		f.editExternal()
	case 1:
		f.isEndpointDown.Store(!f.isEndpointDown.Load())
	case 2, 3:
		f.publish()
	}
}

// change takes a port of this round, so that what excuses two holders of one ends with the round.
func (f *fleet) change(a *app) {
	f.version++
	a.version, a.port, a.withdrawn = f.version, 1000+portsInPlay*f.round+f.random.IntN(portsInPlay), f.random.IntN(6) == 0
	f.note("edit: %s on %s as %s: port %d, version %d, withdrawn %t", a.id, a.member.name, a.name, a.port, a.version, a.withdrawn)
	file := a.member.name + "/services/" + a.id + ".hcl"
	switch {
	case a.way != byFile:
		f.submit(a)
	case a.withdrawn:
		testenv.Must(f, os.RemoveAll(f.path(file)))
	default:
		f.write(file, fmt.Sprintf(`service { id = %q, name = %q, port = %d, meta { version = "%d" } }`, a.id, a.name, a.port, a.version))
	}
}

// submit gives up soon, as a client may, so that a frozen member does not hold up the faults.
func (f *fleet) submit(a *app) {
	via := a.member
	if a.way == byCatalogWrite && a.withdrawn {
		via = pick(f, f.members...)
	}
	impatient, token := over("unix", f.path(via.name+"/gateway")), a.member.token
	switch a.way {
	case directly:
		impatient = over("tcp", via.agent.Address)
		f.unprotect(a.port)
		defer f.unprotect(a.port)
	case byCatalogWrite:
		token = testenv.RootToken
	}
	if len(f.active) > 0 {
		impatient.Timeout = resync
	}
	client, err := api.NewClient(&api.Config{Address: "localhost", Scheme: "http", Token: token, HttpClient: impatient})
	testenv.Must(f, err)
	s := &api.AgentServiceRegistration{ID: a.id, Name: a.name, Port: a.port, Meta: map[string]string{"version": fmt.Sprint(a.version)}}
	if a.way == withSidecar {
		s.Connect = &api.AgentServiceConnect{SidecarService: &api.AgentServiceRegistration{Port: 21000}}
	}
	switch {
	case a.way == byCatalogWrite && a.withdrawn:
		_, err = client.Catalog().Deregister(&api.CatalogDeregistration{Node: catalogNode, ServiceID: a.id}, nil)
	case a.way == byCatalogWrite:
		service := &api.AgentService{ID: s.ID, Service: s.Name, Port: s.Port, Meta: s.Meta}
		_, err = client.Catalog().Register(&api.CatalogRegistration{Node: catalogNode, Address: "192.0.2.2", Service: service}, nil)
	case a.withdrawn:
		err = client.Agent().ServiceDeregister(a.id)
		if a.way == withSidecar {
			_ = client.Agent().ServiceDeregister(a.id + "-sidecar-proxy") // an agent that has restarted leaves it behind
		}
	default:
		err = client.Agent().ServiceRegister(s)
	}
	if a.way == directly && err != nil {
		f.locked(func() { f.late[a.port] = true })
	}
	f.note("answer to %s on %s: %v", a.id, a.member.name, err)
	a.unanswered = err != nil && !hasStatus(err, 403) && !hasStatus(err, 404)
}

func (f *fleet) editExternal() {
	e := pick(f, f.externals...)
	e.port++
	e.withdrawn = f.random.IntN(5) == 0 && e.id != lastingExternal
	f.saveExternal(e)
}

func (f *fleet) saveExternal(e *external) {
	f.note("edit: %+v", *e)
	file := "external/" + e.id + ".hcl"
	if e.withdrawn {
		testenv.Must(f, os.RemoveAll(f.path(file)))
		return
	}
	f.write(file, fmt.Sprintf(`node = "saas"
		address = "192.0.2.1"
		service { name = %q, port = %d, check { http = %q, interval = "1s", timeout = "5s" } }`, e.id, e.port, f.endpoint.URL))
}

// writeRelease makes a release that tags each service with its name, and returns its folder. All claim alike.
func (f *fleet) writeRelease(name, more string) string {
	f.write(name+"/registrar.hcl", `policy_paths = ["ports.rego"]
		policy "ports" { timeout = "30s" }`)
	f.write(name+"/ports.rego", fmt.Sprintf(`package registrar.ports
add_tags contains %q
registrar_claims contains {"key": $"{s.port}", "holder": s.name} if { s := input.service; s.kind == ""; s.port >= 1000 }
registrar_claims contains {"key": $"{p.local_service_port}", "holder": p.destination_service_name} if p := input.service.proxy
%s`, name, more))
	return f.path(name)
}

func (f *fleet) releaseName() string { return fmt.Sprint("release-", f.release) }

func (f *fleet) nextRelease(more string) string {
	f.release++
	return f.writeRelease(f.releaseName(), more)
}

func (f *fleet) packUnsigned() {
	<-f.start(f.publisher, "fleet", "pack", f.writeRelease(unsignedTag, ""), f.path("unsigned.tar.gz")).exited
	f.unsigned = testenv.ReadFile(f, f.path("unsigned.tar.gz"))
}

func (f *fleet) startPublisher(args ...string) *daemon {
	return f.start(f.publisher, append(append([]string{"fleet"}, args...), "--signing-key=../fleet.key", "--yes")...)
}

// publish begins a roll-out or a rollback, unless one is under way. Either may fail.
func (f *fleet) publish() {
	choice := f.random.IntN(6)
	if f.running(f.publisher) != nil {
		return
	}
	var more string
	switch choice {
	case 0:
		f.startPublisher("rollback", "--timeout=1s")
		return
	case 1:
		more = `deny contains "it is closed" if input.service.name == "team-0"`
	}
	f.startPublisher("apply", f.nextRelease(more), "--stages=1,50,100", "--watch=200ms", "--timeout=1s", "--skip-silent")
}
