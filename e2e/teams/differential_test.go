package teams

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// A sample is the tags of one service, without "traefik.", parted by " ; ". In it ~ is a name of its own, and ' a backtick.
const host = "http.routers.~.rule=Host('~.test')"

// usesOwn begins an option of a middleware that the router uses.
const usesOwn = host + " ; http.routers.~.middlewares=~ ; http.middlewares.~."

var samples = []string{
	usesOwn + "redirectscheme.permanent=true", usesOwn + "redirectscheme.scheme=https", usesOwn + "addprefix.prefix=", usesOwn + "retry.initialinterval=1s",
	usesOwn + "ipallowlist.ipstrategy.depth=2", usesOwn + "ipwhitelist.sourcerange=", usesOwn + "compress=false", usesOwn + "compress=True", usesOwn + "compress=",
	usesOwn + "chain.middlewares=~a ; http.middlewares.~a.redirectregex.regex=(", usesOwn + "chain.middlewares=~a ; http.middlewares.~a.compress=true",
	usesOwn + "headers.customresponseheaders.X.Y=1", host + " ; http.routers.~.middlewares=~@consulcatalog ; http.middlewares.~.redirectregex.regex=(",
	host + " ; http.routers.~.entrypoints[0]=web", host + " ; http.routers.~.tls.domains[0].sans[0]=a.test", host + " ; http.serverstransports.~.insecureskipverify=true",
	"tcp.routers.~.rule=HostSNI('*.~.test') ; tcp.routers.~.tls=true",
	"", host, "HTTP.Routers.~.Rule=Host('~.test')", host + " ; http.routers.~.rule=Nonsense", "http.routers.~.rule=Nonsense ; " + host,
	host + " ; enabled=true", host + " ; consulcatalog.canary=maybe", host + " ; consulcatalog.novel=1", host + " ; docker.network=web", host + " ; htp.x=1",
	host + " ; https.routers.~.tls=true", host + " ; http.router.~.tls=true", host + " ; http.routers.~=x", host + " ; http.routers.~.tls",
	host + " ; http.routers.~.entrypoint=web", host + " ; http.routers.~.entrypoints=web", host + " ; http.routers.~.priority=high",
	host + " ; http.routers.~.priority=", host + " ; http.routers.~.priority=0x10", host + " ; http.routers.~.priority=1.5", host + " ; http.routers.~.tls=yes",
	host + " ; http.routers.~.tls.domains[0].main=a.test", host + " ; http.routers.~.tls.domains.main=a.test", host + " ; http.routers.~.rule.more=x",
	host + " ; http.services.~.server.port=80", host + " ; http.services.~.loadbalancer.server.port=80", host + " ; http.services.~.loadbalancer.server.port=http",
	host + " ; http.services.~.loadbalancer.servers.port=80", host + " ; http.services.~.loadbalancer=true", host + " ; http.services.~.weighted.services[0].name=a",
	host + " ; http.services.~.loadbalancer.server.url=http://127.0.0.1:1",
	host + " ; http.services.~.loadbalancer.server.url=http://127.0.0.1:1 ; http.services.~.loadbalancer.server.port=1",
	host + " ; http.services.~a.loadbalancer.server.port=1 ; http.services.~b.loadbalancer.server.port=2",
	host + " ; http.services.~a.loadbalancer.server.port=1 ; http.services.~b.loadbalancer.server.port=2 ; http.routers.~.service=~b",
	host + " ; http.services.~a.loadbalancer.server.port=1 ; http.services.~A.loadbalancer.server.scheme=http",
	host + " ; http.services.~.weighted.services[0].name=a ; http.services.~.loadbalancer.server.port=80", host + " ; http.routers.~.priority=09",
	"no port ; " + host, "no port ; " + host + " ; http.services.~.loadbalancer.server.port=80", "no port ; udp.routers.~.entrypoints=dns",
	host + " ; http.routers.~.middlewares=~ ; http.middlewares.~.stripprefix.prefixes=/a,/b",
	host + " ; http.routers.~.middlewares=~ ; http.middlewares.~.stripprefix.prefixes=/a ; http.middlewares.~.compress=true",
	host + " ; http.middlewares.~.stripprefix.prefixes=/a ; http.middlewares.~.compress=true",
	host + " ; http.routers.~.middlewares=~ ; http.middlewares.~.redirectregex.regex=(", host + " ; http.middlewares.~.redirectregex.regex=(",
	host + " ; http.routers.~.middlewares=~ ; http.middlewares.~.ipallowlist.sourcerange=10.0.0.0/8, 10.0.0.1",
	host + " ; http.routers.~.middlewares=~ ; http.middlewares.~.ipallowlist.sourcerange=10.0.0.0/33",
	host + " ; http.routers.~.middlewares=~ ; http.middlewares.~.basicauth.users=bob", host + " ; http.routers.~.middlewares=~ ; http.middlewares.~.basicauth.users=bob:x",
	host + " ; http.middlewares.~.stripprefix=true", host + " ; http.middlewares.~.headers.customrequestheaders.X-A=1", host + " ; http.middlewares.~.plugin.p.a.b=1",
	host + " ; http.middlewares.~.ratelimit.period=5", host + " ; http.middlewares.~.ratelimit.period=1.5s", host + " ; http.middlewares.~.ratelimit.period=1d",
	"http.routers.~.rule=Host('~.test','b.~.test') ; http.routers.~.rulesyntax=v2",
	"tcp.routers.~.entrypoints=web", "tcp.routers.~.rule=HostSNI('~.test')", "tcp.routers.~.rule=HostSNI('~.test') ; tcp.routers.~.tls=true",
	"tcp.routers.~.rule=HostSNI('~.test') ; tcp.routers.~.tls.passthrough=true", "tcp.routers.~.rule=HostSNI('~.test') ; tcp.routers.~.tls=false",
	"tcp.routers.~.rule=Host('~.test') ; tcp.routers.~.tls=true", "tcp.routers.~.rule=HostSNI('~.test:443') ; tcp.routers.~.tls=true",
	"tcp.routers.~.rule=HostSNI('~.test','b.~.test') ; tcp.routers.~.tls=true",
	"tcp.routers.~.rule=HostSNI('*') && ClientIP('192.0.2.1') ; tcp.routers.~.entrypoints=web",
	"tcp.routers.~.rule=HostSNI('~.test') && ALPN('h2') ; tcp.routers.~.tls=true ; " + host,
	host + " ; enable=1", host + " ; enable=True", host + " ; enable=t", host + " ; http.routers.~.priority=9223372036854775807",
	host + " ; http.routers.~.priority=9223372036854774807", host + " ; http.routers.~.priority=9223372036854775808", host + " ; http.routers.~.priority=-9223372036854775807",
	"tcp.routers.~.rule=HostSNI('~.test') ; tcp.routers.~.tls=true ; tcp.routers.~.priority=9223372036854774808",
	host + " ; http.services.~.loadbalancer.serverstransport=skip", host + " ; http.services.~.loadbalancer.serverstransport=default@internal",
	host + " ; http.services.~.loadbalancer.serverstransport=default", host + " ; http.routers.~.tls.options=modern", host + " ; http.routers.~.tls.options=default",
	"tcp.routers.~.rule=HostSNI('~.test') ; tcp.routers.~.tls.options=modern", "tcp.routers.~.rule=HostSNI('~.test') ; tcp.routers.~.tls.options=modern ; tcp.routers.~.tls.passthrough=true",
	"tcp.routers.~.rule=HostSNI('~.test') ; tcp.routers.~.tls=true ; tcp.services.~.loadbalancer.serverstransport=skip",
	"http.routers.~.rule=Host('~.test','b.~.test') ; http.routers.~.rulesyntax=V2", "http.routers.~.rule=Host('~.test') ; http.routers.~.rulesyntax=v4",
	host + " ; http.routers.~.parentrefs=~a ; http.routers.~a.rule=Host('~.test')", host + " ; http.services.~.loadbalancer.strategy=hrw", host + " ; http.services.~.loadbalancer.strategy=leasttime", host + " ; http.routers.~.parentrefs=absent@file",
	host + " ; http.services.~.loadbalancer.strategy=p2c", host + " ; http.services.~.loadbalancer.strategy=fast", host + " ; http.services.~.loadbalancer.server.port=99999",
	host + " ; http.services.~.loadbalancer.server.url=::", host + " ; http.services.~.loadbalancer.server.scheme=h2c", host + " ; http.routers.~.observability.traceverbosity=loud",
	host + " ; http.services.~.loadbalancer.responseforwarding.flushinterval=soon", host + " ; http.routers.~.middlewares=~ ; http.middlewares.~.chain.middlewares=~",
	usesOwn + "stripprefixregex.regex=/a,(", usesOwn + "stripprefixregex.regex=/a{1,2}", usesOwn + "headers.accesscontrolalloworiginlistregex=(",
	usesOwn + "forwardauth.address=http://127.0.0.1:1 ; http.middlewares.~.forwardauth.authresponseheadersregex=(", usesOwn + "forwardauth.trustforwardheader=true",
	usesOwn + "digestauth.users=bob:x", usesOwn + "digestauth.users=bob:realm:x", usesOwn + "digestauth.realm=a", usesOwn + "retry.attempts=0", usesOwn + "retry.attempts=-1",
	usesOwn + "retry.attempts=2 ; http.middlewares.~.retry.status=5xx", usesOwn + "retry.attempts=2 ; http.middlewares.~.retry.status=500-599,404",
	usesOwn + "errors.status=500-599", usesOwn + "errors.status=5xx ; http.middlewares.~.errors.service=~", usesOwn + "errors.status=404, 500-599 ; http.middlewares.~.errors.service=~",
	usesOwn + "ratelimit.average=1 ; http.middlewares.~.ratelimit.period=-1s", usesOwn + "compress.encodings=deflate", usesOwn + "compress.encodings=zstd, gzip",
	usesOwn + "compress.defaultencoding=deflate", usesOwn + "compress.excludedcontenttypes=text html", usesOwn + "compress.excludedcontenttypes=text/event-stream, image/*",
	usesOwn + "compress.excludedcontenttypes=text/html ; http.middlewares.~.compress.includedcontenttypes=text/css", usesOwn + "compress.minresponsebodybytes=-1",
	usesOwn + "circuitbreaker.expression=NetworkErrorRatio() > 0.5 || (ResponseCodeRatio(500, 600, 0, 600) > 0.25 && LatencyAtQuantileMS(50.0) > 100)",
	usesOwn + "circuitbreaker.expression=Errors() > 0.5", usesOwn + "circuitbreaker.checkperiod=1s", usesOwn + "circuitbreaker.expression=LatencyAtQuantileMS(50) > 100",
	usesOwn + "circuitbreaker.expression=NetworkErrorRatio() > 1", usesOwn + "buffering.retryexpression=IsNetworkError() && Attempts() <= 2", usesOwn + "buffering.retryexpression=always",
	usesOwn + `buffering.retryexpression=(ResponseCode() == 502 || IsNetworkError()) && RequestMethod() == "GET"`, usesOwn + "buffering.retryexpression=!IsNetworkError()",
	usesOwn + "buffering.maxrequestbodybytes=-1", usesOwn + "buffering.memresponsebodybytes=-1", usesOwn + "inflightreq.amount=1 ; http.middlewares.~.inflightreq.sourcecriterion.ipstrategy.excludedips=ten",
	usesOwn + "inflightreq.sourcecriterion.requesthost=true ; http.middlewares.~.inflightreq.sourcecriterion.requestheadername=A",
	usesOwn + "ratelimit.sourcecriterion.requesthost=false ; http.middlewares.~.ratelimit.sourcecriterion.ipstrategy.depth=1",
	usesOwn + "ratelimit.sourcecriterion.requesthost=true ; http.middlewares.~.ratelimit.sourcecriterion.ipstrategy.depth=1",
	usesOwn + "ipallowlist.sourcerange=::1 ; http.middlewares.~.ipallowlist.rejectstatuscode=999", usesOwn + "ipallowlist.sourcerange=::1 ; http.middlewares.~.ipallowlist.rejectstatuscode=404",
	usesOwn + "headers.framedeny=false", usesOwn + "headers.framedeny=true", usesOwn + "replacepath.path=", usesOwn + "stripprefix.prefixes=", usesOwn + "stripprefix.forceslash=false",
	"udp.routers.~.entrypoints=dns", "udp.routers.~.entrypoints=dns ; udp.routers.~.rule=HostSNI('*')",
}

