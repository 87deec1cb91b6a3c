package cases

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/hcl/v2/hclwrite"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func loadText(t *testing.T, content string) (path string, _ []Case) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "a"+Suffix)
	testenv.Must(t, os.WriteFile(path, []byte(content), 0o600))
	loaded, _, err := Load(path)
	if err != nil {
		t.Fatalf("%v\n%s", err, content)
	}
	return path, loaded
}

func caseOf(d model.Decision) string {
	file := hclwrite.NewEmptyFile()
	body := file.Body().AppendNewBlock("case", []string{"a"}).Body()
	body.SetAttributeRaw("service", Tokens(map[string]string{"name": "web"}))
	WriteExpectations(body, d)
	return string(file.Bytes())
}

const secret = "hunter2hunter2"

func randomDecision(r *rand.Rand) model.Decision {
	pieces := []string{"a", "b", "for", "null", "$", "%", "{", "${", "%{", "}", `"`, `\`, "\n", "\r", "#", "/*", ",", " ", "e\u0301", "\x00", "\uFEFF", "😀"}
	word := func() (text string) {
		for range r.IntN(4) {
			text += pieces[r.IntN(len(pieces))]
		}
		return text
	}
	d := model.Decision{Verdict: []model.Verdict{model.Allow, model.Deny}[r.IntN(2)]}
	d.Service = model.Service{Name: "web", Port: r.IntN(3), Meta: map[string]string{}}
	for range r.IntN(5) {
		d.Service.Tags = append(d.Service.Tags, word())
		d.Service.Meta[word()] = word()
	}
	for range r.IntN(3) {
		d.Service.Checks = append(d.Service.Checks, model.Check{
			HTTP: "http://u:" + secret + "@h/", Header: map[string][]string{"Key": {secret}}, Notes: word(),
		})
		d.Warnings = append(d.Warnings, model.Message{Hook: "p", Message: word() + " " + secret})
	}
	for range r.IntN(3) {
		d.RejectedChecks = append(d.RejectedChecks, model.RejectedCheck{Hook: "p", ID: word(), Reason: word()})
		d.Claims = append(d.Claims, model.Claim{Key: word(), Holder: word()})
	}
	d.Service = d.Service.WithDefaults()
	return d
}

func TestWrittenExpectationsHoldAndShowNoSecret(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 400 {
		d := randomDecision(r)
		written := caseOf(d)
		_, loaded := loadText(t, written)
		if faults := loaded[0].compare(d); len(faults) > 0 || strings.Contains(written, secret) {
			t.Fatalf("%q\n%s", faults, written)
		}
	}
}

func TestTemplateSignsStayText(t *testing.T) {
	for _, text := range []string{"${a}", "$${a}", "$$${a}", "$$$${", "%%{", "%%%{", "$%{", "%${", "$$", "${${", "$${$${"} {
		_, loaded := loadText(t, caseOf(model.Decision{Verdict: model.Deny, Denials: []model.Message{{Message: text}}}))
		if got := loaded[0].Messages[0]; got != text {
			t.Errorf("%q is read as %q", text, got)
		}
	}
}

func TestExactComparesTheWholeService(t *testing.T) {
	service := model.Service{Name: "web", Port: 80, Meta: map[string]string{"a": "1", "b": ""}, Checks: []model.Check{{TTL: "1s"}}}
	_, loaded := loadText(t, `case "a" {
		service = { name = "web" }
		verdict = "allow"
		exact   = true
		result  = { id = "web", name = "web", meta = { a = "1" }, checks = [{ id = "service:web", type = "ttl" }] }
	}`)
	want := []string{
		`result.checks[0].ttl is "1s", which this exact case leaves out`,
		`result.meta.b is "", which this exact case leaves out`,
		`result.port is 80, which this exact case leaves out`,
	}
	if diff := cmp.Diff(want, loaded[0].compare(model.Decision{Verdict: model.Allow, Service: service.WithDefaults()})); diff != "" {
		t.Error(diff)
	}
}
