//go:build linux

package speed

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// One service in deniedEvery has a forbidden tag, so that each side must find something.
const deniedEvery = 20

var (
	areas     = strings.Fields("shop pay search media ledger fleet geo crm mail auth risk ads docs chat stock travel billing")
	functions = strings.Fields("api web worker admin feed export gateway cache reports hooks sync upload")
	domains   = strings.Fields("example.com apps.example.com example.org internal.example.net")
)

// estate is a company's teams. Its services follow from a seed, and no two have the same name, host, router or path.
type estate struct {
	teams int
	// isRegistered gives the services checks that probe nothing, since their addresses are made up.
	isRegistered bool
}

func teamName(team int) string { return fmt.Sprint(areas[team%len(areas)], team/len(areas)+1) }

// patternsOf gives one team in ten a pattern that starts with the wildcard.
func patternsOf(team int) []string {
	name := teamName(team)
	if team%10 == 3 {
		return []string{name + "-*", "*-for-" + name}
	}
	return []string{name + "-*", "legacy-" + name + "-*"}
}

// ownership is the policy's block. All teams share the source of files, as they would one repository.
func (e estate) ownership() string {
	block := "policy \"ownership\" {\nparams = { teams = {\n"
	for team := range e.teams {
		block += fmt.Sprintf(`%[1]s = { names = ["%[1]s", "%[2]s"], roles = ["team-%[1]s", "deploy-%[1]s"], sources = ["files"] }`+"\n",
			teamName(team), strings.Join(patternsOf(team), `", "`))
	}
	return block + "} }\n}\n"
}

// library is the configuration with all eight policies.
func (e estate) library(b *testing.B) string {
	return string(testenv.ReadFile(b, configFile)) + e.ownership() + "policy \"routes\" {}\n"
}

// routed is a service behind Traefik, as its definition has it.
type routed struct {
	Name    string              `json:"name"`
	Address string              `json:"address"`
	Port    int                 `json:"port"`
	Tags    []string            `json:"tags"`
	Meta    map[string]string   `json:"meta"`
	Checks  []map[string]string `json:"checks"`
}

func pick(random *rand.Rand, choices ...string) string { return choices[random.IntN(len(choices))] }

func (e estate) service(i int) routed {
	random := rand.New(rand.NewPCG(1, uint64(i)))
	team, short := int(random.Uint32())%e.teams, fmt.Sprint(pick(random, functions...), i)
	s := routed{
		Name:    strings.Replace(pick(random, patternsOf(team)...), "*", short, 1),
		Address: fmt.Sprintf("10.1.%d.%d", i/250, i%250+1),
		Port:    3000 + random.IntN(7000),
		Meta:    map[string]string{"team": teamName(team), "env": pick(random, "production", "staging")},
	}
	s.Tags = append(traefikTags(random, s.Name, s.Port), fmt.Sprintf("v%d.%d", random.IntN(9), random.IntN(40)))
	if i%deniedEvery == 0 {
		s.Tags = append(s.Tags, "debug")
	}
	s.Checks = []map[string]string{{
		"name": "alive", "interval": pick(random, "10s", "15s", "30s"), "timeout": "2s",
		"http": fmt.Sprintf("http://%s:%d/%s", s.Address, s.Port, pick(random, "health", "healthz", "status")),
	}}
	if e.isRegistered {
		s.Checks = []map[string]string{{"name": "alive", "ttl": "1h"}}
	}
	return s
}

// traefikTags are about seven.
func traefikTags(random *rand.Rand, name string, port int) []string {
	tags := []string{"traefik.enable=true"}
	add := func(kind, name string, options ...string) {
		for _, option := range options {
			tags = append(tags, "traefik.http."+kind+"."+name+"."+option)
		}
	}
	host := "Host(`" + name + "." + pick(random, domains...) + "`)"
	path := fmt.Sprintf("/%s/v%d", pick(random, functions...), random.IntN(1000))
	router := name + pick(random, "", "-https", "-public")
	add("routers", router, "rule="+pick(random, host, host+" && PathPrefix(`"+path+"`)", host+" || Host(`"+name+".example.io`)"),
		"entrypoints="+pick(random, "websecure", "web", "web,websecure"))
	add("services", name, fmt.Sprint("loadbalancer.server.port=", port))
	if random.IntN(2) == 0 {
		add("routers", router, "service="+name)
	}
	if random.IntN(2) == 0 {
		add("routers", router, "tls=true", "tls.certresolver="+pick(random, "letsencrypt", "internal"))
	}
	if random.IntN(3) == 0 {
		add("routers", router, "middlewares="+name+"-mw")
		add("middlewares", name+"-mw", pick(random, "stripprefix.prefixes="+path, "compress=true",
			fmt.Sprint("ratelimit.average=", 10+random.IntN(500)), "headers.customrequestheaders.X-Service="+name))
	}
	if random.IntN(3) == 0 {
		add("services", name, pick(random, "loadbalancer.passhostheader=true", "loadbalancer.sticky.cookie.name="+name, "loadbalancer.healthcheck.path=/health"))
	}
	if random.IntN(5) == 0 {
		add("routers", name+"-admin", "rule="+host+" && PathPrefix(`/admin"+path+"`)", "entrypoints=internal")
	}
	return tags
}

func (e estate) definition(i int) string {
	text, _ := json.Marshal(e.service(i)) // it has only strings and numbers
	return string(text)
}

// request is a registration through the gateway, with a token of the service's team.
func (e estate) request(i int) model.Request {
	req := requestFor(e.definition(i))
	req.Source = model.RequestSource{Kind: model.GatewaySource, Name: model.GatewaySource}
	req.Caller = &model.Caller{Listener: "default", Address: req.Service.Address, Token: &model.CallerToken{
		AccessorID: fmt.Sprintf("%08x-0000-4000-8000-000000000000", i), Roles: []string{"deploy-" + req.Service.Meta["team"], "staff"},
	}}
	return req
}

// routedFiles writes n services of an estate, one to a file, and returns their folder.
func (l *lab) routedFiles(e estate, n int) string {
	folder := fmt.Sprintf("routed-%d-%d", e.teams, n)
	for i := range n {
		testenv.WriteFile(l, fmt.Sprintf("%s/%s/%d.json", l.dir, folder, i), `{"service": `+e.definition(i)+"}")
	}
	return folder
}
