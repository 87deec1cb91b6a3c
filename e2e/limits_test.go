package e2e

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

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
	var out strings.Builder
	zipped, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	archive := tar.NewWriter(zipped)
	add := func(name, content string) {
		testenv.Must(t, archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))}))
		_, err := io.WriteString(archive, content)
		testenv.Must(t, err)
	}
	add("p.rego", "package registrar.p\nwarn contains \"w\" if false")
	for i := range copies {
		add(fmt.Sprintf("d%d/data.json", i), data)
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
		put := exec.Command(testenv.Tool(t, "curl"), "--silent", "--write-out", "%{http_code}", "--upload-file", "-", "http://"+daemon.Logged(t, "address")+"/v1/agent/service/register")
		put.Stdin = strings.NewReader(body)
		output, _ := put.Output() // the gateway hangs up on the rest
		testenv.WantText(t, string(output), want, "limit")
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
