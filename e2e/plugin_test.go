package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestPluginNewWorksAsTheGuideAndItsREADMESay(t *testing.T) {
	for _, language := range []string{"go", "rust", "assemblyscript"} {
		t.Run(language, func(t *testing.T) {
			t.Parallel()
			p := followPluginGuide(t, language)
			readme := fencedBlock.FindStringSubmatch(p.read("README.md"))[2]
			testenv.WantText(t, p.typeTheRest(readme), `+ tags: "team-shop"`)
			testenv.WantText(t, p.typeTheRest(p.workflow()), "3 passed")
			wantSampleInput(p.project, "input.json", "team-tags")

			p.write("odd.json", `{"services": [{"name": "none", "port": 1}, {"name": "odd", "port": 1, "meta": {"team": "Zoë \"<😀>\" \\ \t\f\u0001"}}]}`)
			wantPluginResults(t, p.run(0, "check", "--config", "registrar.hcl", "--format", "json", "odd.json"), map[string][]string{
				"none": {"warn: set meta.team"},
				"odd":  {"team-Zoë \"<😀>\" \\ \t\f\x01"},
			})

			p.write("probed_test.hcl", `case "primary" {
				service = { name = "db" }
				probes  = { role = { code = 200, json = { lsn = 18446744073709551615, peers = [{ name = "Zoë", lag = 1e-7 }, null] } }, other = { error = "no" } }
				verdict = "allow"
				result  = { tags = ["primary"] }
			}`)
			testenv.WantText(t, p.run(0, "test", "--config", "registrar.hcl", "probed_test.hcl"), "1 passed")

			file := regexp.MustCompile(`path += "(.*)"`).FindStringSubmatch(p.read("registrar.hcl"))[1]
			module := testenv.ReadFile(t, p.path(file))
			testenv.WantText(t, p.run(0, "plugin", "inspect", "--config=registrar.hcl", "--input=input.json", file), "team-shop",
				fmt.Sprintf("%d bytes", len(module)), fmt.Sprintf("%x", sha256.Sum256(module)), "imports", "mutate", "validate", "µs per call")
		})
	}
}

