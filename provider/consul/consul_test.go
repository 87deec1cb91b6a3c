package consul_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

func connect(t *testing.T, opts consul.Options) *consul.Provider {
	t.Helper()
	p, err := consul.New(opts)
	testenv.Must(t, err)
	t.Cleanup(p.Close)
	return p
}

// lab is a provider that reaches a real agent through a recording proxy.
type lab struct {
	*testing.T
	agent    *testenv.Agent
	proxy    *testenv.Proxy
	provider *consul.Provider
	// target is a server for the agent to probe, as host:port.
	target string
}

func newLab(t *testing.T, opts testenv.AgentOptions) *lab {
	l := &lab{T: t, agent: testenv.Consul(t, opts)}
	l.proxy = testenv.NewProxy(t, l.agent)
	l.provider = connect(t, consul.Options{Address: l.proxy.Address})
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(server.Close)
	l.target = server.Listener.Addr().String()
	return l
}

// service reads the fields of a service named web, in which TARGET is the lab's server.
func (l *lab) service(fields string) model.Service {
	s := model.Service{Name: "web"}
	testenv.Must(l, json.Unmarshal([]byte("{"+strings.ReplaceAll(fields, "TARGET", l.target)+"}"), &s))
	return s
}

// converge applies services twice. The first time must write, and the second must not.
func (l *lab) converge(services ...core.Service) {
	l.Helper()
	for _, wantWrites := range []bool{true, false} {
		l.proxy.Reset()
		report := providertest.Apply(l, l.provider, core.Options{}, services...)
		if i := slices.IndexFunc(report.Services, func(s model.Status) bool { return s.State != model.StateSynced }); i >= 0 {
			l.Fatalf("%+v", report.Services[i])
		}
		if writes := l.proxy.Calls("PUT"); len(writes) > 0 != wantWrites {
			actions, _ := json.Marshal(report.Actions)
			l.Fatalf("%+v: writes %q, for %s", services, writes, actions)
		}
	}
}

func TestConformance(t *testing.T) {
	certificates := testenv.NewCertificates(t)
	for name, opts := range map[string]testenv.AgentOptions{
		"HTTP": {}, "socket": {Socket: true}, "ACLs": {ACLs: true},
		"TLS": {TLS: certificates}, "mutual TLS": {TLS: certificates, MutualTLS: true},
	} {
		t.Run(name, func(t *testing.T) {
			agent := testenv.Consul(t, opts)
			settings := consul.Options{Address: agent.Address}
			if opts.ACLs {
				settings.TokenFile = filepath.Join(t.TempDir(), "token")
				testenv.WriteFile(t, settings.TokenFile, agent.Token(t, "least", `service_prefix "" { policy = "write" }`).SecretID+"\r\n")
			}
			if opts.TLS != nil {
				settings.Address = agent.TLSAddress
				if _, err := connect(t, settings).List(t.Context()); !errors.Is(err, model.ErrUnavailable) {
					t.Errorf("without the authority: %v", err)
				}
				settings.CAFile = certificates.CA
			}
			if opts.MutualTLS {
				if _, err := connect(t, settings).List(t.Context()); err == nil {
					t.Error("it worked without a client certificate")
				}
				settings.CertFile, settings.KeyFile = certificates.Cert, certificates.Key
			}
			providertest.Conformance(t, connect(t, settings))
		})
	}
}

// Each definition replaces the one before, so fields must also be seen to go.
func TestWhatTheAgentAddsIsNoDifference(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	for _, fields := range []string{
		``,
		`"address":"192.0.2.1","port":80,"tags":["b","a","a",""],"meta":{"k":""}`,
		`"address":"2001:DB8::1","weights":{"passing":5}`,
		`"address":"::ffff:192.0.2.1"`,
		`"address":"web.example","weights":{"passing":1,"warning":1},"namespace":"default"`,
		`"address":"192.0.2.1","tagged_addresses":{"lan_ipv4":{"address":"192.0.2.7","port":1},"wan":{"address":"web.example"}}`,
		`"address":"192.0.2.1"`,
		`"enable_tag_override":true,"port":1,"connect":{"native":true}`,
		`"kind":"connect-proxy","port":1,"proxy":{"destination_service_name":"db","config":{"a_b":{"c":[1,"x"]}},"mesh_gateway":{"mode":"local"},
			"expose":{"paths":[{"path":"/m","listener_port":2,"local_path_port":3}]},"upstreams":[{"destination_name":"x","local_bind_port":4}]}`,
		`"kind":"connect-proxy","port":1,"proxy":{"destination_service_name":"db"}`,
		`"kind":"mesh-gateway","port":1`,
		`"checks":[{"http":"http://TARGET/","method":"POST","header":{"A":["b"]},"body":"x","tls_skip_verify":true,"interval":"1h","timeout":"1s",
			"notes":"n","output_max_size":9,"success_before_passing":2,"failures_before_critical":2,"deregister_critical_service_after":"1h","status":"passing"},
			{"tcp":"TARGET","interval":"1h"},{"grpc":"TARGET/x","grpc_use_tls":true,"interval":"1h"},{"alias_service":"db"},{"ttl":"1h","name":"beat"}]`,
		`"checks":[{"ttl":"1h"}]`,
	} {
		l.converge(l.service(fields))
	}
}

