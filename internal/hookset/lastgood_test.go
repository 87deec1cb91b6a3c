package hookset

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/policy"
	"github.com/policy-registrar/registrar/wasm"
)

const taggingPlugin = `(module
	(memory (export "memory") 16)
	(data (i32.const 0) "{\"add_tags\":[\"ok\"]}")
	(func (export "registrar_v1_alloc") (param i32) (result i32) (i32.const 64))
	(func (export "registrar_v1_mutate") (param i32 i32) (result i64) (i64.const 19)))`

// node is a configuration with hooks of every kind, on which daemons start one after another.
type node struct {
	config.Config
	t   *testing.T
	etc string
	log bytes.Buffer
}

func newNode(t *testing.T) *node {
	n := &node{Config: config.Default(), t: t, etc: t.TempDir()}
	n.write("policy/shop.rego", "package registrar.shop\ndefaults := {\"tag\": \"a\"}\nadd_tags contains input.params.tag\nadd_tags contains data.org.teams.first\n")
	n.write("policy/org/teams/data.yaml", "first: from-data")
	n.write("more/gate.rego", "package registrar.gate\ndeny contains \"closed\" if input.service.port == 1\n")
	testenv.Must(t, os.Symlink("../policy/org", n.etc+"/more/again")) // which is read only once
	n.write("tag.wasm", string(testenv.ReadFile(t, testenv.WAT(t, taggingPlugin))))
	n.DataDir, n.Hooks.PolicyPaths, n.Hooks.Timeout = t.TempDir(), []string{n.etc + "/policy", n.etc + "/more"}, time.Minute
	n.Hooks.Policies = map[string]policy.Config{
		"shop":   {Settings: hooks.Settings{Order: -1, MayChange: []string{"tags"}}, Params: map[string]any{"tag": "from-params"}},
		"gate":   {Settings: hooks.Settings{MayChange: []string{}, Timeout: time.Hour}},
		"naming": {Settings: hooks.Settings{Mode: hooks.Warn}},
	}
	n.Hooks.Plugins = []wasm.Options{
		{Name: "off", Path: "missing.wasm", Settings: hooks.Settings{Mode: hooks.Off}},
		{Name: "tag", Path: n.etc + "/tag.wasm", Params: map[string]any{"n": 1.5}},
	}
	return n
}

func (n *node) write(name, content string) {
	testenv.WriteFile(n.t, filepath.Join(n.etc, name), content)
}

func (n *node) kept(name string) string { return filepath.Join(n.DataDir, "hooks", "v1", name) }

func (n *node) tryStart() (*Set, *LastGood, error) {
	loader := Loader{LastGood: NewLastGood(n.Config, "")}
	set, err := loader.StartQuickly(n.t.Context(), n.Config, hclog.New(&hclog.LoggerOptions{Output: &n.log}))
	if err == nil {
		n.t.Cleanup(set.Close)
	}
	return set, loader.LastGood, err
}

func (n *node) start() *Set {
	n.t.Helper()
	set, keeper, err := n.tryStart()
	testenv.Must(n.t, err)
	testenv.Must(n.t, keeper.Keep(set))
	return set
}

func (n *node) judge(set *Set, name string, port int) model.Decision {
	return set.Admit(n.t.Context(), model.Request{Service: model.Service{Name: name, Port: port}.WithDefaults()})
}

func TestTheLastGoodSetIsTheSameSet(t *testing.T) {
	n := newNode(t)
	first := n.start()
	testenv.Must(t, os.RemoveAll(n.etc))
	n.Hooks.Policies, n.Hooks.Plugins, n.Hooks.Timeout, n.Hooks.PluginSize = nil, nil, 0, 1
	for range 2 { // standing in must not spoil the copy
		standIn := n.start()
		testenv.WantError(t, standIn.StandsInFor, "policy path")
		if first.StandsInFor != nil || standIn.Digest() != first.Digest() {
			t.Errorf("the digests are %s and %s", first.Digest(), standIn.Digest())
		}
		if diff := cmp.Diff([]string{"from-data", "from-params", "ok"}, n.judge(standIn, "web", 80).Service.Tags); diff != "" {
			t.Error(diff)
		}
	}
}

func TestEverySettingOfAHookIsKept(t *testing.T) {
	for field := range reflect.TypeFor[hooks.Settings]().Fields() {
		if _, ok := reflect.TypeFor[keptSettings]().FieldByName(field.Name); !ok {
			t.Errorf("%s would be lost", field.Name)
		}
	}
}

func TestTheLastGoodSetHasTodaysExemptions(t *testing.T) {
	n := newNode(t)
	n.Hooks.Exemptions = []hooks.Exemption{{Hook: "gate", Services: []string{"old"}, Reason: "r"}}
	n.start()
	n.Hooks.Exemptions = []hooks.Exemption{{Hook: "gate", Services: []string{"new"}, Reason: "r"}, {Hook: "typo", Services: []string{"*"}, Reason: "r"}}
	standIn := n.start()
	if n.judge(standIn, "old", 1).Verdict != model.Deny || n.judge(standIn, "new", 1).Verdict != model.Allow {
		t.Error("the exemptions are not today's")
	}
	testenv.WantText(t, n.log.String(), "does not fit", "typo")
}

