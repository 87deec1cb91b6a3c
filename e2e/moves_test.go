package e2e

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

const (
	movesSource = "data_dir = \"data\"\nsource \"file\" \"apps\" { paths = [\"services\"] }\n"
	movesConfig = movesSource + "policy_paths = [\"shop.rego\"]\n"
	noBrake     = `brake { max_moved = "100%" }`
	shopHeader  = "package registrar.shop\n"
)

func movingTo(address string) string { return fmt.Sprintf("set.address := %q", address) }

// withTwelveServices returns a project whose policy puts every service at 10.0.0.1.
func withTwelveServices(t *testing.T, agent *testenv.Agent, config string) *project {
	var services strings.Builder
	for i := range 12 {
		fmt.Fprintf(&services, "service { name = \"s%d\" }\n", i)
	}
	return newProject(t, agent.Address, map[string]string{"r.hcl": config, "services/all.hcl": services.String(), "shop.rego": shopHeader + movingTo("10.0.0.1")})
}

// awaitTwelveAt also has the daemon show them as synced, so that no move is still to come.
func (r running) awaitTwelveAt(agent *testenv.Agent, address string) {
	r.t.Helper()
	for i := range 12 {
		id := fmt.Sprint("s", i)
		r.await(map[string]string{id: "synced"})
		testenv.Eventually(r.t, id+" is at "+address, func() bool { s := agent.Service(r.t, id); return s != nil && s.Address == address })
	}
}

func TestHooksThatMoveMostServicesGetAWarningWithoutTheBrake(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := withTwelveServices(t, agent, movesConfig+noBrake)
	r := p.daemon("--config=r.hcl")
	r.awaitTwelveAt(agent, "10.0.0.1")
	p.write("shop.rego", shopHeader+movingTo("10.0.0.2"))
	r.awaitTwelveAt(agent, "10.0.0.2")
	r.AwaitLog(t, "the name, address or port of 12 of 12 running services, such as s0, from s0 at 10.0.0.1", 1)
	r.wantMetric(`mass_moves_total{result="applied"} 1`)
}

func TestTheBrakeRefusesAMassMoveUntilItIsAccepted(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := withTwelveServices(t, agent, movesConfig)
	r := p.daemon("--config=r.hcl")
	r.awaitTwelveAt(agent, "10.0.0.1")
	p.write("shop.rego", shopHeader+movingTo("10.0.0.1")+"\n"+tagging("harmless"))
	r.AwaitLog(t, "reloaded", 1)

	p.write("shop.rego", shopHeader+movingTo("10.0.0.2")+"\n"+tagging("harmless"))
	r.AwaitLog(t, "reload failed", 1)
	r.wantMetric(`mass_moves_total{result="refused"} 1`)
	wantRefusal := func() string {
		r.awaitTwelveAt(agent, "10.0.0.1")
		refusal := p.run(2, "status", "--admin-addr", r.admin)
		testenv.WantText(t, refusal, "12 of 12 running services", "brake.max_moved")
		return regexp.MustCompile(`accept = "\w+"`).FindString(refusal)
	}
	accept := wantRefusal()

	r.Stop(t)
	r = p.daemon("--config=r.hcl")
	if again := wantRefusal(); again != accept {
		t.Errorf("a restart turned %s into %s", accept, again)
	}

	r.Stop(t)
	p.write("shop.rego", shopHeader+movingTo("10.0.0.3"))
	p.write("r.hcl", movesConfig+"brake {\n"+accept+"\n}")
	r = p.daemon("--config=r.hcl")
	accept = wantRefusal() // of hooks that changed while it was stopped, and that the old digest does not name

	p.write("r.hcl", movesConfig+"brake {\n"+accept+"\n}")
	r.awaitTwelveAt(agent, "10.0.0.3")
	p.run(0, "status", "--admin-addr", r.admin)
	r.Stop(t)
	p.write("r.hcl", movesConfig)
	r = p.daemon("--config=r.hcl")
	r.awaitTwelveAt(agent, "10.0.0.3")
	p.run(0, "status", "--admin-addr", r.admin)
}

func TestTheBrakeCountsTheServicesOfTheGateway(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{"r.hcl": withGateway + "policy_paths = [\"shop.rego\"]\n", "shop.rego": shopHeader + movingTo("10.0.0.1")})
	r := p.daemon("--config=r.hcl")
	registerAll := func() {
		for i := range 12 {
			testenv.Must(t, r.gateway().ServiceRegister(&api.AgentServiceRegistration{Name: fmt.Sprint("s", i)}))
		}
		r.awaitTwelveAt(agent, "10.0.0.1")
	}
	registerAll()
	r.Stop(t)
	p.write("shop.rego", shopHeader+movingTo("10.0.0.2"))
	r = p.daemon("--config=r.hcl")
	registerAll()
	testenv.WantText(t, p.run(2, "status", "--admin-addr", r.admin), "12 of 12 running services")
}

