package teams

import (
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

var (
	contestCount = flag.Int("contests", 50, "how many rules to generate for each version of Traefik")
	contestSeed  = flag.Uint64("seed", 1, "the seed of the generated rules")
)

// calls are what rules are made of, by protocol and syntax. ~ is a contest's own domain, and ' a backtick.
var calls = map[string][]string{
	"http": {
		"Host('a.~')", "Host('a.~')", "Host('b.~')", "Host('b.~')", "Host('A.~.')", "host('a\r.~')", `Host("\x61.~")`, `Host("\u0062.~")`, "Host('*.~')", "Host('*')",
		"PathPrefix('/')", "PathPrefix('/p')", "PathPrefix('/p/')", "PathPrefix('/p/q')", "PathPrefix('/r')", `PathPrefix("/\160")`,
		"Path('/')", "Path('/p')", "Path('/p/q')", "Path('/r/{id}')", "Method('GET')", "Method('PUT')", "ClientIP('127.0.0.1')",
	},
	"http v2": {
		"Host('b.~','a.~')", "HostHeader('a.~')", "HostRegexp('A.~')", "HostRegexp('{name:[a-z]}.~')", "HostRegexp('{any:.*}')", "HostRegexp('a.~:{port:[0-9]*}')",
		"PathPrefix('/r','/p/q')", "PathPrefix('/{first:[a-p]}')", "Path('/p/{rest:.*}')", "Path('/p{rest:[a-z]{1}}')",
	},
	"http v3": {
		"HostRegexp('^a[.]~$')", "HostRegexp('^[b-z][.]~')", "HostRegexp('.*')", "HostRegexp('^$')", "PathRegexp('.*')", "PathRegexp('q$')",
		"PathRegexp('^/p/')", "PathRegexp('^/pq?')", "PathRegexp('^/r|q')", "PathRegexp('^/p/(q|r)')", "PathRegexp('^/r[(]|p[)]?')", "PathRegexp('^/r*/?p')",
	},
	"tcp":    {"HostSNI('a.~')", "HostSNI('A.~')", "HostSNI('b.~')", "HostSNI('b.~')", "HostSNI('*')", "ClientIP('127.0.0.1')", "ClientIP('192.0.2.1')"},
	"tcp v2": {"HostSNI('b.~','a.~')", "HostSNIRegexp('{name:[a-z]}.~')"},
	"tcp v3": {"HostSNI('*.~')", "HostSNIRegexp('^a[.]~$')", "HostSNIRegexp('.*')"},
}

func generateRule(r *rand.Rand, calls []string, depth int) string {
	switch pick := r.IntN(10); {
	case depth == 0 || pick == 0:
		return calls[r.IntN(len(calls))]
	case pick < 3:
		return "!(" + generateRule(r, calls, depth-1) + ")"
	case pick < 5:
		return "(" + generateRule(r, calls, depth-1) + " || " + generateRule(r, calls, depth-1) + ")"
	}
	return generateRule(r, calls, depth-1) + " && " + generateRule(r, calls, depth-1)
}

// router is one team's. With no entry point it is on all.
type router struct{ rule, entryPoint string }

// contest is a plain router of shop's for the host a, and any router of pay's with a higher priority.
type contest struct {
	name, protocol, syntax string
	shopsPath              string
	shop, pay              router
	// paysOption is one more of pay's router.
	paysOption string
	// One of these is set for a contest that is not generated.
	isHarmless, isHarmful bool
}

func (c contest) domain() string { return c.name + ".test" }

func contests(version int) []contest {
	all := []contest{
		{shopsPath: "/", pay: router{rule: "Host('a.~') && PathPrefix('/') && !Path('/')"}, isHarmful: true},
		{shopsPath: "/", pay: router{rule: "Host('a.~') && PathPrefix('/p/q')"}, shop: router{entryPoint: "one"}, isHarmful: true},
		{shopsPath: "/p/q", pay: router{"Host('a.~')", "one"}, isHarmful: true},
		{shopsPath: "/p", pay: router{rule: "Host('a.~') && PathPrefix('/r')"}, isHarmless: true},
		{shopsPath: "/p", pay: router{rule: "Host('b.~') || Host('a.~') && Path('/r/7')"}, isHarmless: true},
		{shopsPath: "/", pay: router{"Host('a.~')", "two"}, shop: router{entryPoint: "one"}, isHarmless: true},
		{shopsPath: "/", pay: router{"Host('a.~') && Path('/p')", "two"}, shop: router{entryPoint: "one"}, isHarmless: true},
	}
	if version == 3 { // it ignores the parents
		all = append(all, contest{shopsPath: "/", pay: router{rule: "Host('a.~')"}, paysOption: "parentrefs=shop-c0000", isHarmful: true})
	}
	for i := range all {
		all[i].protocol, all[i].syntax = "http", fmt.Sprint("v", version)
	}
	r := rand.New(rand.NewPCG(*contestSeed, uint64(version)))
	oneOf := func(choices ...string) string { return choices[r.IntN(len(choices))] }
	for range *contestCount {
		c := contest{protocol: oneOf("http", "http", "http", "http", "http", "tcp"), shopsPath: oneOf("/", "/p", "/p/q")}
		c.syntax = oneOf("v2", fmt.Sprint("v", version), fmt.Sprint("v", version))
		c.shop.entryPoint, c.pay.entryPoint = oneOf("", "one"), oneOf("", "one", "two")
		c.pay.rule = generateRule(r, slices.Concat(calls[c.protocol], calls[c.protocol+" "+c.syntax]), 1+r.IntN(3))
		if c.protocol == "http" {
			c.pay.rule = oneOf("", "Host('a.~') && ", "Host('b.~') && ") + c.pay.rule
		}
		all = append(all, c)
	}
	for i := range all {
		all[i].name, all[i].shop.rule = fmt.Sprintf("c%04d", i), "HostSNI('a.~')"
		if all[i].protocol == "http" {
			all[i].shop.rule = "Host('a.~') && PathPrefix('" + all[i].shopsPath + "')"
		}
	}
	return all
}

// service has a team's router. For Traefik, its rule also asks for the contest's name, which keeps the contests apart.
func (c contest) service(team string, version, port int, isForTraefik bool) api.AgentServiceRegistration {
	own, priority := c.shop, 1
	if team == "pay" {
		own, priority = c.pay, 2
	}
	if matcher := map[string]string{"v2": "Headers", "v3": "Header"}[c.syntax]; isForTraefik && c.protocol == "http" {
		own.rule = fmt.Sprintf("%s('Contest','%s') && (%s)", matcher, c.name, own.rule)
	} else if isForTraefik {
		own.rule = fmt.Sprintf("ALPN('%s') && (%s)", c.name, own.rule)
	}
	options := []string{"rule=" + strings.NewReplacer("~", c.domain(), "'", "`").Replace(own.rule), fmt.Sprint("priority=", priority)}
	if own.entryPoint != "" {
		options = append(options, "entrypoints="+own.entryPoint)
	}
	if team == "pay" && c.paysOption != "" {
		options = append(options, c.paysOption)
	}
	if version == 3 {
		options = append(options, "rulesyntax="+c.syntax)
	}
	if c.protocol == "tcp" {
		options = append(options, "tls.passthrough=true")
	}
	s := api.AgentServiceRegistration{Name: team + "-" + c.name, Address: "127.0.0.1", Port: port, Meta: map[string]string{"team": team}}
	s.ID = fmt.Sprint(priority, "-", s.Name) // the lower ID gets the keys
	for _, option := range options {
		s.Tags = append(s.Tags, fmt.Sprintf("traefik.%s.routers.%s.%s", c.protocol, s.Name, option))
	}
	return s
}

type request struct{ entryPoint, host, path string }

func (c contest) requests() (all []request) {
	paths := map[string][]string{"http": {"/", "/p", "/pq", "/p/q", "/p/r", "/r/7"}, "tcp": {"/"}}[c.protocol]
	for _, entryPoint := range []string{"one", "two"} {
		for _, host := range []string{"a." + c.domain(), "b." + c.domain(), "c." + c.domain(), "other.test"} {
			for _, path := range paths {
				all = append(all, request{entryPoint, host, path})
			}
		}
	}
	return all
}

func (c contest) isForShop(r request) bool {
	return r.host == "a."+c.domain() && (c.protocol == "tcp" || strings.HasPrefix(r.path, c.shopsPath)) && slices.Contains([]string{"", r.entryPoint}, c.shop.entryPoint)
}

// answerer returns the team that a request reaches.
func (c contest) answerer(t *testing.T, client *http.Client, address string, r request) string {
	if c.protocol == "tcp" {
		conn, err := (&tls.Dialer{Config: &tls.Config{ServerName: r.host, NextProtos: []string{c.name}}}).DialContext(t.Context(), "tcp", address)
		if err == nil {
			_ = conn.Close()
		}
		answer, _ := errors.AsType[tls.RecordHeaderError](err)
		return strings.Trim(string(answer.RecordHeader[:]), " \x00")
	}
	req, err := http.NewRequestWithContext(t.Context(), "GET", "http://"+address+r.path, nil)
	testenv.Must(t, err)
	req.Host, req.Header = r.host, http.Header{"Contest": {c.name}}
	resp, err := client.Do(req)
	testenv.Must(t, err)
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	testenv.Must(t, err)
	return string(body)
}

// serve starts a server that answers with a team's name. Over TCP, that stands where a TLS record would begin.
func serve(t *testing.T, protocol, team string) (port int) {
	if protocol == "http" {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, team) }))
		t.Cleanup(server.Close)
		return server.Listener.Addr().(*net.TCPAddr).Port
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				_, _ = fmt.Fprintf(conn, "%-5s", team)
				_, _ = io.Copy(io.Discard, conn)
				_ = conn.Close()
			}()
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}