func TestTheLastGoodSetKeepsAnExemptionsMessages(t *testing.T) {
	n := newNode(t)
	n.Hooks.Exemptions = []hooks.Exemption{{Hook: "gate", Services: []string{"old"}, Messages: []string{"only this *"}, Reason: "r"}}
	n.start()
	testenv.WantText(t, string(testenv.ReadFile(t, n.DataDir+"/hooks/v1/set.json")), "only this *")
}

func TestTheLastGoodSetMustMatchTodaysPins(t *testing.T) {
	n := newNode(t)
	n.start()
	pin := digestOf(testenv.ReadFile(t, n.etc+"/tag.wasm"))
	n.write("tag.wasm", "broken")
	for _, c := range []struct {
		plugin wasm.Options
		starts bool
	}{
		{wasm.Options{Name: "tag", Path: n.etc + "/tag.wasm", SHA256: pin}, true},
		{wasm.Options{Name: "other", Path: "other.wasm", SHA256: "ab"}, true},
		{wasm.Options{Name: "tag", Path: "moved.wasm", SHA256: "ab"}, false},
		{wasm.Options{Name: "renamed", Path: n.etc + "/tag.wasm", SHA256: "ab"}, false},
	} {
		n.Hooks.Plugins = []wasm.Options{c.plugin}
		n.log.Reset()
		if _, _, err := n.tryStart(); (err == nil) != c.starts || strings.Contains(n.log.String(), "not the pinned ab") == c.starts {
			t.Errorf("%+v: %v\n%s", c.plugin, err, &n.log)
		}
	}
}

func TestADamagedCopyIsRefusedAndMended(t *testing.T) {
	n := newNode(t)
	n.start()
	good := n.Hooks.PolicyPaths
	files, _ := filepath.Glob(n.kept("*"))
	if len(files) != 5 {
		t.Fatalf("it has kept %q", files)
	}
	for _, file := range files {
		whole := string(testenv.ReadFile(t, file))
		for _, damaged := range []string{"", whole[:len(whole)/2], strings.NewReplacer("warn", "dryrun", "add_tags", "set_tags", "closed", "open", "first", "last").Replace(whole)} {
			testenv.WriteFile(t, file, damaged)
			n.Hooks.PolicyPaths = []string{"missing"}
			n.log.Reset()
			_, _, err := n.tryStart()
			testenv.WantError(t, err, "policy path missing")
			testenv.WantText(t, n.log.String(), filepath.Base(file)+" is damaged")
		}
		n.Hooks.PolicyPaths = good
		n.start()
	}
	n.Hooks.PolicyPaths = []string{"missing"}
	n.start()
}

func TestAFailedWriteLeavesTheSetBefore(t *testing.T) {
	n := newNode(t)
	first := n.start()
	const newer = "package registrar.gate\ndeny contains \"newer\"\n"
	n.write("more/gate.rego", newer)
	obstacle := n.kept(digestOf([]byte(newer)))
	testenv.Must(t, os.Mkdir(obstacle, 0o700))
	second, keeper, err := n.tryStart()
	testenv.Must(t, err)
	testenv.WantError(t, keeper.Keep(second))

	n.write("more/gate.rego", "typo")
	if n.start().Digest() != first.Digest() {
		t.Error("the set before it is lost")
	}
	testenv.Must(t, os.Remove(obstacle))
	testenv.Must(t, keeper.Keep(second))
	if n.start().Digest() != second.Digest() {
		t.Error("the second try has not kept what had loaded")
	}
}

func TestADeletedPolicyLeavesTheCopy(t *testing.T) {
	n := newNode(t)
	n.write("more/extra.rego", "package registrar.extra\ndeny contains \"extra\"\n")
	copied := n.kept(digestOf(testenv.ReadFile(t, n.etc+"/more/extra.rego")))
	n.start()
	testenv.Must(t, os.Remove(n.etc+"/more/extra.rego"))
	n.start()
	n.write("more/gate.rego", "typo")
	if _, err := os.Stat(copied); err == nil || n.judge(n.start(), "web", 80).Verdict != model.Allow {
		t.Error("the deleted policy is still kept")
	}
}

func TestARefusalStaysUntilAnotherSetIsKept(t *testing.T) {
	n := newNode(t)
	set, keeper, err := n.tryStart()
	testenv.Must(t, err)
	testenv.Must(t, keeper.Keep(set))
	testenv.Must(t, keeper.keepRefusal(&BrakeError{Digest: "refused"}))
	if n.start(); keeper.refusal().Digest != "refused" {
		t.Error("a start with the same set has dropped the refusal")
	}
	n.write("policy/org/teams/data.yaml", "first: other")
	if n.start(); keeper.refusal().Digest != "" {
		t.Error("the refusal has outlived the set that it was measured against")
	}
}

func TestHooksThatAnEarlierReleaseAcceptedStillStandIn(t *testing.T) {
	n := newNode(t)
	n.write("more/gate.rego", `package registrar.gate
		deny contains "closed" if { input.service.port == 1; not data.exempt[input.service.name] }
		add_tags contains {"k": "first", "k": "last"}.k if false`)
	n.Hooks.WasAccepted = true
	n.start()

	n.Hooks.WasAccepted = false
	standIn := n.start()
	testenv.WantError(t, standIn.StandsInFor, "gate.rego")
	if verdict := n.judge(standIn, "web", 1).Verdict; verdict != model.Deny {
		t.Errorf("the verdict is %s", verdict)
	}
}
