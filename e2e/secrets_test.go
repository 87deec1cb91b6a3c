package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// planted finds a secret. Each says where it was put.
var planted = regexp.MustCompile(`.{0,60}S3CRET\w*`)

// leakyServices have a secret in each field that can hold one. @@ is an address on which nothing listens.
var leakyServices = map[string]string{
	"urls": `"checks": [
		{"http": "http://bob:S3CRETpassword@@@/", "interval": "1s", "header": {"Authorization": ["Bearer S3CRETheader"]}},
		{"http": "http://S3CRETuser@@@/?token=S3CRETquery&S3CRETbare#S3CRETfragment", "interval": "1s", "body": "http://h/?k=S3CRETbody"},
		{"ttl": "1h", "name": "http://h/?k=S3CRETname", "notes": "see https://bob:S3CRET notes@wiki/"}]`,
	"public":  `"tags": ["url=http://bob:S3CRETtag@h/"], "meta": {"docs": "http://h/?k=S3CRETmeta"}`,
	"sidecar": `"port": 1, "connect": {"sidecar_service": {"proxy": {"config": {"sink": "udp://bob:S3CRETproxy@h:1"}}, "checks": [{"http": "http://@@/?k=S3CRETsidecar", "interval": "1s"}]}}`,
	"odd":     `"checks": [{"http": "http://bob:S3CRETodd#x@@@/", "interval": "1h"}]`,
	"targets": `"checks": [{"tcp": "tcp://bob:S3CRETtcp@@@", "interval": "1h"}, {"udp": "bob:S3CRETudp@@@", "interval": "1h"},
		{"grpc": "bob:S3CRETgrpc@@@", "interval": "1h"}, {"h2ping": "https://bob:S3CRETping#@@@", "interval": "1h"}]`,
	"script": `"checks": [{"args": ["true", "http://bob:S3CRET arg@h/", "--dsn=bob:S3CRETdsn@db:5432", "curl 'http://h/?k=S3CRETshell'"], "interval": "1h"}]`,
	"content": `"checks": [{"http": "http://@@/", "interval": "1h", "method": "POST", "body": "{\"key\": \"S3CRETjson\"}"},
		{"args": ["true", "--password=S3CRETflag", "-p", "S3CRETapart", "mysql -pS3CRETjoined"], "interval": "1h"}]`,
	"address": `"address": "bob:S3CRETaddress@h", "tagged_addresses": {"wan": {"address": "http://S3CRETwan@h", "port": 1}}`,
	"keys":    `"meta": {"http://bob:S3CRETkey@h/": "x"}`,
	"line":    `"checks": [{"http": "http://@@/", "interval": "1h", "header": {"Authorization: Bearer S3CRETline": []}}]`,
	"dotted":  `"meta": {"dsn": "bob:S3CRETbare@db"}, "checks": [{"ttl": "1h", "notes": "http://john.doe:12/S3CRETdotted@@@/"}]`,
	"denied":  `"checks": [{"http": "http://@@/?k=S3CRETdenied", "interval": "1h"}]`,
	"failing": `"checks": [{"http": "http://@@/?k=S3CRETfailing", "interval": "1h"}]`,
	"refused": `"checks": [{"http": "http://@@/?k=S3CRETrefused", "interval": "1h"}]`,
	"plain":   `"port": 1`,
}

// talkative quotes services whole and in pieces, and has secrets of its own.
const talkative = `package registrar.talk
warn contains json.marshal(input.service) if print(input.service)
warn contains $"{c.http} has {split(c.http, "=")[1]}" if some c in input.service.checks
warn contains concat(" ", c.args) if some c in input.service.checks
warn contains json.unmarshal(input.service.checks[0].body).key if startswith(input.service.name, "content")
warn contains "ask https://bob:S3CRETmessage@h/"
deny contains $"no {input.service.checks[0].http}" if startswith(input.service.name, "denied")
deny contains to_number(input.service.checks[0].http) if startswith(input.service.name, "failing")
set.meta.copy := input.service.checks[0].http if startswith(input.service.name, "urls")
`

// unloadable has a secret in its load error.
const unloadable = `package registrar.talk
warn contains "never" if data.links["https://bob:S3CRETload@h/"]`