var rules = []string{
	`Host("~.test")`, "host('~.test')", "HOST('~.test')", "hOst('~.test')", "Host(~.test)", "Host(\u2019~.test\u2019)", "Host:~.test", "~.test", "Host('~.test'", "Host('~.test'))",
	"Host()", "Host('')", "Host('~.test',)", "Host('~.test','b.~.test')", "Host('ü.~.test')", " Host ( '~.test' ) ", "Host('~.test') Path('/')",
	"Host('~.test') & Path('/')", "Host('~.test') and Path('/')", "Host('~.test') &&", "Host('~.test') && ()", "Host('~.test') ! Path('/')", "!!Host('~.test')",
	`HostRegexp("~\.test")`, `HostRegexp("~\\.test")`, "Host('~.test')\n&& Path('/')", "Host('~.test') &&\nPath('/')\n",
	"HostHeader('~.test')", "HostRegexp('^.+~.test$')", "HostRegexp('{a:[a-z]+}.~.test')",
	"HostRegexp('{a.~.test')", "Host('*.~.test')", "Host('a.*.~.test')",
}

// conditions are joined to a host, each by itself and in seeded combinations.
var conditions = []string{
	"Path('/a')", "Path('a')", "Pathprefix('/a')", "pathPrefix('/a')", "PathPrefix('/a','/b')", "PathRegexp('^/a')", "PathRegexp('(')", "Method('GET')", "Methods('GET')",
	"Header('A','b')", "Header('A')", "Headers('A','b')", "Headers('A')", "HeaderRegexp('A','(')", "HeadersRegexp('A','b+')", "HeadersRegexp('A','(')",
	"Query('a','b')", "Query('a=b')", "ClientIP('10.0.0.0/8')", "ClientIP('::1')", "ClientIP('ten')",
	"Path('/{id:[0-9]{2}}')", "Path('/{id')", "Path('/{}')", "Path('/{id:(}')", "Path('/{id:(?:a|b)}')", "Query('a')", "Query('a=b','c')", "QueryRegexp('a')",
}