func TestTheBrakeRefusesABundle(t *testing.T) {
	t.Parallel()
	// A start with a gateway puts the kept bundle in force, and asks for a newer one before it reads the sources.
	for name, gateway := range map[string]string{"alone": "", "with a gateway": "gateway { address = \"127.0.0.1:0\" }\n"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, agent := newBundler(t), testenv.Consul(t, testenv.AgentOptions{})
			var served atomic.Pointer[string]
			served.Store(new(b.signed(movingTo("10.0.0.1"))))
			server := b.serve(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, *served.Load()) })
			p := withTwelveServices(t, agent, movesSource+gateway+fmt.Sprintf(`
				policy_paths = ["%s/b.tar.gz"]
				bundles {
					poll = "50ms"
					ca_file = %q
					public_key_file = "key.pem"
					algorithm = "ES256"
				}`, server.URL, b.certs.CA))
			p.write("key.pem", b.publicKey())
			r := p.daemon("--config=r.hcl")
			r.awaitTwelveAt(agent, "10.0.0.1")
			served.Store(new(b.signed(movingTo("10.0.0.2"))))
			r.AwaitLog(t, "brake.max_moved", 1)

			for _, address := range []string{"10.0.0.2", "10.0.0.3"} { // the one that was refused, and one that is new
				r.Stop(t)
				served.Store(new(b.signed(movingTo(address))))
				r = p.daemon("--config=r.hcl")
				r.AwaitLog(t, "brake.max_moved", 1)
				r.awaitTwelveAt(agent, "10.0.0.1")
			}
		})
	}
}

func TestTheBrakeDoesNotGoBackToHooksThatRanBeforeItWasOff(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := withTwelveServices(t, agent, movesConfig)
	r := p.daemon("--config=r.hcl")
	r.awaitTwelveAt(agent, "10.0.0.1")
	p.write("shop.rego", shopHeader+movingTo("10.0.0.2"))
	r.AwaitLog(t, "brake.max_moved", 1)

	for _, config := range []string{movesConfig + noBrake, movesConfig} {
		r.Stop(t)
		p.write("r.hcl", config)
		r = p.daemon("--config=r.hcl")
		r.awaitTwelveAt(agent, "10.0.0.2")
		p.run(0, "status", "--admin-addr", r.admin)
	}
	r.Stop(t)
	p.write("shop.rego", shopHeader+movingTo("10.0.0.3"))
	r = p.daemon("--config=r.hcl")
	r.AwaitLog(t, "brake.max_moved", 1)
}

func TestTheBrakeRefusesALostExemptionAcrossARestart(t *testing.T) {
	t.Parallel()
	const config = movesSource + "gateway { address = \"127.0.0.1:0\" }\npolicy_paths = [\"shop.rego\", \"move.rego\"]\n"
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := withTwelveServices(t, agent, config+"exempt {\nhook = \"tail\"\nservices = [\"s*\"]\nreason = \"r\"\nexpires = \"2999-01-01\"\n}")
	p.write("move.rego", "package registrar.tail\nset.port := 81")
	r := p.daemon("--config=r.hcl")
	r.awaitTwelveAt(agent, "10.0.0.1")
	restart := func() {
		t.Helper()
		r.Stop(t)
		r = p.daemon("--config=r.hcl")
		r.AwaitLog(t, "brake.max_moved", 1)
		if r.awaitTwelveAt(agent, "10.0.0.1"); agent.Service(t, "s0").Port != 0 {
			t.Fatal("the services have moved")
		}
	}
	p.write("r.hcl", config)
	restart()
	p.write("shop.rego", "a typo")
	restart()
}

func TestTheBrakeCountsTheServicesOfASourceThatCannotBeRead(t *testing.T) {
	t.Parallel()
	// These treat a registered service differently from its submission.
	policy := func(address string) string {
		return shopHeader + movingTo(address) + ` if input.service.address == ""
			set.name := concat("-", ["x", input.service.name])
			deny contains "no origin" if not endswith(input.source.origin, ".hcl")
			`
	}
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := withTwelveServices(t, agent, movesConfig)
	p.write("shop.rego", policy("10.0.0.1"))
	r := p.daemon("--config=r.hcl")
	r.awaitTwelveAt(agent, "10.0.0.1")
	startBeforeTheMount := func(policy string) {
		t.Helper()
		r.Stop(t)
		p.write("shop.rego", policy)
		testenv.Must(t, os.Rename(p.path("services"), p.path("away")))
		r = p.daemon("--config=r.hcl")
		r.AwaitLog(t, " started: ", 1)
		testenv.Must(t, os.Rename(p.path("away"), p.path("services")))
		r.awaitTwelveAt(agent, "10.0.0.1")
	}
	startBeforeTheMount(policy("10.0.0.1") + tagging("harmless"))
	p.run(0, "status", "--admin-addr", r.admin)
	startBeforeTheMount(policy("10.0.0.2"))
	testenv.WantText(t, p.run(2, "status", "--admin-addr", r.admin), "12 of 12 running services")
}

