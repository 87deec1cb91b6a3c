package replay

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/policy"
)

const secret = "hunter2hunter2"

func chainOf(t *testing.T, mode hooks.Mode, rules string) *hooks.Chain {
	t.Helper()
	path := filepath.Join(t.TempDir(), "p.rego")
	testenv.WriteFile(t, path, "package registrar.p\n"+rules)
	loaded, err := policy.Load(t.Context(), policy.Options{Paths: []string{path}})
	testenv.Must(t, err)
	own := slices.DeleteFunc(loaded, func(h hooks.Hook) bool { return h.Name != "p" })
	own[0].Mode = mode
	chain, err := hooks.NewChain(hooks.Options{Hooks: own, Probes: []model.Probe{{Name: "role", Services: []string{"db"}, Command: []string{"true"}}}})
	testenv.Must(t, err)
	return chain
}

func requestOf(s model.Service) model.Request {
	return admit.Request(model.SourceInfo{Kind: "file", Name: "files"}, model.Entry{Service: s}, model.Environment{})
}

// logged returns a decision as it is read from a log.
func logged(t *testing.T, req model.Request, d model.Decision) (r Record) {
	t.Helper()
	d.Request = &req
	text := jsontree.Raw(NewRecord(minute(0), "files", d))
	if strings.Contains(string(text), secret) {
		t.Errorf("a secret shows: %s", text)
	}
	testenv.Must(t, json.Unmarshal(text, &r))
	return r
}

func TestARecordHoldsNoSecret(t *testing.T) {
	url := "https://u:" + secret + "@h/?key=" + secret
	s := model.Service{Name: "db", Token: secret, Tags: []string{url}, Meta: map[string]string{"a": url}, Checks: []model.Check{
		{HTTP: url, Header: map[string][]string{"Key": {secret}}, Body: secret}, {Args: []string{"check", "-p" + secret}},
	}}
	s = s.WithSidecar(new(s))
	req := requestOf(s)
	req.Previous, req.PreviousAtSidecar = &s, &s
	req.Caller = &model.Caller{Certificate: &model.CallerCertificate{Name: url, URIs: []string{url}}}
	req.Environment.Node.Meta = map[string]string{"a": url}
	req.Source.Attributes = map[string]any{"certificate": url, "labels": map[string]string{
		"team": "shop", "quoted": "it is " + secret, url: "", "SERVICE_81_CHECK_HTTP": "/?key=" + secret + "1",
		"SERVICE_81_CHECK_SCRIPT": "other-script", "db.password": "other-password", "backup.repo": "other-innocent",
	}}
	probing := &model.Probing{Probes: []model.Probe{{Name: "role", HTTP: url}}, Results: model.ProbeResults{"role": {Code: 7, Output: secret}}}
	names := []string{"SERVICE_81_CHECK_HTTP", "SERVICE_81_CHECK_SCRIPT", "db.password", "quoted", "team"}
	stored := logged(t, req, model.Decision{Service: req.Service, Probing: probing, LabelNames: names}).Request
	text := string(jsontree.Raw(stored))
	testenv.WantText(t, text, `"team":"shop"`, `"probes":{"role":{"code":7}}`, `"redacted":["service","source","node","caller","previous","previous_at_sidecar"]`)
	if strings.Contains(text, "other-") {
		t.Errorf("the secret of another service of the container shows: %s", text)
	}
}