func randomRule(r *rand.Rand, depth int) string {
	switch pick := r.IntN(12); {
	case depth == 0 || pick < 2:
		return []string{"Path('/a')", "Method('GET')", "Host('b.~.test')"}[r.IntN(3)]
	case pick < 4:
		return "!" + randomRule(r, depth-1)
	case pick < 6:
		return "(" + randomRule(r, depth-1) + ")"
	case pick == 6:
		return randomRule(r, depth-1) + []string{")", "(", " | ", " ", "&&"}[r.IntN(5)]
	}
	return randomRule(r, depth-1) + []string{" && ", "||"}[r.IntN(2)] + randomRule(r, depth-1)
}

// optionSamples set each option of the policy's table, to a good value and to a bad one.
func optionSamples(t *testing.T) (all []string) {
	var tables map[string]map[string]map[string]string
	output := testenv.Run(t, testenv.Root(), nil, testenv.Tool(t, "opa"), "eval", "-f", "raw", "-d", "policies/routes/options.rego", "data.registrar.lib.routes.options")
	testenv.Must(t, json.Unmarshal([]byte(output), &tables))
	values := map[string][]string{"text": {"1"}, "boolean": {"T", "yes"}, "integer": {"1", "1s"}, "duration": {"1s", "soon"}}
	checkedTexts := map[string]string{ // the samples have their bad values
		"tls.options": "a@file", "loadbalancer.serverstransport": "a@file", "loadbalancer.strategy": "wrr",
		"loadbalancer.server.url": "http://a", "loadbalancer.responseforwarding.flushinterval": "1s",
	}
	for _, table := range tables {
		for group, options := range table {
			for option, kind := range options {
				for _, value := range values[kind] {
					value = cmp.Or(checkedTexts[option], value)
					if name := strings.NewReplacer("[]", "[0]", "*", "404").Replace(option); name != "rule" && !strings.HasPrefix(group, "tcp.routers") {
						all = append(all, fmt.Sprintf("%s ; %s.~x.%s=%s", host, group, name, value))
					}
				}
			}
		}
	}
	slices.Sort(all)
	return all
}

