package config

import (
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/source/definition"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/policy"
	"github.com/policy-registrar/registrar/provider/consul"
	"github.com/policy-registrar/registrar/wasm"
)

func load(t *testing.T, path, content string) (Config, error) {
	t.Chdir(t.TempDir())
	testenv.WriteFile(t, path, content)
	return Load(path)
}

const everyKey = `
owner        = "shop"
data_dir     = "/var/lib/registrar"
decision_log = "-"
resync       = "1m"
adopt        = true
policy_paths = ["policy.d", "https://example.com/b.tar.gz"]
consul {
  address         = "unix://consul.sock"
  token           = "t"
  token_file      = "token"
  ca_file         = "ca"
  ca_path         = "cas"
  cert_file       = "cert"
  key_file        = "key"
  tls_server_name = "agent"
  tls_skip_verify = true
  namespace       = "ns"
  partition       = "p"
  version         = "1.7.3"
  timeout         = "2s"
}
bundles {
  poll            = "3s"
  ca_file         = "bca"
  token_file      = "btoken"
  public_key_file = "bkey"
  algorithm       = "ES256"
  scope           = "s"
}
limits {
  file_size     = "1 KiB"
  nesting       = 9
  service_size  = 100
  plugin_size   = "2MiB"
  plugin_memory = "1GiB"
  hook_timeout  = "4s"
}
source "file" "apps" {
  paths       = ["../services"]
  allow_empty = true
}
policy "naming" {
  mode   = "warn"
  order  = -1
  params = { max = 3, names = ["a"] }
}
plugin "owners" {
  path       = "owners.wasm"
  sha256     = "ab"
  may_change = []
  timeout    = "5s"
}
exempt {
  hook     = "naming"
  services = ["legacy_*"]
  reason   = "r"
  expires  = "2027-06-01"
}
`

func TestEveryKey(t *testing.T) {
	want := Config{
		Admin:   Default().Admin,
		DataDir: "/var/lib/registrar", DecisionLog: "-",
		Services: Services{
			Owner: "shop", Resync: time.Minute, Adopt: true, FileLimits: definition.Limits{Bytes: 1024, Nesting: 9},
			Files: []FileSource{{Name: "apps", Paths: []string{"services"}, AllowEmpty: true}},
			Consul: consul.Options{
				Address: "unix://etc/consul.sock", Token: "t", TokenFile: "etc/token", CAFile: "etc/ca", CAPath: "etc/cas", CertFile: "etc/cert", KeyFile: "etc/key",
				TLSServerName: "agent", InsecureSkipVerify: true, Namespace: "ns", Partition: "p", Version: "1.7.3", Timeout: 2 * time.Second,
			},
		},
		Hooks: Hooks{
			BaselinePath: "etc/baseline.hcl",
			PolicyPaths:  []string{"etc/policy.d"}, BundleURLs: []string{"https://example.com/b.tar.gz"},
			Bundles: Bundles{Poll: 3 * time.Second, CAFile: "etc/bca", TokenFile: "etc/btoken", PublicKeyFile: "etc/bkey", Algorithm: "ES256", Scope: "s"},
			Policies: map[string]policy.Config{"naming": {
				Settings: hooks.Settings{Mode: hooks.Warn, Order: -1}, Params: map[string]any{"max": 3.0, "names": []any{"a"}},
			}},
			Plugins:    []wasm.Options{{Name: "owners", Path: "etc/owners.wasm", SHA256: "ab", Settings: hooks.Settings{MayChange: []string{}, Timeout: 5 * time.Second}}},
			Exemptions: []hooks.Exemption{{Hook: "naming", Services: []string{"legacy_*"}, Reason: "r", Expires: time.Date(2027, 6, 1, 0, 0, 0, 0, time.UTC)}},
			Limits:     hooks.Limits{Bytes: 100, Nesting: 9}, PluginSize: 2 << 20, PluginMemory: 1 << 30, Timeout: 4 * time.Second,
		},
	}
	windows, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(everyKey, "\n", "\r\n"))
	testenv.Must(t, err)
	for _, content := range []string{everyKey, "\ufeff" + everyKey, windows} {
		got, err := load(t, "etc/c.hcl", content)
		testenv.Must(t, err)
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}
}

func TestDefaultsAndJSON(t *testing.T) {
	want := Default()
	want.Hooks.BaselinePath = "baseline.hcl"
	for _, tc := range [][2]string{{"c.hcl", "# nothing"}, {"c.JSON", `{"source": {"file": {"apps": {"paths": ["./-"]}}}}`}} {
		got, err := load(t, tc[0], tc[1])
		testenv.Must(t, err)
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
		want.Services.Files = []FileSource{{Name: "apps", Paths: []string{"./-"}}}
	}
}

