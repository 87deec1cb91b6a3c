package cases

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/policy"
)

// updated returns the file's text after an update in which every case got the decision.
func updated(t *testing.T, path string, d model.Decision) string {
	t.Helper()
	loaded, _, err := Load(path)
	testenv.Must(t, err)
	results := make([]policy.TestResult, len(loaded))
	for i := range loaded {
		loaded[i].decision, results[i].Passed = &d, len(loaded[i].compare(d)) == 0
	}
	shown := fmt.Sprint(UpdateFile(loaded, results))
	content, err := os.ReadFile(path)
	testenv.Must(t, err)
	loaded, _, err = Load(path)
	testenv.Must(t, err)
	for i := range loaded {
		if faults := loaded[i].compare(d); len(faults) > 0 || !results[i].Passed || strings.Contains(shown, secret) {
			t.Fatalf("%q %s\n%s\n%s", faults, results[i].Detail, shown, content)
		}
	}
	return string(content)
}

const beforeUpdate = `# Cases.
case "fails" {
  service = { name = "web" } # as submitted
  verdict = "allow"          // for now
  messages = [
    # about the port
    "port", # stays
    "tag is old",
  ]
  rejected_checks = []
  result = {
    # the port
    port = 80 # why
    tags = [
      "gone", # about gone
      # above b
      "b", # beside b
      "a", /* beside a */
    ]
    meta   = { team = "x" /* owner */, lost = "y" }
    checks = [{ ttl = "1s" }]
  }
}

case "passes"   {
	service = {name="web"}
	verdict="deny"
}
`

const afterUpdate = `# Cases.
case "fails" {
  service = { name = "web" } # as submitted
  verdict = "deny"           // for now
  messages = [
    # about the port
    "port", # stays
    "p: tag is new",
  ]
  rejected_checks = ["c"]
  # about gone
  result = {
    # the port
    port = 81 # why
    tags = [
      "a", /* beside a */
      # above b
      "b", # beside b
      "new",
    ]
    meta   = { team = "z" /* owner */, lost = null }
    checks = [{ ttl = "1s" }, { ttl = "2s" }]
  }
}

case "passes"   {
	service = {name="web"}
	verdict="deny"
}
`

var changedDecision = model.Decision{
	Verdict:        model.Deny,
	Denials:        []model.Message{{Hook: "p", Message: "other"}, {Hook: "p", Message: "bad port"}, {Hook: "p", Message: "tag is new"}},
	RejectedChecks: []model.RejectedCheck{{Hook: "p", ID: "c"}},
	Service: model.Service{
		Name: "web", Port: 81, Tags: []string{"a", "b", "new"}, Meta: map[string]string{"team": "z", "unnamed": "1"},
		Checks: []model.Check{{TTL: "1s"}, {TTL: "2s"}},
	}.WithDefaults(),
}