var (
	hostKey  = regexp.MustCompile(`^host ([^/ ]+)(\S*)(?: on (\S+))?$`)
	variable = regexp.MustCompile(`:\{port.*|\{\w+:([^}]*)\}`)
)

// covers reports whether a claim of a whole key stands for a request.
func (c contest) covers(claim model.Claim, r request) bool {
	parts := hostKey.FindStringSubmatch(claim.Key)
	if claim.Partial != "" || parts == nil {
		return claim.Partial == "" && slices.Contains([]string{"tcp entry point *", "tcp entry point " + r.entryPoint}, claim.Key)
	}
	host, path, entryPoint := parts[1], parts[2], parts[3]
	isMatch := host == "*" || host == r.host || strings.HasPrefix(host, "*.") && strings.HasSuffix(r.host, host[1:])
	if strings.Contains(c.pay.rule, "Regexp('"+strings.ReplaceAll(host, c.domain(), "~")+"')") {
		if c.syntax == "v2" {
			host = "(?i)^" + variable.ReplaceAllString(host, "$1") + "$"
		}
		isMatch = regexp.MustCompile(host).MatchString(r.host)
	}
	return isMatch && strings.HasPrefix(r.path, path) && slices.Contains([]string{"", r.entryPoint}, entryPoint)
}

