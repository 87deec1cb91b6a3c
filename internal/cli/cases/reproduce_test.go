package cases

import (
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2/hclwrite"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/policy"
)

// echoPolicy repeats all of the input that has no secret, so that a case which loses any of it gets another result.
const echoPolicy = `package registrar.echo
warn contains crypto.md5(json.marshal(object.remove(input, ["service", "previous", "params"])))
warn contains sprintf("before: %v", [input.previous.tags])
add_tags contains crypto.md5(json.marshal(input.probes))
deny contains sprintf("tag %s", [tag]) if { some tag in input.service.tags; startswith(tag, "bad") }
registrar_claims contains {"key": "key", "holder": "web"} if input.service.kind == ""
`

const oddLabel = "${a} \""

func randomRequest(r *rand.Rand) model.Request {
	pieces := []string{"a", "for", "$", "%", "${", "%{", "$${", "}", `"`, `\`, "\n", "#", " ", "é", "😀"}
	word := func() (text string) {
		for range 1 + r.IntN(3) {
			text += pieces[r.IntN(len(pieces))]
		}
		return text
	}
	maybe := func() bool { return r.IntN(2) == 0 }
	s := model.Service{ID: "w" + word(), Name: "web", Port: r.IntN(3), Tags: []string{word()}, Meta: map[string]string{"k": word(), "empty": ""}}
	if maybe() {
		s.ID, s.Checks = "w", []model.Check{{HTTP: "http://u:" + secret + "@h/", Interval: "1s", Header: map[string][]string{"K": {secret}}, Notes: word()}}
	}
	if maybe() {
		s = s.WithSidecar(&model.Service{Proxy: &model.Proxy{Config: map[string]any{word(): []any{word(), 1.5, false}}}})
	}
	if maybe() {
		s.Tags, s.Weights = append(s.Tags, "bad", "bad"+word()), &model.Weights{Passing: 3}
	}
	node := model.Node{Name: "n" + word(), Datacenter: "dc", Address: "10.0.0.1", Meta: map[string]string{word(): word()}, TaggedAddresses: map[string]string{"wan": "w"}}
	source, entry := model.SourceInfo{Kind: "docker", Name: word()}, model.Entry{Service: s, Origin: word()}
	env := model.Environment{Node: node, ConsulVersion: "1.16.4", Agentless: r.IntN(4) == 0}
	entry.Attributes = map[string]any{"labels": map[string]string{oddLabel: word(), "empty": ""}}
	req := admit.Request(source, entry, env)
	if !env.Agentless && maybe() {
		req.Source.Kind, req.Previous = model.GatewaySource, &model.Service{Name: "web", Tags: []string{word()}, Token: secret}
		req.Caller = &model.Caller{Listener: word(), UID: new(0), Token: &model.CallerToken{Roles: []string{word()}}}
		req.Caller.Token.Complete()
	}
	if maybe() {
		req.Registered = new(req)
		req.Registered.Service.Tags = []string{"bad"}
	}
	req.Probes = []model.ProbeResults{nil, {"role": {Code: 1, Output: word()}}, {"role": {Error: word()}}}[r.IntN(3)]
	return req
}

func TestAReproducedCasePassesWithTheSameResult(t *testing.T) {
	path := filepath.Join(t.TempDir(), "echo.rego")
	testenv.WriteFile(t, path, echoPolicy)
	loaded, err := policy.Load(t.Context(), policy.Options{Paths: []string{path}})
	testenv.Must(t, err)
	echo := slices.DeleteFunc(loaded, func(h hooks.Hook) bool { return h.Name != "echo" })
	echo[0].Mode, echo[0].LabelNames = hooks.Ratchet, []string{oddLabel}
	chain, err := hooks.NewChain(hooks.Options{Hooks: echo, Probes: []model.Probe{{Name: "role", Services: []string{"*"}, Command: []string{"true"}}}})
	testenv.Must(t, err)

	r, verdicts := rand.New(rand.NewPCG(3, 4)), map[model.Verdict]bool{}
	for range 200 {
		req := randomRequest(r)
		d := admit.Judge(t.Context(), chain, req)
		if len(d.Claims) > 0 && r.IntN(4) == 0 {
			d.Claims[0].HeldBy, d.Claims[0].Lost = "rival", true
			d = claims.Settle(d, d.Claims)
		}
		verdicts[d.Verdict] = true
		written, err := Reproduce(t.Context(), chain, req, d, []string{"one\nline"})
		testenv.Must(t, err)
		text := string(written)
		_, cases := loadText(t, text)
		if result := cases[0].Run(t.Context(), chain); !result.Passed || strings.Contains(text, "# The case has another") || strings.Contains(text, secret) {
			t.Fatalf("%s\n%s", result.Detail, text)
		}
		if string(hclwrite.Format(written)) != text {
			t.Fatalf("it is not formatted:\n%s", text)
		}
	}
	if len(verdicts) < 3 {
		t.Errorf("the verdicts were only %v", verdicts)
	}
}