type sample struct {
	api.AgentServiceRegistration
	// routers are those that it asks for. With isOfAnOption, it is enough that Traefik has decoded the first.
	routers      []string
	isOfAnOption bool
}

var routerPattern = regexp.MustCompile(`(?i)^(http|tcp|udp)\.routers\.([^.=]+)\.`)

func newSample(name, text string) sample {
	s := sample{AgentServiceRegistration: api.AgentServiceRegistration{Name: name, Address: "127.0.0.1", Port: 1, Tags: []string{"traefik.enable=true"}}}
	for tag := range strings.SplitSeq(strings.NewReplacer("~", name, "'", "`", "\u2019", "'").Replace(text), " ; ") {
		if match := routerPattern.FindStringSubmatch(tag); match != nil {
			s.routers = append(s.routers, strings.ToLower(match[1]+" "+match[2]))
		}
		if tag == "no port" {
			s.Port = 0
		} else if tag != "" {
			s.Tags = append(s.Tags, "traefik."+tag)
		}
	}
	if s.routers == nil {
		s.routers = []string{"http " + name}
	}
	return s
}

func allSamples(t *testing.T) (all []sample) {
	texts, r := slices.Clone(samples), rand.New(rand.NewPCG(1, 1))
	for _, rule := range rules {
		texts = append(texts, "http.routers.~.rule="+rule)
	}
	for _, condition := range conditions {
		texts = append(texts, host+" && "+condition)
	}
	for range 60 {
		texts = append(texts, host+" && ("+randomRule(r, 4)+")")
	}
	for i, text := range slices.Concat(texts, optionSamples(t)) {
		all = append(all, newSample(fmt.Sprintf("s%03d", i), text))
		all[i].isOfAnOption = i >= len(texts)
	}
	return all
}