func TestScriptsReachAnAgentThatAllowsThem(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{Config: "enable_script_checks = true"})
	l.converge(l.service(`"checks":[{"args":["true"],"interval":"1s"}]`))
	l.converge(l.service(`"checks":[{"args":["echo","new"],"interval":"1s"}]`))
	testenv.Eventually(t, "the script ran", func() bool { return l.agent.Check(t, "service:web").Output == "new\n" })
}

func TestAForbiddenScriptIsNotHalfApplied(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.converge(l.service(`"port":1,"checks":[{"ttl":"1h"}]`))
	for _, port := range []int{1, 2} {
		report := providertest.Apply(t, l.provider, core.Options{}, l.service(fmt.Sprintf(`"port":%d,"checks":[{"args":["true"],"interval":"1s"}]`, port)))
		testenv.WantText(t, report.Services[0].Reason, "enable_script_checks")
		if check := l.agent.Check(t, "service:web"); l.agent.Service(t, "web").Port != 1 || check == nil || check.Type != "ttl" {
			t.Errorf("the service changed; its check is %+v", check)
		}
	}
}

func TestARefusedReplacementLeavesTheServiceAsItWas(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.converge(l.service(`"checks":[{"ttl":"1h"}]`))
	for _, fields := range []string{`"checks":[{"tcp":"TARGET","interval":"1h"}]`, `"id":"WEB"`, `"namespace":"other"`} {
		l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
			if strings.HasSuffix(r.URL.Path, "/register") {
				http.Error(w, "not this one", http.StatusBadRequest)
				return
			}
			agent.ServeHTTP(w, r)
		})
		report := providertest.Apply(t, l.provider, core.Options{}, l.service(fields))
		testenv.WantText(t, report.Services[len(report.Services)-1].Reason, "400")
		if checks, _ := l.agent.Agent().Checks(); l.agent.Service(t, "web") == nil || len(checks) != 1 || checks["service:web"].Type != "ttl" {
			t.Fatalf("%s: the checks are %+v", fields, checks)
		}
	}
}

func TestUpdatesKeepStatusMaintenanceAndForeignChecks(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	client := l.agent.Agent()
	l.converge(l.service(`"checks":[{"id":"c","ttl":"1h"},{"id":"stale","ttl":"1h"}]`))
	testenv.Must(t, client.PassTTL("c", ""))
	testenv.Must(t, client.EnableServiceMaintenance("web", "why"))
	testenv.Must(t, client.CheckRegister(&api.AgentCheckRegistration{ID: "foreign", Name: "f", ServiceID: "web", AgentServiceCheck: api.AgentServiceCheck{TTL: "1h"}}))

	l.converge(l.service(`"id":"web","name":"shop","checks":[{"id":"c","ttl":"2h"}]`))
	if c := l.agent.Check(t, "c"); c.Status != "passing" || c.ServiceName != "shop" {
		t.Errorf("our check is %+v", c)
	}
	if l.agent.Check(t, "foreign") == nil || l.agent.Check(t, "_service_maintenance:web") == nil || l.agent.Check(t, "stale") != nil {
		t.Error("exactly our stale check should be gone")
	}
}

func TestATypeChangeStopsTheOldProbe(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.converge(l.service(`"checks":[{"id":"c","http":"http://TARGET/","interval":"1s"}]`))
	testenv.Eventually(t, "the probe passes", func() bool { return l.agent.Check(t, "c").Status == "passing" })
	l.proxy.Reset()
	providertest.Apply(t, l.provider, core.Options{}, l.service(`"checks":[{"id":"c","ttl":"1h"}]`))
	if writes := l.proxy.Calls("PUT"); !slices.Contains(writes, "PUT check/deregister/c") || l.agent.Check(t, "c").Status != "critical" {
		t.Errorf("writes are %q", writes)
	}
}

func TestSidecars(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	const id = "web-sidecar-proxy"
	port := l.target[strings.LastIndex(l.target, ":")+1:]
	l.converge(l.service(`"port":1,"tags":["a"],"meta":{"k":"v"},"connect":{"sidecar_service":{"checks":[{"id":"own","ttl":"1h"}]}}`))
	if s := l.agent.Service(t, id); s.Port == 0 || s.Meta["k"] != "v" || s.Proxy.LocalServicePort != 1 || s.Tags[0] != "a" {
		t.Errorf("the sidecar is %+v", s)
	}

	automatic := l.service(`"connect":{"sidecar_service":{"port":` + port + `,"proxy":{"upstreams":[{"destination_name":"db","local_bind_port":2}]}}}`)
	l.converge(automatic)
	testenv.Must(t, l.agent.Agent().CheckDeregister("service:"+id+":1"))
	l.converge(automatic)
	testenv.Must(t, l.agent.Agent().ServiceDeregister(id))
	l.converge(automatic)

	l.converge(l.service(`"connect":{"sidecar_service":{"checks":[{"id":"own","ttl":"1h"}]}}`))
	if l.agent.Check(t, "service:"+id+":2") != nil || len(l.agent.Service(t, id).Proxy.Upstreams) > 0 {
		t.Error("the automatic checks and the upstream should be gone")
	}
	l.converge(l.service(``))
	if l.agent.Service(t, id) != nil {
		t.Error("the sidecar outlived its block")
	}
}

