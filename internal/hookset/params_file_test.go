package hookset

import (
	"errors"
	"fmt"
	"os"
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

// configure replaces the node's configuration file.
func (n *node) configure(blocks string) {
	n.t.Helper()
	n.write("registrar.hcl", blocks)
	c, err := config.Load(filepath.Join(n.etc, "registrar.hcl"))
	testenv.Must(n.t, err)
	n.Hooks = c.Hooks
}

// eachDoor has a function for each way in which hooks replace others. It loads the node's files, and returns any refusal.
func eachDoor(t *testing.T, test func(t *testing.T, n *node, load func() error)) {
	log := hclog.NewNullLogger()
	t.Run("restart", func(t *testing.T) {
		n := newNodeWithParamsFiles(t)
		test(t, n, func() error { return n.start().StandsInFor })
	})
	t.Run("reload", func(t *testing.T) {
		n, loader := newNodeWithParamsFiles(t), Loader{}
		test(t, n, func() error {
			set, err := loader.Load(t.Context(), n.Config, log)
			if err == nil {
				t.Cleanup(set.Close)
				loader.Live = &Live{set: set}
			}
			return err
		})
	})
	t.Run("release", func(t *testing.T) {
		n := newNodeWithParamsFiles(t)
		var inForce *Release
		test(t, n, func() error {
			next, err := LoadRelease(t.Context(), n.Config, n.etc, log)
			t.Cleanup(next.Close)
			if err == nil && inForce != nil {
				err = next.KeepsDataOf(inForce)
			}
			if err == nil {
				inForce = next
			}
			return err
		})
	})
}

func TestALibraryPolicyDoesNotFallBackToADefault(t *testing.T) {
	const teams = "teams:\n  shop: {names: [shop-*]}\n"
	eachDoor(t, func(t *testing.T, n *node, load func() error) {
		n.configure(`policy "ownership" { params_file = "owners.yaml" }`)
		n.write("owners.yaml", "unknown: allow\n"+teams)
		testenv.Must(t, load())
		for content, want := range map[string]string{
			"unknown: allow\n":       `owners.yaml:2: "teams" would be lost, and policy "ownership" would take its default`,
			teams:                    `owners.yaml:1: "unknown" would be lost`,
			"{}":                     "teams",
			"unknown: allow\nteams:": "teams",
		} {
			n.write("owners.yaml", content)
			testenv.WantError(t, load(), want)
		}
		for _, meant := range []string{"unknown: deny\n" + teams, teams} {
			n.write("owners.yaml", meant)
			testenv.Must(t, load())
		}
	})
}

func TestAKeyMayLeaveABlockThatHasAParamsFile(t *testing.T) {
	eachDoor(t, func(t *testing.T, n *node, load func() error) {
		n.write("policy/limits.yaml", "teams: {}")
		testenv.Must(t, load())
		n.configure(strings.Replace(limitsBlocks, `params      = { tag = "block" }`, "", 1))
		testenv.Must(t, load())
	})
}

func TestAPluginRefusesANewParamsFile(t *testing.T) {
	// It answers with its parameters.
	echo := strings.TrimSuffix(taggingPlugin, ")") + `(func (export "registrar_v1_configure") (param i32 i32) (result i64)
		(i64.or (i64.const 0x4000000000) (i64.extend_i32_u (local.get 1)))))`
	eachDoor(t, func(t *testing.T, n *node, load func() error) {
		n.configure(limitsBlocks[strings.Index(limitsBlocks, "plugin"):])
		n.write("tag.wasm", string(testenv.ReadFile(t, testenv.WAT(t, echo))))
		n.write("tag.json", "{}")
		testenv.Must(t, load())
		n.write("tag.json", `{"error": "no table"}`)
		testenv.WantError(t, load(), `plugin "tag"`, "it refuses its parameters: no table", "tag.json")
	})
}

func TestAParamsFileAsPeopleSaveIt(t *testing.T) {
	n := newNodeWithParamsFiles(t)
	good, path := n.start().Digest(), filepath.Join(n.etc, "policy/limits.yaml")
	n.write("policy/..data/limits.yaml", "\ufeff"+strings.ReplaceAll(limitsParams, "\n", "\r\n"))
	n.Hooks.PolicySize = 1 << 20
	for want, save := range map[string]func() error{
		"<nil>":              func() error { return os.Symlink("..data/limits.yaml", path) },
		"no such file":       func() error { return nil },
		"not a regular file": func() error { return os.Mkdir(path, 0o700) },
		"limits.policy_size": func() error { return errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, 1<<34)) },
	} {
		testenv.Must(t, errors.Join(os.RemoveAll(path), save()))
		set := n.start()
		testenv.WantText(t, fmt.Sprint(set.StandsInFor), want)
		if wantFileParams(t, set); set.Digest() != good {
			t.Errorf("%s: the hooks have another digest", want)
		}
	}
}