// denials has the reason for each service that the policy does not allow.
func denials(t *testing.T, params string, services []api.AgentServiceRegistration) map[string]string {
	reasons := map[string]string{}
	for id, d := range decide(t, params, services) {
		reasons[id] = d.Reason()
	}
	return reasons
}

// decide has the policy's decision on each service, by its ID.
func decide(t *testing.T, params string, services []api.AgentServiceRegistration) map[string]model.Decision {
	definitions, err := json.Marshal(services)
	testenv.Must(t, err)
	return check(t, params, string(definitions))
}

func check(t *testing.T, params, file string, flags ...string) map[string]model.Decision {
	dir := t.TempDir()
	testenv.WriteFile(t, dir+"/services.json", file)
	testenv.WriteFile(t, dir+"/registrar.hcl", "limits { hook_timeout = \"20s\" }\npolicy \"routes\" { params = { "+params+" } }")
	command := testenv.Start(t, dir, nil, append([]string{program, "check", "--config=registrar.hcl", "--format=json", "services.json"}, flags...)...)
	if command.Wait() == 2 {
		t.Fatal("check has failed")
	}
	var result struct{ Decisions []model.Decision }
	testenv.Must(t, json.Unmarshal([]byte(command.Stdout()), &result))
	decisions := map[string]model.Decision{}
	for _, d := range result.Decisions {
		decisions[d.ID] = d
	}
	return decisions
}

// routed registers services, and returns Traefik's routers once it has seen them all.
func routed(t *testing.T, tool string, services []api.AgentServiceRegistration, flags ...string) (works map[string]bool) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	for _, s := range append(slices.Clone(services), newSample("last", host).AgentServiceRegistration) {
		if s.Connect != nil {
			testenv.Must(t, agent.Agent().ServiceRegister(&s))
			continue
		}
		// An agent takes longer for each service that it has, and only a sidecar needs one.
		service := &api.AgentService{ID: s.ID, Service: s.Name, Port: s.Port, Tags: s.Tags}
		_, err := agent.Catalog().Register(&api.CatalogRegistration{Node: "samples", Address: s.Address, Service: service}, nil)
		testenv.Must(t, err)
	}
	testenv.Eventually(t, "the catalog has them all", func() bool {
		node, _, err := agent.Catalog().Node("lab", nil)
		local, _ := agent.Agent().Services()
		return err == nil && len(node.Services) == len(local)+1 // with Consul's own
	})
	tr := testenv.StartTraefik(t, tool, agent, flags...)
	testenv.Eventually(t, "Traefik has read the catalog", func() bool {
		works = tr.Routers(t.Context())
		return works["http last"]
	})
	return works
}

var versions = map[string]int{"traefik-2": 2, "traefik": 3}

