package e2e

import (
	"archive/tar"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// capped runs the program with a kernel's limits of 1.5 GiB and 30 s of CPU time. Passing
// either kills it, which is no orderly exit with the limit's name.
func (p *project) capped(args ...string) *testenv.Process {
	prlimit := testenv.Tool(p.t, "prlimit")
	return testenv.Start(p.t, p.dir, append(p.env, "GOMAXPROCS=2"), append([]string{prlimit, fmt.Sprint("--data=", 3<<29), "--cpu=30", binary}, args...)...)
}

func repeat(open, item, end string, bytes int) string {
	return open + strings.Repeat(item, (bytes-len(open)-len(end))/len(item)) + end
}

// bundleOfData returns a bundle with one policy, and copies of a data file.
func bundleOfData(t *testing.T, copies int, data string) string {
	files := map[string]string{"p.rego": warningPolicy}
	for i := range copies {
		files[fmt.Sprintf("d%d/data.json", i)] = data
	}
	return archiveOf(t, files)
}

const warningPolicy = "package registrar.p\nwarn contains \"w\" if false"

func archiveOf(t *testing.T, files map[string]string) string {
	var out strings.Builder
	zipped, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	archive := tar.NewWriter(zipped)
	for name, content := range files {
		testenv.Must(t, archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))}))
		_, err := io.WriteString(archive, content)
		testenv.Must(t, err)
	}
	testenv.Must(t, errors.Join(archive.Close(), zipped.Close()))
	return out.String()
}

func TestThePolicySizeCountsAllFilesTogether(t *testing.T) {
	t.Parallel()
	p := newProject(t, "", map[string]string{
		"web.hcl": `service { name = "web" }`, "small.hcl": `limits { policy_size = "4KiB" }`, "large.hcl": `limits { policy_size = "8KiB" }`,
		"p/a.tgz": bundleOfData(t, 1, repeat(`["`, "a", `"]`, 2000)), "p/b.json": repeat(`{"b": "`, "b", `"}`, 2000),
	})
	testenv.WantText(t, p.run(2, "check", "--config=small.hcl", "--policy=p", "web.hcl"), "b.json", "limits.policy_size", "4096")
	p.run(0, "check", "--config=large.hcl", "--policy=p", "--policy=p/a.tgz", "--policy=p/a.tgz", "web.hcl")
}

