package hookset

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/testenv"
)

const (
	limitsPolicy = `package registrar.limits
defaults := {"teams": {}, "tag": "a"}
add_tags contains input.params.tag
deny contains "too high" if input.service.port > input.params.teams[input.service.meta.team].max
`
	limitsBlocks = `policy_paths = ["policy"]
policy "limits" {
  params_file = "policy/limits.yaml"
  params      = { tag = "block" }
}
plugin "tag" {
  path        = "tag.wasm"
  params_file = "tag.json"
}`
	limitsParams = "tag: file\nteams:\n  shop: {max: 9000}\n"
)

func newNodeWithParamsFiles(t *testing.T) *node {
	n := &node{t: t, etc: t.TempDir()}
	for name, content := range map[string]string{
		"registrar.hcl": limitsBlocks, "policy/limits.rego": limitsPolicy, "policy/limits.yaml": limitsParams,
		"policy/data.json": `{"tag": "it would clash if the parameters were data"}`,
		"tag.json":         "\xff\xfe{\x00\"\x00n\x00\"\x00:\x001\x00}\x00", "tag.wasm": string(testenv.ReadFile(t, testenv.WAT(t, taggingPlugin))),
	} {
		n.write(name, content)
	}
	var err error
	n.Config, err = config.Load(filepath.Join(n.etc, "registrar.hcl"))
	testenv.Must(t, err)
	n.DataDir = t.TempDir()
	return n
}

func wantFileParams(t *testing.T, set *Set) {
	t.Helper()
	var all string
	for _, hook := range set.local.hooks {
		all += string(hook.Params)
	}
	testenv.WantText(t, all, `{"tag":"block","teams":{"shop":{"max":9000}}}`, `{"n":1}`)
}

func TestABadParamsFileLeavesTheLastGoodHooks(t *testing.T) {
	const ofPolicy, ofPlugin = "policy/limits.yaml", "tag.json"
	n := newNodeWithParamsFiles(t)
	good := n.start()
	wantFileParams(t, good)
	for _, c := range []struct{ file, content, want string }{
		{ofPolicy, "", "limits.yaml:1: the file holds no data"},
		{ofPolicy, "teams: {}\nteams: {}", `limits.yaml:2: the key "teams" is repeated`},
		{ofPolicy, "- a", "limits.yaml:1: parameters must be an object"},
		{ofPolicy, "tag: a\ntaems: {}", `limits.yaml:2: "taems" is set here`},
		{ofPolicy, "\nteams: {shop: {max: high}}", `limits.yaml:2: "teams" is set here`},
		{ofPolicy, "tag: file\n", `input.params.teams of policy "limits" is in use and would be lost`},
		{ofPlugin, "{\n\"n\": ", "tag.json:2: not JSON"},
		{ofPlugin, "{\n\"n\": 9007199254740993}", "tag.json:2: the number 9007199254740993 is too large"},
		{ofPlugin, "{\"a\": [\n],\n\"n\": \"1\"}", `tag.json:3: "n" would change its type`},
	} {
		n.write(c.file, c.content)
		set := n.start()
		testenv.WantText(t, fmt.Sprint(set.StandsInFor), c.want)
		if wantFileParams(t, set); set.Digest() != good.Digest() {
			t.Errorf("%q: the kept hooks have another digest", c.content)
		}
		n.write(ofPolicy, limitsParams)
		n.write(ofPlugin, `{"n": 1}`)
	}
	n.write(ofPolicy, "teams: {}")
	if set := n.start(); set.StandsInFor != nil || set.Digest() == good.Digest() {
		t.Errorf("a sound change is not taken: %v", set.StandsInFor)
	}
}

func TestAReleaseHoldsItsParamsFiles(t *testing.T) {
	n := newNodeWithParamsFiles(t)
	r, err := LoadRelease(t.Context(), n.Config, n.etc, hclog.NewNullLogger())
	testenv.Must(t, err)
	defer r.Close()
	got := strings.ReplaceAll(fmt.Sprint(slices.Sorted(slices.Values(r.Files))), n.etc+"/", "")
	testenv.WantText(t, got, "[policy/data.json policy/limits.rego policy/limits.yaml tag.json tag.wasm]")

	n.write("registrar.hcl", strings.Replace(limitsBlocks, "tag.json", "../tag.json", 1))
	_, err = LoadRelease(t.Context(), n.Config, n.etc, hclog.NewNullLogger())
	testenv.WantText(t, fmt.Sprint(err), "only files inside its folder")
}