func TestNoOutputOrUndocumentedFileHoldsASecret(t *testing.T) {
	t.Parallel()
	agent, nowhere := testenv.Consul(t, testenv.AgentOptions{}), testenv.FreeAddress(t)
	proxy := testenv.NewProxy(t, agent)
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		body, _ := io.ReadAll(r.Body)
		if r.Body = io.NopCloser(strings.NewReader(string(body))); strings.Contains(string(body), "S3CRETrefused") {
			http.Error(w, "cannot take "+string(body), http.StatusBadRequest)
			return
		}
		next.ServeHTTP(w, r)
	})
	located := strings.NewReplacer("@@@", "@"+nowhere, "@@", nowhere)
	p := newProject(t, proxy.Address, map[string]string{
		"talk.rego":    talkative,
		"bad.rego":     unloadable,
		"s/typo.hcl":   `service { name = "typo", port = "http://bob:S3CRETtypo@h/" }`,
		"s/broken.hcl": `service { name = "broken" "http://bob:S3CRETbroken@h/" }`,
		"r.hcl": withGateway + located.Replace(`decision_log = "out/decisions.log"
			policy_paths = ["talk.rego"]
			brake { max_moved = "100%" }
			source "file" "s" { paths = ["s"] }
			watch "file" { command = ["sh", "-c", "cat >> out/events"] }
			watch "url" { url = "http://bob:S3CRETwatch@@@/?k=S3CRETwatch" }`),
		"out/events": "",
	})
	for name, fields := range leakyServices {
		p.write("s/"+name+".json", fmt.Sprintf(`{"service": {"name": %q, "token": "S3CRETtoken", %s}}`, name, located.Replace(fields)))
	}
	search := func(where, text string) {
		t.Helper()
		if found := planted.FindAllString(text, 3); found != nil || text == "" {
			t.Errorf("%s, of %d bytes, shows %q", where, len(text), found)
		}
	}
	command := func(args ...string) {
		t.Helper()
		process := p.start(args...)
		process.Wait()
		search(fmt.Sprint(args), process.Stdout()+process.Stderr())
	}

	for _, format := range []string{"text", "json", "github", "junit", "sarif"} {
		command("check", "--config=r.hcl", "--format="+format)
		command("check", "--policy=bad.rego", "--format="+format, "s/plain.json")
	}
	for _, format := range []string{"--format=text", "--format=json"} {
		command("plan", "--config=r.hcl", format)
		command("apply", "--config=r.hcl", format)
		for _, id := range []string{"urls", "public", "sidecar", "targets", "script", "content", "address", "failing", "keys", "line", "dotted"} {
			command("explain", "--config=r.hcl", format, id)
		}
		for _, changed := range []string{"s/urls.json", "s/public.json", "s/content.json"} { // for the next plan's differences
			p.write(changed, strings.ReplaceAll(string(testenv.ReadFile(t, p.path(changed))), "S3CRET", "S3CRETnew"))
		}
	}
	command("explain", "--config=r.hcl", "--input", "urls")
	for _, address := range []string{"https://bob:S3CRETurl@@@/b?k=S3CRETurl", "https://bob:S3CRETurl#x@@@/b", "https://@@?S3CRETurl@h/b"} {
		command("check", "--policy", located.Replace(address), "s/plain.json")
	}
	command("plan", "--format=json", "--consul-addr", located.Replace("http://bob:S3CRETagent@@@"), "s/plain.json")

	r := p.daemon("--config=r.hcl", "--log-level=trace")
	gateway := "http://" + r.Logged(t, "address")
	for name, fields := range leakyServices {
		var service api.AgentServiceRegistration
		testenv.Must(t, json.Unmarshal(fmt.Appendf(nil, `{"name": "%s-client", %s}`, name, located.Replace(fields)), &service))
		_ = r.gateway().ServiceRegister(&service) // the answer is about the caller's own service
	}
	r.await(map[string]string{"urls": "synced", "denied": "denied", "failing": "failing", "refused": "failing cannot take", "denied-client": "denied"})
	p.write("talk.rego", talkative+"\nset.meta.more := $\"{input.service.checks[0].http}&more=1\" if input.service.checks[0].http\nreject_checks contains {\"id\": c.id, \"reason\": c.name} if { some c in input.service.checks; c.ttl }")
	r.Signal(t, syscall.SIGHUP)
	r.AwaitLog(t, "service outdated", 2)
	for _, path := range []string{"/", "/metrics", "/readyz", "/v1/status?detail"} {
		_, body := r.get(path)
		search(path, body)
	}
	status, exceptions := call(nil, "GET", gateway+"/v1/registrar/gateway")
	if search("the gateway's exceptions", exceptions); status != http.StatusOK {
		t.Errorf("the gateway answered %d", status)
	}
	for _, format := range []string{"--format=text", "--format=json"} {
		command("status", "--admin-addr", r.admin, format)
		command("status", "--admin-addr", r.admin, format, "urls")
		command("audit", "--config=r.hcl", format)
		command("audit", "--config=r.hcl", "--mutate", "--admin-addr", r.admin, format)
	}
	p.write("talk.rego", unloadable)
	r.Signal(t, syscall.SIGHUP)
	for _, path := range []string{"/v1/status", "/"} {
		var body string
		testenv.Eventually(t, path+" has the load error", func() bool { _, body = r.get(path); return strings.Contains(body, "data.links") })
		search(path, body)
	}
	command("test", "--format=json", "bad.rego")
	r.Stop(t)
	search("the log", r.Stderr())

	for _, folder := range []string{"data", "out"} {
		testenv.Must(t, filepath.WalkDir(p.path(folder), func(path string, entry fs.DirEntry, err error) error {
			isDocumented := entry.Name() == "gateway.db" || strings.HasPrefix(path, p.path("data/hooks"))
			if err == nil && !entry.IsDir() && !isDocumented {
				search(path, string(testenv.ReadFile(t, path)))
			}
			return err
		}))
	}
	if !strings.Contains(agent.Service(t, "urls").Meta["copy"], "S3CRETnewnewpassword") {
		t.Error("hooks or Consul got a service without its secrets")
	}
}