func TestEachLimitUnderACapOnMemoryAndTime(t *testing.T) {
	const file, service = 16 << 20, 512 << 10
	plugin := func(pages int, body string) string {
		return string(testenv.ReadFile(t, testenv.WAT(t, fmt.Sprintf(`(module (memory (export "memory") %d)
			(func (export "registrar_v1_alloc") (param i32) (result i32) (i32.const 0))
			(func $f (export "registrar_v1_validate") (param i32 i32) (result i64) %s))`, pages, body))))
	}
	rego := func(rule string) string { return "package registrar.p\n" + rule }
	for name, test := range map[string]struct {
		file, content string
		// size, if set, pads the file with a hole.
		size int64
		want string
	}{
		"a file of 64 GiB":                 {"s.hcl", "", 64 << 30, "limits.file_size"},
		"a file one byte too long":         {"s.hcl", repeat("", "#", "", file+1), 0, "limits.file_size"},
		"a full file of comment":           {"s.hcl", repeat(`service { name = "web" } `, "#", "", file), 0, "1 allowed"},
		"a full HCL file of values":        {"s.hcl", repeat("x = [", "1,", "]", file), 0, "limits.file_size"},
		"a full JSON file of values":       {"s.json", repeat("[", "1,", "1]", file), 0, "limits.file_size"},
		"a full HCL file of comments":      {"s.hcl", repeat("", "#\n", "", file), 0, "limits.file_size"},
		"a full HCL file of blocks":        {"s.hcl", repeat("", "a{}\n", "", file), 0, "limits.file_size"},
		"as many blocks as fit":            {"s.hcl", strings.Repeat("a{}\n", file/16-9) + `service { name = "web" }`, 0, "1 allowed"},
		"settings full of values":          {"r.hcl", repeat("owner = [", "1,", "]", file), 0, "larger than the limit"},
		"as many settings as fit":          {"r.hcl", repeat("owner = [", "1,", "]", 1<<20), 0, "string required"},
		"a full file of one string":        {"s.hcl", repeat(`service { name = "web", tags = ["`, "a", `"] }`, file), 0, "limits.service_size"},
		"nesting in HCL":                   {"s.hcl", repeat("x = ", "[", "", file), 0, "limits.nesting"},
		"nesting in JSON":                  {"s.json", repeat("", "[", "", file), 0, "limits.nesting"},
		"nesting in the settings":          {"r.hcl", repeat("owner = ", "[", "", 1<<20), 0, "limit of 64 levels"},
		"settings of 64 GiB":               {"r.hcl", "", 64 << 30, "larger than the limit"},
		"a service that is too large":      {"s.hcl", repeat(`service { name = "web", tags = [`, `"tag",`, "] }", 2*service), 0, "limits.service_size"},
		"a service that just fits":         {"s.hcl", repeat(`service { name = "web", tags = [`, `"tag",`, "] }", service-200), 0, "1 allowed"},
		"a policy's large answer":          {"p.rego", rego(`deny contains sprintf("%0600000d", [1])`), 0, "limits.service_size"},
		"a policy's deep answer":           {"p.rego", rego(`deny contains json.unmarshal("` + strings.Repeat("[", 99) + strings.Repeat("]", 99) + `")`), 0, "limits.nesting"},
		"a policy that does not end":       {"p.rego", rego(`deny contains "x" if { n := numbers.range(1, 2000); some a in n; some b in n; some c in n; a + b + c < 0 }`), 0, "timeout of 1s"},
		"1,000 claims":                     {"p.rego", rego(`registrar_claims contains {"key": $"{i}", "holder": "h"} if some i in numbers.range(1, 1000)`), 0, "limits.claims"},
		"a claim of 400 KB":                {"p.rego", rego(`registrar_claims contains {"key": sprintf("%0400000d", [1]), "holder": "h"}`), 0, "limits.claim_size"},
		"a policy of 64 GiB":               {"p.rego", rego(""), 64 << 30, "limits.policy_size"},
		"a bundle of 64 GiB":               {"p.tgz", "", 64 << 30, "limits.policy_size"},
		"a bundle that unpacks to 208 MiB": {"p.tgz", bundleOfData(t, 16, repeat(`["`, "a", `"]`, 13<<20)), 0, "limits.policy_size"},
		"a bundle full of values":          {"p.tgz", bundleOfData(t, 4, repeat("[", "1,", "1]", 13<<20)), 0, "limits.policy_size"},
		"as many values as fit":            {"p.tgz", bundleOfData(t, 1, repeat("[", "1,", "1]", 8<<20-100)), 0, "1 allowed"},
		"a plugin of 64 GiB":               {"p.wasm", "\x00asm", 64 << 30, "limits.plugin_size"},
		"a plugin's first memory":          {"p.wasm", plugin(1025, "i64.const 0"), 0, "limits.plugin_memory"},
		"a plugin that grows":              {"p.wasm", plugin(1, "(loop $l (br_if $l (i32.ge_s (memory.grow (i32.const 64)) (i32.const 0)))) unreachable"), 0, "limits.plugin_memory"},
		"a plugin's large answer":          {"p.wasm", plugin(1024, "i64.const 60000000"), 0, "limits.service_size"},
		"a plugin that does not end":       {"p.wasm", plugin(1, "(loop $l (br $l)) unreachable"), 0, "timeout of 1s"},
		"a plugin that recurses":           {"p.wasm", plugin(1, "(call $f (i32.const 0) (i32.const 0))"), 0, "stack overflow"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newProject(t, "", map[string]string{"web.hcl": `service { name = "web" }`, test.file: test.content})
			if test.size > 0 {
				testenv.Must(t, os.Truncate(p.path(test.file), test.size))
			}
			args := map[string][]string{"p.rego": {"--policy"}, "p.tgz": {"--policy"}, "p.wasm": {"--plugin"}, "r.hcl": {"--config"}}[test.file]
			if args = append(args, test.file); len(args) > 1 {
				args = append(args, "web.hcl")
			}
			process := p.capped(append([]string{"check"}, args...)...)
			status, output := process.Wait(), fmt.Sprintf("%.600s", process.Stdout()+process.Stderr())
			if !strings.Contains(output, test.want) || (status == 0) != (test.want == "1 allowed") || strings.Contains(output, "fatal error") {
				t.Errorf("status %d, without %q: %s", status, test.want, output)
			}
		})
	}
}

func TestLimitsOnTheWireUnderACap(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	proxy := testenv.NewProxy(t, agent)
	p := newProject(t, proxy.Address, map[string]string{"web.hcl": `service { name = "web" }`, "registrar.hcl": `data_dir = "data"
		consul { timeout = "1s" }
		gateway { address = "127.0.0.1:0" }`})
	daemon := p.capped("run", "--config=registrar.hcl")
	for body, want := range map[string]string{
		repeat(`{"Name": "`, "a", `"}`, 64<<20): "413",
		repeat("", "[", "", 500<<10):            "400",
	} {
		for range 30 { // the hang-up must never overtake the answer
			put := exec.Command(testenv.Tool(t, "curl"), "--silent", "--write-out", "%{http_code}", "--upload-file", "-", "http://"+daemon.Logged(t, "address")+"/v1/agent/service/register")
			put.Stdin = strings.NewReader(body)
			output, _ := put.Output() // the gateway hangs up on the rest
			testenv.WantText(t, string(output), want, "limit")
		}
	}
	if daemon.Stop(t) != 0 {
		t.Error("the gateway did not survive")
	}

	proxy.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() })
	apply := p.capped("apply", "--config=registrar.hcl", "web.hcl")
	if apply.Wait() != 2 || !strings.Contains(apply.Stdout(), "consul.timeout") {
		t.Error("a silent agent did not end in the limit's name")
	}
}