// wantPluginResults compares each service's tags, denials and warnings in a JSON report.
func wantPluginResults(t *testing.T, output string, want map[string][]string) {
	t.Helper()
	var report struct {
		Decisions []struct {
			ID                string
			Service           struct{ Tags []string }
			Denials, Warnings []struct{ Hook, Message string }
		}
	}
	testenv.Must(t, json.NewDecoder(strings.NewReader(output)).Decode(&report))
	got := map[string][]string{}
	for _, d := range report.Decisions {
		got[d.ID] = d.Service.Tags
		for _, m := range d.Denials {
			got[d.ID] = append(got[d.ID], "deny: "+m.Message)
		}
		for _, m := range d.Warnings {
			got[d.ID] = append(got[d.ID], "warn: "+m.Message)
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestPluginExamples(t *testing.T) {
	t.Parallel()
	p := newProject(t, "", nil)
	for _, name := range []string{"registrar.hcl", "services.hcl"} {
		p.write(name, string(testenv.ReadFile(t, filepath.Join(testenv.Root(), "examples", "plugins", name))))
	}
	for name, built := range map[string]string{
		"traefik": "traefik/traefik.wasm", "owners": "owners/target/wasm32-unknown-unknown/release/owners.wasm", "zone": "zone/zone.wasm",
	} {
		p.write(built, string(testenv.ReadFile(t, testenv.ExamplePlugin(t, name))))
	}
	wantPluginResults(t, p.run(1, "check", "--config", "registrar.hcl", "--format", "json", "services.hcl"), map[string][]string{
		"shop-web": {"owner=retail", "traefik.enable=true", "traefik.http.routers.shop-web.rule=Host(`www.example.com`) && PathPrefix(`/shop`)",
			"traefik.http.routers.shop-web.entrypoints=https", "zone=eu-1a"},
		"shop-pay-api": {"owner=payments", "zone=eu"},
		"stray":        {"deny: no team owns this name; start it with your team's prefix", "warn: its address is in no known zone"},
	})

	// A wrong parameter is an error, not a missing tag.
	p.write("wrong.hcl", `plugin "zone" {
		path   = "zone/zone.wasm"
		params = { zones = { "10.0.0.0/33" = "eu" } }
	}`)
	testenv.WantText(t, p.run(2, "check", "--config", "wrong.hcl", "services.hcl"), "params.zones", "10.0.0.0/33")
}

func TestPluginJSONInAssemblyScript(t *testing.T) {
	t.Parallel()
	p := newProject(t, "", nil)
	p.run(0, "plugin", "new", "echo", "--lang", "assemblyscript")
	p.write("echo/assembly/plugin.ts", `import { Json } from "./json";
		export function mutate(input: Json): Json { return Json.object().set("set", Json.object().set("port", 1).set("port", 8443)); }
		export function validate(input: Json): Json { return Json.object().set("warn", [input.get("params").toString()]); }`)
	testenv.Run(t, p.path("echo"), testenv.Toolchain(t, "assemblyscript"), "sh", "-c", "npm install && npm run build")
	p.write("registrar.hcl", `plugin "echo" {
		path   = "echo/echo.wasm"
		params = { "a\"" = [0, -12, 0.25, true, false, null, "", [], {}, { b = ["\n/"] }] }
	}`)
	p.write("web.hcl", `service { name = "web" check { ttl = "1m" notes = "`+strings.Repeat(`x\"`, 20_000)+`" } }`)
	testenv.WantText(t, p.run(0, "check", "--config", "registrar.hcl", "web.hcl"),
		"8443", `{"a\u0022":[0,-12,0.25,true,false,null,"",[],{},{"b":["\u000a/"]}]}`)
}

func TestPluginThatHangsDelaysNoOtherServiceAndCanBeReplaced(t *testing.T) {
	t.Parallel()
	// It adds a tag, after running hang for an ID that starts with "bad".
	plugin := func(tag, hang string) string {
		return string(testenv.ReadFile(t, testenv.WAT(t, `(module (memory (export "memory") 1) (data (i32.const 0) "{\"add_tags\":[\"`+tag+`\"]}")
			(func (export "registrar_v1_alloc") (param i32) (result i32) (i32.const 64))
			(func (export "registrar_v1_mutate") (param i32 i32) (result i64)
				(if (i32.eq (i32.load8_u offset=18 (local.get 0)) (i32.const 0x62)) (then `+hang+`)) (i64.const 19)))`)))
	}
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{"tag.wasm": plugin("v1", "(loop (br 0))"), "services/good.hcl": `service { name = "good" }`})
	for i := range 20 {
		p.write(fmt.Sprintf("services/bad%d.hcl", i), fmt.Sprintf(`service { name = "bad%d" }`, i))
	}
	awaitTag := func(id, tag string) {
		testenv.Eventually(t, id+" has the tag "+tag, func() bool {
			service := agent.Service(t, id)
			return service != nil && cmp.Equal(service.Tags, []string{tag})
		})
	}
	daemon := p.start("run", "--plugin", "tag.wasm", "services")
	awaitTag("good", "v1")
	if agent.Service(t, "bad0") != nil {
		t.Error("an error was taken for an allow")
	}
	p.write("tag.wasm", plugin("v2", ""))
	awaitTag("good", "v2")
	awaitTag("bad19", "v2")
	if status := daemon.Stop(t); status != 0 {
		t.Errorf("it ended with %d", status)
	}
}

func TestPluginCommandsRefuse(t *testing.T) {
	p := newProject(t, "", map[string]string{"taken/notes": "mine", "text.wasm": "text"})
	p.write("trap.wasm", string(testenv.ReadFile(t, testenv.WAT(t, `(module (memory (export "memory") 1)
		(func (export "registrar_v1_alloc") (param i32) (result i32) (i32.const 0))
		(func (export "registrar_v1_validate") (param i32 i32) (result i64) unreachable))`))))
	for command, want := range map[string]string{
		"new taken":           "exists and is not empty",
		"new Tags":            "must be lower-case",
		"new tags --lang zig": "not one of go, rust, assemblyscript",
		"inspect text.wasm":   "not a WebAssembly module",
		"inspect trap.wasm":   "validate  fails on a sample service: wasm error: unreachable",
	} {
		testenv.WantText(t, p.run(2, strings.Fields("plugin "+command)...), want)
	}
	if left, _ := os.ReadDir(p.dir); len(left) != 3 {
		t.Errorf("the folder holds %v", left)
	}
}