func TestTheBuiltInCatalogShowsNoSecretInACheckOutput(t *testing.T) {
	t.Parallel()
	p := newProject(t, "", map[string]string{"registrar.hcl": onFreePorts, "s/web.hcl": fmt.Sprintf(
		`service { name = "web", check { http = "http://S3CRETuser@%s/?k=S3CRETquery", interval = "1s" } }`, testenv.FreeAddress(t))})
	_, d := startDev(p, "s")
	var checks string
	testenv.Eventually(t, "the check has run", func() bool {
		_, checks = httpGet(d.http + "/v1/health/service/web")
		return strings.Contains(checks, "refused")
	})
	if found := planted.FindString(checks); found != "" {
		t.Error(found)
	}
}

func TestNoWordsOfAnEndpointOrAScriptAreShown(t *testing.T) {
	t.Parallel()
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "the token was S3CRETanswer", http.StatusUnauthorized) // no definition has it, as after a rotation
	}))
	defer endpoint.Close()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	check := fmt.Sprintf(`check { http = %q, interval = "1s" }`, endpoint.URL)
	p := newProject(t, agent.Address, map[string]string{
		"r.hcl": `enable_script_checks = true
			source "file" "s" { paths = ["s"] }
			watch "file" { command = ["sh", "-c", "cat >> events; cat printed; exit 1"] }`,
		"printed":      "S3CRETprinted",
		"s/web.hcl":    `service { name = "web", ` + check + ` }`,
		"s/script.hcl": `service { name = "script", check { args = ["sh", "-c", "cat printed; exit 2"], interval = "1s" } }`,
	})
	r := p.daemon("--config=r.hcl", "--log-level=trace")
	var shown string
	testenv.Eventually(t, "both checks say why they fail", func() bool {
		_, shown = r.get("/v1/status?detail")
		return strings.Contains(shown, "HTTP 401 Unauthorized") && strings.Contains(shown, "exit status 2")
	})
	testenv.WantText(t, agent.Check(t, "service:web").Output, "S3CRETanswer") // the agent's own doing
	_, page := r.get("/?id=web")
	shown += page + agent.Check(t, "service:script").Output + p.run(0, "status", "--admin-addr", r.admin, "web") +
		p.run(0, "explain", "--config=r.hcl", "--format=json", "web")
	r.Stop(t)

	p.write("registrar.hcl", onFreePorts)
	_, dev := startDev(p, "s/web.hcl")
	var probed string
	testenv.Eventually(t, "registrar has probed it", func() bool {
		_, probed = httpGet(dev.http + "/v1/health/service/web")
		return strings.Contains(probed, "401 Unauthorized")
	})
	if found := planted.FindString(shown + r.Stderr() + probed); found != "" {
		t.Error(found)
	}
}

func TestSARIFDoublesBraces(t *testing.T) {
	t.Parallel()
	p := newProject(t, "", map[string]string{"web.hcl": `service { name = "web" }`, "p.rego": "package registrar.p\ndeny contains \"no ${x} or {0}\""})
	testenv.WantText(t, p.run(1, "check", "--policy=p.rego", "--format=sarif", "web.hcl"), "no ${{x}} or {{0}}")
}