func TestRoutesDeniesTheTagsThatLoseARouteInTraefikAndNoOthers(t *testing.T) {
	all := allSamples(t)
	var services []api.AgentServiceRegistration
	for _, s := range all {
		services = append(services, s.AgentServiceRegistration)
	}
	for tool, version := range versions {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			works := routed(t, tool, services, "--providers.consulcatalog.exposedbydefault=false")
			decisions := decide(t, fmt.Sprintf(`traefik_version = %d, exposed_by_default = false, shared = ["* entry point *"]`, version), services)
			lost := 0
			for _, s := range all {
				_, isDecoded := works[s.routers[0]]
				isLost := !isDecoded || !s.isOfAnOption && slices.ContainsFunc(s.routers, func(router string) bool { return !works[router] })
				d := decisions[s.Name]
				needsALaterRelease := strings.Contains(fmt.Sprint(d.Warnings), "only late releases")
				if isLost != (d.Verdict != model.Allow || needsALaterRelease) {
					t.Errorf("%q: lost in Traefik is %t, and the policy says %q", s.Tags[1:], isLost, d.Reason())
				}
				if isLost {
					lost++
				}
			}
			t.Logf("%d samples, of which %d lose a route", len(all), lost)
		})
	}
}

func TestRoutesDeniesTheServiceThatWouldCostAnotherItsRoute(t *testing.T) {
	const uses = " ; http.routers.~.middlewares=strip ; http.middlewares.strip.stripprefix.prefixes=/~"
	pairs := map[string][2]string{
		"router":     {"http.routers.web.rule=Host('~.test')", "http.routers.web.rule=Host('~.test')"},
		"middleware": {host + uses, host + uses},
		"service":    {host + " ; http.services.api.loadbalancer.passhostheader=true", host + " ; http.services.api.loadbalancer.passhostheader=false"},
		"default":    {"", "http.routers.default-1.rule=Host('~.test')"},
		"apart":      {host, host},
	}
	var services []api.AgentServiceRegistration
	for _, name := range slices.Sorted(maps.Keys(pairs)) {
		services = append(services, newSample(name+"-1", pairs[name][0]).AgentServiceRegistration, newSample(name+"-2", pairs[name][1]).AgentServiceRegistration)
	}
	withSidecar := newSample("meshed-1", host).AgentServiceRegistration
	withSidecar.Connect = &api.AgentServiceConnect{SidecarService: &api.AgentServiceRegistration{Checks: api.AgentServiceChecks{{TTL: "1h", Status: "passing"}}}}
	for tool, version := range versions {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			works, reasons := routed(t, tool, services), denials(t, fmt.Sprint("traefik_version = ", version), services)
			for name, pair := range pairs {
				first := newSample(name+"-1", pair[0])
				if isLost := !works[first.routers[0]]; isLost != (name != "apart") || reasons[first.Name] != "" || isLost != (reasons[name+"-2"] != "") {
					t.Errorf("%s: the first one's route is lost: %t; the policy says %q and %q", name, isLost, reasons[first.Name], reasons[name+"-2"])
				}
			}
			meshed := []api.AgentServiceRegistration{withSidecar}
			if reason := denials(t, fmt.Sprint("traefik_version = ", version), meshed)["meshed-1"]; routed(t, tool, meshed)["http meshed-1"] != (reason == "") {
				t.Errorf("of a sidecar with its parent's tags the policy says %q", reason)
			}
		})
	}
}

func TestRoutesJudgesSidecarsAsTraefikDoesThroughConnect(t *testing.T) {
	var services []api.AgentServiceRegistration
	add := func(name, text string, sidecarTags ...string) {
		s := newSample(name, text).AgentServiceRegistration
		s.Connect = &api.AgentServiceConnect{SidecarService: &api.AgentServiceRegistration{Tags: sidecarTags, Checks: api.AgentServiceChecks{{TTL: "1h", Status: "passing"}}}}
		services = append(services, s)
	}
	add("inherits", host+" ; consulcatalog.connect=true")
	add("defaults", "consulcatalog.connect=true")
	add("hidden", host+" ; consulcatalog.connect=true", "traefik.enable=false")
	add("direct", host, "traefik.enable=false")
	add("twice", host)
	for tool, version := range versions {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			works := routed(t, tool, services, "--providers.consulcatalog.connectaware")
			reasons := denials(t, fmt.Sprint("traefik_version = ", version), services)
			for _, s := range services {
				if isRouted := works["http "+s.Name]; isRouted != (reasons[s.Name] == "") {
					t.Errorf("%s: routed is %t, and the policy says %q", s.Name, isRouted, reasons[s.Name])
				}
			}
		})
	}
}