func TestAnUpdateKeepsCommentsLayoutAndEncoding(t *testing.T) {
	for name, save := range map[string]func(string) string{
		"plain": func(text string) string { return text },
		"CRLF":  func(text string) string { return byteOrderMark + strings.ReplaceAll(text, "\n", "\r\n") },
		"CR":    func(text string) string { return strings.ReplaceAll(text, "\n", "\r") },
		"UTF-16": func(text string) string {
			encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
			return encoded
		},
	} {
		target, _ := loadText(t, save(beforeUpdate))
		link := filepath.Join(t.TempDir(), "link"+Suffix)
		testenv.Must(t, os.Symlink(target, link))
		testenv.Must(t, os.Chmod(target, 0o640))
		if diff := cmp.Diff(save(afterUpdate), updated(t, link, changedDecision)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
		info, err := os.Stat(target)
		testenv.Must(t, err)
		beside, _ := os.ReadDir(filepath.Dir(target))
		if _, err := os.Readlink(link); err != nil || info.Mode().Perm() != 0o640 || len(beside) != 1 {
			t.Errorf("%s: the link: %v; the mode: %v; the folder: %v", name, err, info.Mode(), beside)
		}
	}
}

func TestAnUpdateLosesNoCommentAndGivesNoneToAnotherItem(t *testing.T) {
	for expectation, want := range map[string]string{
		"result = { weights = {\n# heavy\npassing = 9\n} }":           "# heavy\nresult = { weights = null }",
		`result = { tags = [for t in ["x"] : t /* each */] }`:         "/* each */\nresult = ",
		"result = { tags = [\n\"b\",\n\"a\",\n\"x\", # about x\n] }":  "# about x\nresult = ",
		"result = { tags = [\n\"a\",\n\"b\",\n\"x\", # the last\n] }": `"new", # the last`,
	} {
		path, _ := loadText(t, "case \"c\" {\nservice = { name = \"web\" }\nverdict = \"deny\"\n"+expectation+"\n}\n")
		once := updated(t, path, changedDecision)
		testenv.WantText(t, once, want)
		if twice := updated(t, path, changedDecision); twice != once {
			t.Errorf("a second run changes\n%s\nto\n%s", once, twice)
		}
	}
}

func TestAnUpdateBlessesNoMisspeltField(t *testing.T) {
	for result, want := range map[string]string{
		`{ tgas = ["a"] }`: "result.tgas", `{ Port = 81 }`: "result.Port", `{ checks = [{ tll = "1s" }] }`: "result.checks[0].tll",
		`{ weights = { pasing = 1 } }`: "result.weights.pasing",
	} {
		path, _ := loadText(t, "case \"c\" {\nservice = { name = \"web\" }\nverdict = \"deny\"\nresult = "+result+"\n}\n")
		loaded, _, err := Load(path)
		testenv.Must(t, err)
		loaded[0].decision = &changedDecision
		results := make([]policy.TestResult, 1)
		if updates := UpdateFile(loaded, results); len(updates) > 0 || results[0].Passed {
			t.Errorf("%s: updated to %s", result, testenv.ReadFile(t, path))
		}
		testenv.WantText(t, results[0].Detail, "a service has no field "+want)
	}
}

func TestAnUpdateTakesAnyExpression(t *testing.T) {
	for _, expectation := range []string{
		`exact = true`,
		"exact = true\nresult = {}",
		`result = null` + "\nexact = true",
		`result = ({ port = (1), "tags" : (["x"]) })`,
		`result = { tags = [for t in ["x"] : t], port = true ? 1 : 2 }`,
		"messages = [<<E\nold\nE\n, \"port\"]",
		"result = {\nname = <<E\nold\nE\nport = 1\n}\nexact = true",
		"result = { tags = [ \"b\"\n , \"x\" # x, y\n , \"a\" ] }",
		`result = { tags = "a", meta = [], checks = [1], weights = { passing = 1 } }`,
		"rejected_checks = [\"c\", \"c\"]\nclaims = { 1 = 2 }",
	} {
		path, _ := loadText(t, "case \"a\" {\nservice = { name = \"web\" }\nverdict = \"deny\"\n"+expectation+"\n}")
		updated(t, path, changedDecision)
	}
}

func TestUpdatedCasesPass(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	lineEnd := regexp.MustCompile(`(?m)$`)
	for range 200 {
		text := caseOf(randomDecision(r))
		if r.IntN(2) == 0 {
			text = strings.Replace(text, "= true\n", "= false\n", 1)
		}
		text = lineEnd.ReplaceAllStringFunc(text, func(string) string { return []string{"", " # a, ]", " /* , */", "\n// }"}[r.IntN(4)] })
		path, _ := loadText(t, text)
		for range 2 {
			if after := updated(t, path, randomDecision(r)); strings.Contains(after, secret) {
				t.Fatalf("a secret shows:\n%s", after)
			}
		}
	}
}

func TestAnUpdateWritesNoFailure(t *testing.T) {
	const start = "case \"a\" {\nservice = { name = \"web\" }\nverdict = \"deny\"\n"
	for _, d := range []model.Decision{
		{Verdict: model.Error, Errors: []model.Message{{Hook: "p", Message: "timeout"}}},
		{Verdict: model.Allow, DryRun: []model.Message{{Hook: "p", Message: "would fail: timeout"}}},
	} {
		path, loaded := loadText(t, start+"}\n")
		results := []policy.TestResult{loaded[0].Run(t.Context(), admit.Func(func(_ context.Context, req model.Request) model.Decision {
			d.Service = req.Service
			return d
		}))}
		updates := UpdateFile(loaded, results)
		if content, _ := os.ReadFile(path); len(updates) > 0 || results[0].Passed || string(content) != start+"}\n" {
			t.Errorf("%v: %v\n%s", updates, results, content)
		}
		testenv.WantText(t, results[0].Detail, "not updated: a failure")
	}
}

func TestAnUpdateLeavesABrokenCase(t *testing.T) {
	chain, err := hooks.NewChain(hooks.Options{Probes: []model.Probe{{Name: "lag", Services: []string{"db"}, Command: []string{"lag"}}}})
	testenv.Must(t, err)
	loaded, err := loadCase(t, `{ name = "web" }`, `{ lag = { code = 0 } }`)
	testenv.Must(t, err)
	results := []policy.TestResult{loaded[0].Run(t.Context(), chain)}
	if updates := UpdateFile(loaded, results); len(updates) > 0 || results[0].Passed {
		t.Errorf("%v: %v", updates, results)
	}
	testenv.WantText(t, results[0].Detail, "does not cover the service", "not updated: the case itself must be mended")
}