func TestASidecarGoesWithItsParentAfterTheAgentHasRestarted(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{OnDisk: true})
	l.converge(l.service(`"connect":{"sidecar_service":{"checks":[{"id":"own","ttl":"1h"}]}}`))
	l.agent.Stop()
	testenv.Must(t, l.agent.Start())
	providertest.Apply(t, l.provider, core.Options{})
	if l.agent.Service(t, "web") != nil || l.agent.Service(t, "web-sidecar-proxy") != nil {
		t.Errorf("one is left after %q", l.proxy.Calls("PUT"))
	}
}

func TestAFormerSidecarLosesItsAutomaticChecksAfterAWriteThatWasCutShort(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	port := l.target[strings.LastIndex(l.target, ":")+1:]
	l.converge(l.service(`"connect":{"sidecar_service":{"port":` + port + `}}`))
	standalone := l.service(`"name":"web-sidecar-proxy","kind":"connect-proxy","port":` + port + `,"proxy":{"destination_service_name":"web"},"checks":[{"id":"own","ttl":"1h"}]`)
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if strings.Contains(r.URL.Path, "/check/deregister/") {
			agent = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })
		}
		agent.ServeHTTP(w, r)
	})
	providertest.Apply(t, l.provider, core.Options{}, l.service(``), standalone)
	const automatic = "service:web-sidecar-proxy:2"
	if l.agent.Check(t, "own") == nil || l.agent.Check(t, automatic) == nil {
		t.Fatalf("the write was not cut short: %q", l.proxy.Calls("PUT"))
	}

	l.proxy.Intercept(nil)
	l.converge(l.service(``), standalone)
	if l.agent.Check(t, automatic) != nil {
		t.Error("the automatic check is still there")
	}
}

func TestPerServiceTokens(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{ACLs: true}) // the provider has no token, so its listings are empty
	web := l.service(`"checks":[{"ttl":"1h"}]`)
	for _, name := range []string{"first", "rotated"} {
		web.Token = model.Secret(l.agent.Token(t, name, `service "web" { policy = "write" }`).SecretID)
		l.converge(web)
	}
	other := l.service(`"name":"db"`)
	other.Token = web.Token
	reason := providertest.Apply(t, l.provider, core.Options{}, web, other).Services[0].Reason
	if testenv.WantText(t, reason, "403"); l.agent.Service(t, "web") == nil || strings.Contains(reason, string(web.Token)) {
		t.Error(reason)
	}
	if env, err := l.provider.Environment(t.Context()); err != nil || (env.ConsulVersion != "") != l.agent.Since("1.16") || env.Node.Name == "" {
		t.Errorf("without agent:read: %+v, %v", env, err)
	}
}

func TestErrorsSayWhetherTheWriteMayHaveApplied(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	quick := connect(t, consul.Options{Address: l.proxy.Address, Timeout: 50 * time.Millisecond})
	for want, c := range map[string]struct {
		answer               func(http.ResponseWriter, *http.Request)
		refused, unavailable bool
	}{
		"answered 400":      {answer: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(400) }, refused: true},
		"answered 500":      {answer: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(500) }},
		"consul.timeout":    {answer: func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }},
		"registrar gateway": {answer: func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("X-Registrar-Gateway", "1") }, unavailable: true},
	} {
		l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) { c.answer(w, r) })
		p := l.provider
		if want == "consul.timeout" {
			p = quick
		}
		err := p.Deregister(t.Context(), model.Ref{ID: "web"})
		if testenv.WantError(t, err, want); errors.Is(err, model.ErrRefused) != c.refused || errors.Is(err, model.ErrUnavailable) != c.unavailable {
			t.Errorf("%v is of the wrong class", err)
		}
	}
}

func TestVariablesBeatOptions(t *testing.T) {
	t.Setenv("CONSUL_HTTP_ADDR", "from-variable:1")
	t.Setenv("CONSUL_HTTP_TOKEN", "from-variable")
	t.Setenv("CONSUL_HTTP_SSL", "true")
	opts, err := consul.Options{Address: "from-file:1", TokenFile: "from-file", CAFile: "kept"}.WithEnvironment()
	if want := (consul.Options{Address: "from-variable:1", Token: "from-variable", HTTPS: true, CAFile: "kept"}); err != nil || opts != want {
		t.Errorf("got %+v, %v", opts, err)
	}
	t.Setenv("CONSUL_HTTP_SSL_VERIFY", "maybe")
	_, err = consul.Options{}.WithEnvironment()
	testenv.WantError(t, err, "CONSUL_HTTP_SSL_VERIFY")
}
