package fleet

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the `number` from which the first round of TestAPlanKeepsItsPromise is made")
	rounds    = flag.Uint64("rounds", 4, "how many rounds TestAPlanKeepsItsPromise has")
)

// The ways in which a service gets into Consul.
const (
	byFile    = "file"
	byGateway = "gateway"
	byCatalog = "catalog write"
	byAgent   = "a member's agent"
	byServer  = "an agent without a member"
)

// rules has the parameters of each rule that a release may have.
var rules = map[string]string{
	"naming":    `{}`,
	"meta":      `{ required = ["tier"] }`,
	"tags":      `{ forbidden = ["tmp-*"], add = ["seen"] }`,
	"checks":    `{ require = false, max_interval = "1m" }`,
	"routes":    `{}`,
	"ownership": `{ teams = { blue = { names = ["blue*"], policies = ["blue"], sources = ["apps"] }, green = { names = ["green*"], policies = ["green"] } } }`,
}

// subject is one service of a round.
type subject struct {
	name, way, caller, host, interval string
	node                              int
	hasTier, hasBadTag, hasSidecar    bool
}

// world is a datacenter in which one round is played.
type world struct {
	*datacenter
	*rand.Rand
	seed     uint64
	tokens   map[string]string
	subjects []subject
	// warned has the services of which a plan has said that they are, or may be, denied.
	warned map[string]bool
	// removals undo the registrations.
	removals []func()
}

// What a plan does not name is not refused at its next registration, with a new ID and on another node.
// So nothing is refused if it says that nothing is newly denied.
func TestAPlanKeepsItsPromise(t *testing.T) {
	t.Parallel()
	d := newDatacenter(t, 1, 3)
	tokens := map[string]string{}
	for _, team := range []string{"blue", "green"} {
		tokens[team] = d.Client.Token(t, team, `service_prefix "" { policy = "write" } node_prefix "" { policy = "write" }`).SecretID
	}
	for _, m := range d.members {
		m.process.Stop(t)
		settings := string(testenv.ReadFile(t, m.dir+"/member.hcl"))
		testenv.WriteFile(t, m.dir+"/member.hcl", strings.Replace(settings, "gateway {", "gateway {\nresolve_tokens = true", 1))
		d.start(m)
	}
	d.write("none/registrar.hcl", `policy "naming" { mode = "off" }`)
	var clean uint64
	for seed := *firstSeed; seed < *firstSeed+*rounds; seed++ {
		w := &world{datacenter: d, Rand: rand.New(rand.NewPCG(seed, 0)), seed: seed, tokens: tokens, warned: map[string]bool{}}
		w.play()
		if len(w.warned) == 0 {
			clean++
		}
	}
	t.Logf("%d of %d plans denied nothing", clean, *rounds)
	if clean < *rounds/3 {
		t.Error("too few plans have made the promise")
	}
}

func pick[T any](w *world, options ...T) T { return options[w.IntN(len(options))] }

func (w *world) play() {
	w.t.Logf("seed %d", w.seed)
	w.apply("none")
	w.populate()
	w.mayRestart()
	dir := fmt.Sprint("release", w.seed)
	if w.IntN(3) == 0 {
		w.publish(dir, "off", "warn", "ratchet")
	}
	modes := w.publish(dir, pick(w, []string{"ratchet"}, []string{"ratchet", "ratchet", "warn", "off"}, []string{"ratchet", "enforce"})...)
	if modes["routes"] == "ratchet" || modes["routes"] == "enforce" {
		w.awaitClaims()
	}
	if w.IntN(3) > 0 { // then neither the catalog nor the next node has an instance to go by
		w.t.Log("all leave")
		w.removeAll()
	}
	w.mayRestart()
	for _, s := range w.subjects {
		if w.warned[s.name] {
			continue
		}
		s.node, s.way = (s.node+1+w.IntN(2))%3, map[string]string{byFile: byFile, byCatalog: byCatalog}[s.way]
		if err := w.register(s, "second"); err != nil {
			w.t.Errorf("seed %d: no plan has named %+v, and it is refused: %v", w.seed, s, err)
		}
	}
	w.wantNewViolationsRefused(modes)
	w.removeAll()
}