func TestErrors(t *testing.T) {
	for content, want := range map[string][]string{
		"ownr = 1\nb = 2\na = 3":                                   {`1: Unsupported argument: An argument named "ownr" is not expected here. Did you mean "owner"?`, "2: ", "3: "},
		"resync = 10\nowner = \"\"":                                {"1: resync must be a duration", "2: owner is empty"},
		"brake {\n max_moved = 50\n accept = \"yes\"\n}":           {"2: max_moved must be", "3: accept must be the digest"},
		"brake { max_moved = \"150%\" }":                           {`1: max_moved must be a whole share from "0%" to "100%"`},
		"resync = soon":                                            {"1: a string needs double quotes"},
		"consul { token = SECRET }":                                {"1: a string needs double quotes"},
		`{"consul": {"token": SECRET}}`:                            {"1: a string needs double quotes"},
		"consul {}\nconsul {}":                                     {"2: Duplicate consul block"},
		"\nconsul {\n":                                             {"2: Unclosed configuration block"},
		`policy_paths = [""]`:                                      {"1: policy_paths holds an empty string"},
		`source "file" "a" {}`:                                     {`1: source "a" has no paths`},
		`source "file" "a" { paths = "d" }`:                        {"1: paths must be a list of strings"},
		`source "file" "a" { path = ["d"] }`:                       {"1: Unsupported argument"},
		`source "files" "a" {}`:                                    {`1: there is no source of kind "files"`},
		`policy "a" { mode = "audit" }`:                            {`1: mode "audit" is not one of`},
		"policy \"a\" { params = { x = 1\n\"x\" = 2 } }":           {`2: the key "x" is repeated, so its value of line 1 would be dropped`},
		"policy \"a\" { params = { x = [{ 1 = 1\n\"1\" = 2 }] } }": {`2: the key "1" is repeated`},
		"{\"policy\": {\"a\": {\"params\": {\"x\": [{\"y\": 1,\n\"y\": 2}]}}}}": {"2: Duplicate object attribute"},
		"{\"policy\": {\"a\": {\"mode\": \"warn\",\n\"mode\": \"off\"}}}":       {"2: Duplicate argument"},
		`policy "a" { params = [] }`:                                            {"1: params must be an object"},
		`policy "a" { path = "a.rego" }`:                                        {"1: path is for plugins"},
		`plugin "a" {}`:                                                         {`1: plugin "a" needs a path`},
		`plugin "a" { sha256 = "" }`:                                            {`1: plugin "a" needs a path`, "1: sha256 is empty"},
		"policy \"a\" {}\npolicy \"a\" {}":                                      {"2: another policy or plugin block"},
		"exempt {\nhook = \"a\"\n}":                                             {`1: Missing required argument: The argument "reason"`, `1: Missing required argument: The argument "services"`},
		`limits { file_size = "1MB" }`:                                          {"1: file_size must be"},
		`limits { plugin_memory = "5GiB" }`:                                     {"1: plugin_memory must be"},
		`limits { nesting = "1KiB" }`:                                           {"1: nesting must be a number from 1 to 1000"},
		"\na = " + strings.Repeat("[", 1000):                                    {"2: nested deeper than the limit of 64"},
		"{\n\"a\": " + strings.Repeat("[", 1000):                                {"2: nested deeper than the limit of 64"},
		strings.Repeat(`source "file" "a" { paths = ["d"] }`+"\n", 2):           {`2: another source is already named "a"`},
	} {
		path := map[bool]string{false: "c.hcl", true: "c.json"}[content[0] == '{']
		_, err := load(t, path, content)
		testenv.WantError(t, err)
		lines := strings.Split(err.Error(), "\n")
		for i, line := range lines {
			if len(lines) != len(want) || !strings.HasPrefix(line, path+":"+want[i]) || strings.Contains(line, "SECRET") {
				t.Errorf("%.60s\n got %q\nwant %q", content, lines, want)
				break
			}
		}
	}
}

func TestManualNamesEveryKey(t *testing.T) {
	manual, err := os.ReadFile("../../docs/configuration.md")
	testenv.Must(t, err)
	for _, syntax := range []any{fileSyntax{}, consulSyntax{}, bundlesSyntax{}, limitsSyntax{}, fileSourceSyntax{}, hookSyntax{}, exemptSyntax{}, gatewaySyntax{}, adminSyntax{}, watchSyntax{}, probeTLSSyntax{}, Local{}} {
		for field := range reflect.TypeOf(syntax).Fields() {
			if name, kind, _ := strings.Cut(field.Tag.Get("hcl"), ","); name != "" && kind != "label" && !strings.Contains(string(manual), "`"+name+"`") {
				t.Errorf("the manual lacks %q", name)
			}
		}
	}
}