func TestARecordHasOnlyTheLabelsThatAPolicyNames(t *testing.T) {
	req := requestOf(model.Service{Name: "web"})
	req.Source.Attributes = map[string]any{"image": "shop:1", "labels": map[string]string{"com.example.team": "shop", "zone": "a", "backup.repo": secret}}
	for _, rules := range []string{
		`deny contains "no" if input.source.attributes.labels["com.example.team"] == "shop"`,
		`deny contains "no" if object.get(input.source.attributes.labels, "com.example.team", "") == "shop"`,
		`deny contains "no" if object.get(input.source, ["attributes", "labels", "com.example.team"], "") == "shop"`,
		"labels := input.source.attributes.labels\n" + `deny contains "no" if labels["com.example.team"] == "shop"`,
		`team(source) := source.attributes.labels["com.example.team"]` + "\n" + `deny contains "no" if team(input.source) == "shop"`,
		`defaults := {"label": "com.example.team"}` + "\n" + `deny contains "no" if input.source.attributes.labels[input.params.label] == "shop"`,
	} {
		chain := chainOf(t, hooks.Enforce, rules)
		record := logged(t, req, admit.Judge(t.Context(), chain, req))
		if now := record.Judge(t.Context(), chain, nil); now.Decision.Verdict != model.Deny || len(now.Differences)+len(now.Notes) > 0 {
			t.Errorf("%s: %s, differences %q, notes %q", rules, now.Decision.Verdict, now.Differences, now.Notes)
		}
		now := record.Judge(t.Context(), chainOf(t, hooks.Enforce, rules+"\n"+`warn contains "a" if input.source.attributes.labels.zone == "a"`), nil)
		testenv.WantText(t, strings.Join(now.Notes, "\n"), `lacks the value of the label "zone"`)
	}
}

func TestAReplaySaysWhatItLacksOnlyWhenThatMatters(t *testing.T) {
	withHeader := requestOf(model.Service{Name: "web", Checks: []model.Check{{HTTP: "http://h/", Interval: "1s", Header: map[string][]string{"K": {secret}}}}})
	probed := requestOf(model.Service{Name: "db"})
	probed.Probes = model.ProbeResults{"role": {Output: secret}}
	running := requestOf(model.Service{Name: "web", Tags: []string{"old", "new"}})
	running.Registered = new(requestOf(model.Service{Name: "web", Tags: []string{"old"}}))
	const denyTags, claim = "deny contains tag if some tag in input.service.tags\n", `registrar_claims contains {"key": "k", "holder": "web"}`

	for name, c := range map[string]struct {
		req             model.Request
		mode            hooks.Mode
		then, now, note string
		isLost, agrees  bool
	}{
		"an unread secret": {req: withHeader, then: `deny contains "no"`, agrees: true},
		"a secret":         {req: withHeader, then: `deny contains "no" if count(input.service.checks[0].header.K[0]) == 14`, note: "lacks the secrets in service"},
		"a code":           {req: probed, then: `add_tags contains "up" if input.probes.role.code == 0`, agrees: true},
		"an output":        {req: probed, then: `add_tags contains "up" if input.probes.role.output != ""`, note: "lacks the output of probe role"},
		"a precedent":      {req: running, mode: hooks.Ratchet, then: denyTags, agrees: true, note: "tolerates under ratchet is taken from the record"},
		"a new violation":  {req: withHeader, mode: hooks.Ratchet, then: denyTags, now: `deny contains "no"`, note: "the record has no precedents"},
		"a free key":       {req: running, then: claim, agrees: true},
		"a lost key":       {req: running, then: claim, isLost: true, agrees: true, note: `that "rival" held "k" is taken from the record`},
		"a new key":        {req: withHeader, then: denyTags, now: claim, note: "does not say who held that key"},
	} {
		chain := chainOf(t, c.mode, c.then)
		d := admit.Judge(t.Context(), chain, c.req)
		if c.isLost {
			d.Claims[0].HeldBy, d.Claims[0].Lost = "rival", true
			d = claims.Settle(d, d.Claims)
		}
		if c.now != "" {
			chain = chainOf(t, c.mode, c.now)
		}
		now := logged(t, c.req, d).Judge(t.Context(), chain, nil)
		notes := strings.Join(now.Notes, "\n")
		if c.agrees != (len(now.Differences) == 0) || now.SameHooks != (c.now == "") || !strings.Contains(notes, c.note) || c.note == "" && notes != "" {
			t.Errorf("%s: differences %q, notes %q, same hooks %t", name, now.Differences, now.Notes, now.SameHooks)
		}
	}
}