func (w *world) populate() {
	for i, way := range []string{byFile, byGateway, byCatalog, byAgent, byServer, pick(w, byFile, byGateway), byGateway} {
		team := pick(w, "blue", "green")
		s := subject{
			name: fmt.Sprintf("%s%s%d-%d", team, pick(w, "-", "-", "_X"), w.seed, i), way: way, node: w.IntN(3),
			caller: pick(w, team, team, team, "blue"), host: fmt.Sprintf("h%d-%d.example.com", w.seed, w.IntN(5)),
			hasTier: w.IntN(3) > 0, hasBadTag: w.IntN(3) == 0,
		}
		if way != byCatalog {
			s.interval, s.hasSidecar = pick(w, "", "10s", "5m"), w.IntN(3) == 0
		}
		w.t.Logf("%+v", s)
		w.subjects = append(w.subjects, s)
		testenv.Must(w.t, w.register(s, "first"))
	}
	w.awaitListed(true)
}

func (w *world) awaitListed(want bool) {
	testenv.Eventually(w.t, "the catalog has caught up", func() bool {
		names, _, err := w.Client.Catalog().Services(nil)
		return err == nil && !slices.ContainsFunc(w.subjects, func(s subject) bool {
			_, isListed := names[s.name]
			_, hasSidecar := names[s.name+"-sidecar-proxy"]
			return isListed != want || hasSidecar != (want && s.hasSidecar)
		})
	})
}

func (w *world) removeAll() {
	for _, remove := range w.removals {
		remove()
	}
	w.removals = nil
	w.awaitListed(false)
}

// definition is in the form that both a file and the agent take.
func (w *world) definition(s subject, id string) map[string]any {
	tags := routed(s.name, s.host).Tags
	if s.hasBadTag {
		tags = append(tags, "tmp-build")
	}
	service := map[string]any{"id": id, "name": s.name, "port": 80, "tags": tags}
	if s.hasTier {
		service["meta"] = map[string]string{"tier": "1"}
	}
	if s.interval != "" {
		service["check"] = map[string]string{"http": fmt.Sprintf("http://127.0.0.1:%d/", w.port), "interval": s.interval}
	}
	if s.hasSidecar { // its default checks would dial a port that is not the test's
		service["connect"] = map[string]any{"sidecar_service": map[string]any{
			"port": 21000, "tags": []string{"traefik.enable=false"}, "check": map[string]string{"ttl": "1h"},
		}}
	}
	return service
}

// register goes through the gateway unless the subject has another way.
func (w *world) register(s subject, suffix string) error {
	id, m := s.name+"-"+suffix, w.members[s.node]
	definition := w.definition(s, id)
	if s.way == byFile {
		return w.declareAndAwait(m, id, definition)
	}
	address := map[string]string{byAgent: m.Address, byServer: w.Servers[0].Address}[s.way]
	if address == "" {
		address = m.gateway
		w.awaitGateway(m)
	}
	client, err := api.NewClient(&api.Config{Address: address, Token: w.tokens[s.caller]})
	testenv.Must(w.t, err)
	if s.way != byCatalog {
		if _, err = client.Raw().Write("/v1/agent/service/register", definition, nil, nil); err == nil {
			w.removals = append(w.removals, func() { testenv.Must(w.t, client.Agent().ServiceDeregister(id)) })
		}
		return err
	}
	definition["service"] = definition["name"]
	delete(definition, "name")
	write := map[string]any{"Node": "external-" + suffix, "Address": "127.0.0.1", "Service": definition}
	if _, err = client.Raw().Write("/v1/catalog/register", write, nil, nil); err == nil {
		w.removals = append(w.removals, func() {
			_, err := client.Catalog().Deregister(&api.CatalogDeregistration{Node: "external-" + suffix, ServiceID: id}, nil)
			testenv.Must(w.t, err)
		})
	}
	return err
}

