package policy

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func answered(code int, output string) model.ProbeResults {
	result := model.ProbeResult{Code: code, Output: output}
	if json.Valid([]byte(output)) {
		result.JSON = json.RawMessage(output)
	}
	return model.ProbeResults{"role": result, "other": {Code: 1}}
}

// The first two results differ only in a timestamp.
var someResults = []model.ProbeResults{
	answered(200, `{"role":"primary","log":{"lag":0},"time":1}`),
	answered(200, `{"role":"primary","log":{"lag":0},"time":2}`),
	answered(503, `{"role":"primary","log":{"lag":0},"time":2}`),
	answered(200, `{"role":"replica","log":{"lag":0},"time":2}`),
	answered(200, `{"role":"primary","log":{"lag":7},"time":2}`),
	answered(200, `{"role":"primary","log":[7],"time":2}`),
	answered(200, `{"Role":"primary","log":null}`),
	answered(200, `["primary"]`),
	answered(200, "master\n1"),
	answered(200, "slave\n1"),
	answered(200, "\n slave\r\n2"),
	answered(200, "\n master\r\n2"),
	answered(200, "master\n2"),
	answered(200, "1st"),
	answered(0, ""),
	{"role": {Error: "no answer"}, "other": {Code: 1}},
	{"role": {Error: "refused"}, "other": {Code: 1}},
	{"other": {Code: 1}},
	{"other": {Code: 1, Output: "x"}},
}

// wantEqualResultsEditedAlike holds what a decision says that hooks read against what they do.
func wantEqualResultsEditedAlike(t *testing.T, seesTimestamp bool, all ...hooks.Hook) (reads []model.ProbePath) {
	t.Helper()
	chain, err := hooks.NewChain(hooks.Options{Hooks: all, Probes: []model.Probe{
		{Name: "role", Services: []string{"*"}, Command: []string{"a"}}, {Name: "other", Services: []string{"*"}, Command: []string{"b"}},
	}})
	testenv.Must(t, err)
	req := model.Request{Service: model.Service{Name: "db", Tags: []string{"primary"}}}
	reads = chain.Admit(t.Context(), req).Probing.Reads
	if someResults[0].EqualAt(reads, someResults[1]) == seesTimestamp {
		t.Errorf("it reads %v; want a timestamp to matter: %t", reads, seesTimestamp)
	}
	var edits []string
	for _, req.Probes = range someResults {
		edits = append(edits, chain.EditsOf(t.Context(), req))
	}
	for i, a := range someResults {
		for j, b := range someResults {
			if a.EqualAt(reads, b) && edits[i] != edits[j] {
				t.Errorf("results %d and %d are equal at %v, and give other edits", i, j, reads)
			}
		}
	}
	return reads
}

func TestOnlyWhatAPolicyReadsOfAResultMatters(t *testing.T) {
	for value, seesTimestamp := range map[string]bool{
		`input.service.name`:                               false,
		`input.probes.role.code`:                           false,
		`input.probes.role.error`:                          false,
		`input.probes.other.output`:                        false,
		`input.probes.role.json.role`:                      false,
		`input.probes.role.json.log.lag`:                   false,
		`input.probes.role.json.log[0]`:                    false,
		`[x | x := input.probes[_].json.role]`:             false,
		`input.probes.role.json.time`:                      true,
		`input.probes.role.json`:                           true,
		`input.probes.role.output`:                         true,
		`input.probes.role`:                                true,
		`input.probes`:                                     true,
		`[x | x := input.probes.role[_].time]`:             true,
		`[x | x := input.probes.role.json[_]]`:             true,
		`[x | x := input[_].role.json.time]`:               true,
		`object.get(input, ["probes", "role", "json"], 0)`: true,
	} {
		t.Run(value, func(t *testing.T) {
			wantEqualResultsEditedAlike(t, seesTimestamp, loadWay(t, fmt.Sprintf("set.meta.seen := json.marshal(%s)", value)))
		})
	}
}

func TestAUsersOwnFirstLineMayReadMore(t *testing.T) {
	dir := t.TempDir()
	testenv.WriteFile(t, filepath.Join(dir, "tags.rego"), `package registrar.tags
		first_line(text) := text
		set.meta.seen := first_line(input.probes.role.output)`)
	all, err := Load(t.Context(), Options{Paths: []string{dir}})
	testenv.Must(t, err)
	wantEqualResultsEditedAlike(t, true, all...)
}

func TestFromProbeReadsTheOutputOnlyForAKeyThatMayNeedIt(t *testing.T) {
	for key, seesTimestamp := range map[string]bool{"200": false, "0": true, "master": true, "1st": true} {
		all, err := Load(t.Context(), Options{Policies: map[string]Config{
			"tags": {Params: map[string]any{"from_probe": map[string]any{"role": map[string]any{key: "primary", "503": "replica"}}}},
		}})
		testenv.Must(t, err)
		if reads := wantEqualResultsEditedAlike(t, seesTimestamp, all...); !answered(0, "master\n1").EqualAt(reads, answered(0, "master\n2")) {
			t.Errorf("with the key %s, it reads more than the first line: %v", key, reads)
		}
	}
}

func TestAHookThatDoesNotSayWhatItReadsSeesEveryChange(t *testing.T) {
	h := loadWay(t, `add_tags contains "a"`)
	h.Mutator = struct{ hooks.Mutator }{h.Mutator}
	wantEqualResultsEditedAlike(t, true, h)
}