func TestTheGatewaysQueueAndThePluginCacheUnderACap(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	p := newProject(t, agent.Address, map[string]string{
		"p.wasm": string(testenv.ReadFile(t, testenv.WAT(t, `(module (memory (export "memory") 16)
			(func (export "registrar_v1_alloc") (param i32) (result i32) (i32.const 0))
			(func (export "registrar_v1_validate") (param i32 i32) (result i64) (loop $l (br $l)) unreachable))`))),
		"registrar.hcl": `data_dir = "data"
			limits { plugin_cache = 1 }
			plugin "p" { path = "p.wasm" }
			gateway {
				address    = "127.0.0.1:0"
				queue_size = 2
			}`,
	})
	daemon := p.capped("run", "--config=registrar.hcl")
	daemon.AwaitLog(t, "limits.plugin_cache", 1)
	client, err := api.NewClient(&api.Config{Address: daemon.Logged(t, "address")})
	testenv.Must(t, err)
	testenv.Eventually(t, "a flood meets the limit", func() bool {
		errs := make([]error, 100)
		var flood sync.WaitGroup
		for i := range errs {
			flood.Go(func() {
				errs[i] = client.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: fmt.Sprint("s", i), Tags: []string{strings.Repeat("a", 100<<10)}})
			})
		}
		flood.Wait()
		return strings.Contains(fmt.Sprint(errs), "gateway.queue_size")
	})
	if daemon.Stop(t) != 0 {
		t.Error("the gateway did not survive")
	}
}

// releaseOfZeros returns a release whose one file has many MiB.
func releaseOfZeros(t *testing.T, mebibytes int) []byte {
	const manifest = `{"metadata": {"registrar_release": 1}}`
	var out strings.Builder
	zipped, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	archive := tar.NewWriter(zipped)
	testenv.Must(t, archive.WriteHeader(&tar.Header{Name: ".manifest", Size: int64(len(manifest))}))
	_, err := io.WriteString(archive, manifest)
	testenv.Must(t, errors.Join(err, archive.WriteHeader(&tar.Header{Name: "data.json", Size: int64(mebibytes) << 20})))
	zeros := make([]byte, 1<<20)
	for range mebibytes {
		_, err := archive.Write(zeros)
		testenv.Must(t, err)
	}
	testenv.Must(t, errors.Join(archive.Close(), zipped.Close()))
	return []byte(out.String())
}

func TestAFleetsLimitsUnderACap(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	var services strings.Builder
	for i := range 300 {
		fmt.Fprintf(&services, "service { name = \"s%d\" }\n", i)
	}
	p := newProject(t, agent.Address, map[string]string{
		"services/all.hcl": services.String(), "wordy/registrar.hcl": `policy_paths = ["p.rego"]`,
		"wordy/p.rego": "package registrar.p\n" + `deny contains sprintf("%s %02000d", [input.service.name, 1])`,
		"registrar.hcl": `data_dir = "data"
			limits { hook_timeout = "1m" }
			source "file" "apps" { paths = ["services"] }
			fleet {
				allow_unsigned = true
				optional       = true
			}`,
	})
	member := p.capped("run", "--config=registrar.hcl")
	testenv.Eventually(t, "the member and its services are listed", func() bool {
		listed, _, _ := agent.Catalog().Services(nil)
		return len(listed) == 302 // with Consul's own
	})
	plan := p.capped("fleet", "plan", "wordy", "--config=registrar.hcl")
	plan.Wait()
	testenv.WantText(t, plan.Stdout(), "and 292 more services", "300 newly denied") // a report over its limit takes more keys

	put := func(key string, value []byte) {
		_, err := agent.KV().Put(&api.KVPair{Key: "registrar/v1/" + key, Value: value}, nil)
		testenv.Must(t, err)
	}
	archive := releaseOfZeros(t, 160)
	digest := fmt.Sprintf("%x", sha256.Sum256(archive))
	for n, piece := range slices.Collect(slices.Chunk(archive, 256<<10)) {
		put(fmt.Sprintf("releases/%s/%04d", digest, n), piece)
	}
	for i, test := range []struct {
		size int64
		want string
	}{{64 << 30, "limits.release_size"}, {int64(len(archive)), "limits.policy_size and limits.plugin_size"}} {
		put("published/pointer", fmt.Appendf(nil, `{"format": 1, "payload": {"kind": "pointer", "prefix": "registrar", "serial": %d, "release": {"digest": %q, "size": %d}}}`, i+1, digest, test.size))
		member.AwaitLog(t, test.want, 1)
	}
	if member.Stop(t) != 0 {
		t.Error("the member did not survive")
	}
}
