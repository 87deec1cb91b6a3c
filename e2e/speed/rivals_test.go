//go:build linux

package speed

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// workingTree stands for the present rules where a commit is asked for.
const workingTree = ""

var answerRule = regexp.MustCompile(
	`(?m)^(deny|warn|reject_checks|set|add_tags|remove_tags|registrar_claims|registrar_firm_deny|registrar_unwaivable_deny)\b`)

// sameRules gives another tool the library as a commit has it. The document data.all.answers has every answer of every
// hook on one input. Unlike the chain, it does not apply one hook's edits before the next. The parameters are
// data, and the rules are edited to read them there, which costs less than `with`.
func sameRules(b *testing.B, commit string, all []hooks.Hook) (folder string) {
	library, folder := testenv.Root(), b.TempDir()
	if commit != workingTree {
		library = b.TempDir()
		testenv.Run(b, testenv.Root(), nil, "sh", "-ec", `git archive "$0" policies | tar -xC "$1"`, commit, library)
	}
	params, answers := map[string]json.RawMessage{}, []string{}
	for _, h := range all {
		params[h.Name] = h.Params
	}
	files, err := filepath.Glob(library + "/policies/*/*.rego")
	testenv.Must(b, err)
	for _, file := range files {
		policy := filepath.Base(filepath.Dir(file))
		if _, isOn := params[policy]; !isOn && policy != "lib" || strings.Contains(filepath.Base(file), "test") {
			continue
		}
		text := strings.ReplaceAll(string(testenv.ReadFile(b, file)), "input.params", "data.params."+policy)
		testenv.WriteFile(b, folder+"/"+policy+"_"+filepath.Base(file), text)
		if strings.Contains(text, "package registrar."+policy+"\n") {
			for _, rule := range answerRule.FindAllString(text, -1) {
				answers = append(answers, fmt.Sprintf("answers.%[1]s.%[2]s := data.registrar.%[1]s.%[2]s\n", policy, rule))
			}
		}
	}
	slices.Sort(answers)
	testenv.WriteFile(b, folder+"/all.rego", "package all\n"+strings.Join(slices.Compact(answers), ""))
	data, err := json.Marshal(map[string]any{"params": params})
	testenv.Must(b, err)
	testenv.WriteFile(b, folder+"/data.json", string(data))
	return folder
}

// outcome is what both sides must agree on. Each list is sorted.
type outcome struct{ deniers, tags, claims []string }

func outcomeOfDecision(d model.Decision) outcome {
	o := outcome{tags: d.Service.Tags}
	for _, denial := range d.Denials {
		o.deniers = append(o.deniers, denial.Hook)
	}
	for _, claim := range d.Claims {
		o.claims = append(o.claims, claim.Key)
	}
	return o.sorted()
}

// outcomeOfAnswers reads data.all.answers for a service with these tags.
func outcomeOfAnswers(b *testing.B, text []byte, tags []string) outcome {
	var answers map[string]struct {
		Deny       []string
		Firm       []string               `json:"registrar_firm_deny"`
		Unwaivable []string               `json:"registrar_unwaivable_deny"`
		AddTags    []string               `json:"add_tags"`
		Claims     []struct{ Key string } `json:"registrar_claims"`
	}
	testenv.Must(b, json.Unmarshal(text, &answers))
	o := outcome{tags: tags}
	for hook, answer := range answers {
		if len(answer.Deny)+len(answer.Firm)+len(answer.Unwaivable) > 0 {
			o.deniers = append(o.deniers, hook)
		}
		o.tags = slices.Concat(o.tags, answer.AddTags)
		for _, claim := range answer.Claims {
			o.claims = append(o.claims, claim.Key)
		}
	}
	return o.sorted()
}

func (o outcome) sorted() outcome {
	asSet := func(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }
	return outcome{asSet(o.deniers), asSet(o.tags), asSet(o.claims)}
}

// mustMatch compares registrar's outcome with that of a commit's rules. Earlier rules claim only some of the keys.
func (o outcome) mustMatch(b *testing.B, theirs outcome, commit string) {
	claims := o.claims
	if commit != workingTree && len(theirs.claims) > 0 {
		claims = slices.DeleteFunc(slices.Clone(claims), func(key string) bool { return !slices.Contains(theirs.claims, key) })
	}
	if !slices.Equal(o.deniers, theirs.deniers) || !slices.Equal(o.tags, theirs.tags) || len(o.deniers) == 0 && !slices.Equal(claims, theirs.claims) {
		b.Fatalf("registrar has\n%q\nand the rules of commit %q have\n%q", o, commit, theirs)
	}
}

// opaServer is a client of `opa run --server`, on one connection that is kept open.
type opaServer struct {
	*testing.B
	url string
}

// startOPA serves a folder of rules and data, which it keeps in the form that is fastest to read.
func startOPA(b *testing.B, folder string) opaServer {
	address := testenv.FreeAddress(b)
	testenv.Start(b, os.TempDir(), nil, testenv.Tool(b, "opa"), "run", "--server", "--skip-version-check", "--log-level=error",
		"--optimize-store-for-read-speed", "--addr", address, folder)
	testenv.Eventually(b, "OPA listens", func() bool {
		resp, err := http.Get("http://" + address + "/health")
		return err == nil && resp.Body.Close() == nil
	})
	return opaServer{b, "http://" + address + "/v1/data/"}
}

// ask returns a document's value for a request.
func (s opaServer) ask(path string, req model.Request) json.RawMessage {
	input, err := hooks.NewInput(req).JSON(nil)
	testenv.Must(s, err)
	resp, err := http.Post(s.url+path, "application/json", bytes.NewReader(slices.Concat([]byte(`{"input":`), input, []byte("}"))))
	testenv.Must(s, err)
	defer func() { _ = resp.Body.Close() }()
	var answer struct{ Result json.RawMessage }
	body, _ := io.ReadAll(resp.Body)
	if json.Unmarshal(body, &answer) != nil || answer.Result == nil {
		s.Fatalf("OPA answered %s", body)
	}
	return answer.Result
}
