package trial

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/policy"
	"github.com/policy-registrar/registrar/wasm"
)

func TestMain(m *testing.M) {
	Setup()
	os.Exit(m.Run())
}

func policies(rules string) *policy.Options {
	return &policy.Options{Files: []policy.File{{Path: "p.rego", Content: []byte("package registrar.p\n" + rules)}}}
}

// endless takes OPA's compiler twice as long for each level.
var endless = policies("deny := " + strings.Repeat("[x | x := ", 60) + "1" + strings.Repeat("]", 60))

func TestALoadPastALimitIsRefused(t *testing.T) {
	r := request{Policies: endless, Memory: memoryPerUnit, CPUTime: 300 * time.Millisecond, Setting: "limits.policy_size"}
	testenv.WantError(t, r.try(t.Context()), "more than 0.3 s of CPU time", "limits.policy_size")
	r.WithTests = true
	testenv.WantError(t, r.try(t.Context()), "of CPU time")

	module := testenv.WAT(t, `(module (memory (export "memory") 1) (func `+strings.Repeat("(if (i32.load (i32.const 0)) (then nop))", 100_000)+`))`)
	r = request{Plugin: &wasm.Options{Path: module}, Memory: 64 << 20, CPUTime: timePerUnit}
	testenv.WantError(t, r.try(t.Context()), "more than 64 MiB of memory")
}

func TestASignedBundleWithDataIsTried(t *testing.T) {
	dir := t.TempDir()
	testenv.WriteFile(t, dir+"/b/p.rego", "package registrar.p\ndeny := data.org.names")
	testenv.WriteFile(t, dir+"/b/org/data.json", `{"names": ["a"]}`)
	testenv.WriteFile(t, dir+"/b/slow.rego", string(endless.Files[0].Content))
	opa := testenv.Tool(t, "opa")
	testenv.Run(t, dir+"/b", nil, opa, "sign", "--bundle", "--signing-alg=HS256", "--signing-key=secret", ".")
	testenv.Run(t, dir+"/b", nil, "tar", "-czf", "../b.tgz", ".signatures.json", "p.rego", "slow.rego", "org/data.json")
	opts := policy.Options{Paths: []string{dir + "/b.tgz"}, BundleKey: &policy.BundleKey{Key: "secret", Algorithm: "HS256"}}
	r := request{Policies: &opts, Memory: memoryPerUnit, CPUTime: 300 * time.Millisecond}
	testenv.WantError(t, r.try(t.Context()), "of CPU time")
}

func TestATrialEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := LoadPolicies(ctx, *endless); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("it ended with %v", err)
	}
}

func TestTheRealLoadReportsErrorsAndGetsTheParameters(t *testing.T) {
	_, err := LoadPolicies(t.Context(), *policies(`deny contains input.nmae`))
	testenv.WantError(t, err, "p.rego:2: undefined ref")

	opts := policies("defaults := {\"names\": []}\ndeny := input.params.names")
	opts.Policies = map[string]policy.Config{"p": {Params: map[string]any{"names": []any{"a"}}}}
	loaded, err := LoadPolicies(t.Context(), *opts)
	testenv.Must(t, err)
	testenv.WantText(t, string(loaded[len(loaded)-1].Params), `{"names":["a"]}`)
}