func (w *world) declareAndAwait(m *member, id string, definition map[string]any) error {
	path := m.dir + "/services/" + id + ".json"
	content, err := json.Marshal(map[string]any{"service": definition})
	testenv.Must(w.t, err)
	testenv.WriteFile(w.t, path, string(content))
	w.removals = append(w.removals, func() { testenv.Must(w.t, os.Remove(path)) })
	if !testenv.Poll(func() bool { return m.Service(w.t, id) != nil }) {
		return fmt.Errorf("it is not registered:\n%s", w.onNode(m, "status"))
	}
	return nil
}

func (w *world) awaitGateway(m *member) {
	testenv.Eventually(w.t, "the gateway listens", func() bool {
		_, err := m.client(w.t).Services()
		return err == nil
	})
}

func (w *world) mayRestart() {
	if w.IntN(4) == 0 {
		return
	}
	m, losesData := pick(w, w.members...), w.IntN(2) == 0
	w.t.Logf("%s restarts; its data is lost: %t", m.name, losesData)
	m.process.Stop(w.t)
	if losesData {
		testenv.Must(w.t, os.RemoveAll(m.dir+"/data"))
	}
	w.start(m)
	w.awaitGateway(m)
	w.awaitAll()
}

// publish applies a release with each rule in one of some modes, and notes whom its plan names.
func (w *world) publish(dir string, options ...string) (modes map[string]string) {
	modes = map[string]string{}
	var settings strings.Builder
	for _, rule := range slices.Sorted(maps.Keys(rules)) {
		modes[rule] = pick(w, options...)
		fmt.Fprintf(&settings, "policy %q {\n  mode = %q\n  params = %s\n}\n", rule, modes[rule], rules[rule])
	}
	w.t.Log(modes)
	w.write(dir+"/registrar.hcl", settings.String())
	process := w.begin("fleet", "apply", dir, signed, "--yes", "--stages=100", "--watch=0s", "--format=json")
	w.finish(process, 0)
	type findings []struct{ Service, Kind, Hook, Message string }
	var result struct {
		Plan struct {
			Denied, Unforeseen int
			StillDenied        int `json:"still_denied"`
			Findings           findings
			Ungoverned         struct{ Findings findings }
		}
	}
	testenv.Must(w.t, json.Unmarshal([]byte(process.Stdout()), &result))
	for _, f := range slices.Concat(result.Plan.Findings, result.Plan.Ungoverned.Findings) {
		if f.Kind != "denied" && f.Kind != "not foreseen" {
			continue
		}
		w.t.Logf("the plan says %+v", f)
		w.warned[f.Service] = true
		if result.Plan.Denied+result.Plan.Unforeseen+result.Plan.StillDenied == 0 {
			w.t.Errorf("seed %d: the plan counts nothing, and finds %+v", w.seed, f)
		}
	}
	return modes
}

// awaitClaims waits for the count of the members and the coordinator that follows a release.
func (w *world) awaitClaims() {
	var listed string
	if !testenv.Poll(func() bool {
		p := w.begin("claims")
		p.Wait()
		listed = p.Stdout()
		return !slices.ContainsFunc(w.subjects, func(s subject) bool { return !strings.Contains(listed, s.name) })
	}) {
		w.t.Fatalf("seed %d: not every service has its claims:\n%s", w.seed, listed)
	}
}

func (w *world) wantNewViolationsRefused(modes map[string]string) {
	for rule, spoil := range map[string]func(*subject){
		"naming":    func(s *subject) { s.name += "_X" },
		"meta":      func(s *subject) { s.hasTier = false },
		"tags":      func(s *subject) { s.hasBadTag = true },
		"checks":    func(s *subject) { s.interval = "5m" },
		"routes":    func(s *subject) { s.host = "malformed`" },
		"ownership": func(s *subject) { s.caller = "green" },
	} {
		name := fmt.Sprintf("blue-new%d-%s", w.seed, rule)
		s := subject{name: name, caller: "blue", host: name + ".example.com", hasTier: true, node: int(w.seed % 3)}
		spoil(&s)
		if modes[rule] == "ratchet" || modes[rule] == "enforce" {
			testenv.WantError(w.t, w.register(s, "new"), "403", "fleet/"+rule)
		}
	}
}