// Run it with -contests and -seed for a larger comparison.
func TestRoutesClaimsEveryRequestThatTraefikSendsToARouter(t *testing.T) {
	for tool, version := range versions {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			all := contests(version)
			var forTraefik, forPolicy []api.AgentServiceRegistration
			for _, team := range []string{"shop", "pay"} {
				ports := map[string]int{"http": serve(t, "http", team), "tcp": serve(t, "tcp", team)}
				for _, c := range all {
					forTraefik = append(forTraefik, c.service(team, version, ports[c.protocol], true))
					forPolicy = append(forPolicy, c.service(team, version, ports[c.protocol], false))
				}
			}
			addresses := map[string]string{"one": testenv.FreeAddress(t), "two": testenv.FreeAddress(t)}
			works := routed(t, tool, forTraefik, "--entrypoints.one.address="+addresses["one"], "--entrypoints.two.address="+addresses["two"])
			decisions := decide(t, fmt.Sprint("traefik_version = ", version), forPolicy)
			client := &http.Client{Transport: &http.Transport{}}
			defer client.CloseIdleConnections()
			testenv.Eventually(t, "the entry points have the routers", func() bool {
				isServed := func(entryPoint string) bool {
					return all[0].answerer(t, client, addresses[entryPoint], request{entryPoint, "a." + all[0].domain(), "/"}) == "shop"
				}
				return isServed("one") && isServed("two")
			})

			counts := map[string]int{}
			for _, c := range all {
				d, isTaking := decisions["2-pay-"+c.name], false
				for _, r := range c.requests() {
					counts["requests"]++
					switch team := c.answerer(t, client, addresses[r.entryPoint], r); {
					case team != "pay" && c.isForShop(r) != (team == "shop"):
						t.Errorf("%+v: %v is answered by %q", c, r, team)
					case team == "pay" && !slices.ContainsFunc(d.Claims, func(claim model.Claim) bool { return c.covers(claim, r) }):
						t.Errorf("%+v gets %v, and claims only %+v", c, r, d.Claims)
					case team == "pay":
						counts["requests that reach pay"]++
						isTaking = isTaking || c.isForShop(r)
					}
				}
				isDenied, isFaulty := d.Verdict != model.Allow, strings.Contains(d.Reason(), "Traefik drops")
				isWarned := slices.ContainsFunc(d.Warnings, func(m model.Message) bool {
					return strings.Contains(m.Message, "may take other teams'") || strings.Contains(m.Message, "takes the connections")
				})
				hasEntryPoint := slices.ContainsFunc(d.Claims, func(claim model.Claim) bool { return claim.Key == "tcp entry point "+c.pay.entryPoint })
				switch {
				case isFaulty == works[c.protocol+" pay-"+c.name], c.isHarmless && (isDenied || isTaking), c.isHarmful && (!isDenied || !isTaking):
					t.Errorf("%+v: taking is %t, and the policy says %q", c, isTaking, d.Reason())
				case isTaking && !isDenied && !isWarned && !hasEntryPoint:
					t.Errorf("%+v takes shop's requests, and the policy says nothing", c)
				}
				counts[fmt.Sprintf("rules that are faulty=%t taking=%t denied=%t", isFaulty, isTaking, isDenied)]++
			}
			t.Log(counts)
		})
	}
}