func TestTheBrakeHoldsAcrossARestartWithNoConfiguration(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := withTwelveServices(t, agent, "")
	r := p.daemon("--policy=shop.rego", "services")
	r.awaitTwelveAt(agent, "10.0.0.1")
	p.write("shop.rego", shopHeader+movingTo("10.0.0.2"))
	r.AwaitLog(t, "brake.max_moved", 1)
	r.Stop(t)
	r = p.daemon("--policy=shop.rego", "services")
	r.AwaitLog(t, "brake.max_moved", 1)
	r.awaitTwelveAt(agent, "10.0.0.1")
}

func TestApplyHasTheBrakeAndRunDoesNotUndoItsMove(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := withTwelveServices(t, agent, movesConfig)
	r := p.daemon("--config=r.hcl")
	r.awaitTwelveAt(agent, "10.0.0.1")
	r.Stop(t)
	p.write("shop.rego", shopHeader+movingTo("10.0.0.2"))
	testenv.WantText(t, p.run(0, "plan", "--config=r.hcl"), "apply would write nothing", "12 to update")
	refusal := p.run(2, "apply", "--config=r.hcl")
	testenv.WantText(t, refusal, "12 of 12 running services")
	if address := agent.Service(t, "s0").Address; address != "10.0.0.1" {
		t.Errorf("the refused apply has moved a service to %s", address)
	}
	p.run(0, "apply", "--config=r.hcl", "--accept", regexp.MustCompile(`--accept (\w+)`).FindStringSubmatch(refusal)[1])
	r = p.daemon("--config=r.hcl")
	r.awaitTwelveAt(agent, "10.0.0.2")
	p.run(0, "status", "--admin-addr", r.admin)
}

func TestHooksThatTheBrakeCouldNotTryAreTriedOnceTheServicesAreKnown(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	proxy := testenv.NewProxy(t, agent)
	p := withTwelveServices(t, agent, movesConfig)
	r := p.daemon("--config=r.hcl", "--consul-addr", proxy.Address)
	r.awaitTwelveAt(agent, "10.0.0.1")
	r.Stop(t)

	p.write("shop.rego", shopHeader+movingTo("10.0.0.1")+"\n"+tagging("harmless"))
	testenv.Must(t, os.Rename(p.path("services"), p.path("away")))
	proxy.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { http.Error(w, "starting", 500) })
	r = p.daemon("--config=r.hcl", "--consul-addr", proxy.Address)
	r.AwaitLog(t, "an unknown number of services", 1)
	testenv.Must(t, os.Rename(p.path("away"), p.path("services")))
	proxy.Intercept(nil)
	testenv.Eventually(t, "the new hooks are in force", func() bool { return len(agent.Service(t, "s0").Tags) == 1 })
	p.run(0, "status", "--admin-addr", r.admin)
}

func TestAStartWithNoKeptHooksRefusesOnlyWhatHooksMove(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := withTwelveServices(t, agent, movesConfig)
	p.run(0, "apply", "--config=r.hcl")
	p.write("shop.rego", shopHeader+`set.name := concat("-", ["x", input.service.name])`+"\n"+movingTo("10.0.0.1"))
	testenv.WantText(t, p.run(2, "run", "--config=r.hcl"), "12 of 12 running services", "to x-s0 at")

	p.write("shop.rego", shopHeader+movingTo("10.0.0.1"))
	p.write("services/all.hcl", strings.ReplaceAll(string(testenv.ReadFile(t, p.path("services/all.hcl"))), " }", ", port = 81 }"))
	p.daemon("--config=r.hcl").awaitTwelveAt(agent, "10.0.0.1")
	if port := agent.Service(t, "s0").Port; port != 81 {
		t.Errorf("the port is %d", port)
	}
}

func TestTheBrakeLetsServicesFollowTheirNodeToANewAddress(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := withTwelveServices(t, agent, movesConfig)
	p.run(0, "apply", "--config=r.hcl") // where the node was
	testenv.Must(t, os.RemoveAll(p.path("data")))
	p.write("shop.rego", shopHeader+"set.address := input.node.address")
	p.run(0, "apply", "--config=r.hcl")
	if address := agent.Service(t, "s0").Address; address != "127.0.0.1" {
		t.Errorf("a service is at %s", address)
	}
}
