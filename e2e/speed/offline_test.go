//go:build linux

package speed

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	definitions "github.com/policy-registrar/registrar/internal/source/definition"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func request(i int) model.Request {
	file := definitions.Parse("web.json", []byte(`{"service": `+definition(i, 8080)+"}"), definitions.Limits{}.WithDefaults())
	return model.Request{Service: definitions.Join(file).Entries[0].Service, Environment: model.Environment{ConsulVersion: consulVersion}}
}

// opaServer is a client of `opa run --server`, on one connection that is kept open.
type opaServer struct {
	*lab
	url string
}

func (s opaServer) ask(path string, input []byte) (result map[string]json.RawMessage) {
	resp, err := http.Post(s.url+path, "application/json", io.MultiReader(strings.NewReader(`{"input":`), bytes.NewReader(input), strings.NewReader("}")))
	testenv.Must(s, err)
	defer func() { _ = resp.Body.Close() }()
	var answer struct{ Result map[string]json.RawMessage }
	body, _ := io.ReadAll(resp.Body)
	if json.Unmarshal(body, &answer) != nil || answer.Result == nil {
		s.Fatalf("OPA answered %s", body)
	}
	return answer.Result
}

// remoteHook is a policy on the server, in the real chain.
type remoteHook struct {
	opaServer
	hook hooks.Hook
}

func (h remoteHook) evaluate(in *hooks.Input, phase string) []byte {
	input, err := in.JSON(h.hook.Params)
	testenv.Must(h, err)
	answer, err := json.Marshal(h.ask("remote/"+h.hook.Name+"/"+phase, input))
	testenv.Must(h, err)
	return answer
}

func (h remoteHook) Mutate(_ context.Context, in *hooks.Input) (hooks.Mutation, error) {
	m, err := hooks.ParseMutation(h.evaluate(in, "mutate"), hooks.Limits{})
	m.Set = nil // here it holds only the empty objects of rules that did not fire
	return m, err
}

func (h remoteHook) Validate(_ context.Context, in *hooks.Input) (hooks.Validation, error) {
	return hooks.ParseValidation(h.evaluate(in, "validate"), hooks.Limits{})
}

func BenchmarkDecision(b *testing.B) {
	l, embedded := newLab(b), loadHooks(b)
	folder := l.sameRules(`{"service": input.service, "source": input.source, "consul": input.consul, "params": PARAMS}`)
	server := opaServer{l, testenv.FreeAddress(b)}
	for _, h := range embedded.Hooks() {
		source, rules := string(testenv.ReadFile(b, folder+"/"+h.Name+".rego")), "package remote."+h.Name+"\n"
		for name, phase := range map[string]string{"set": "mutate", "add_tags": "mutate", "deny": "validate", "reject_checks": "validate"} {
			if strings.Contains(source, "\n"+name) {
				rules += fmt.Sprintf("%s.%s := data.registrar.%s.%s\n", phase, name, h.Name, name)
			}
		}
		testenv.WriteFile(b, folder+"/remote_"+h.Name+".rego", rules)
	}
	testenv.Start(b, l.dir, nil, testenv.Tool(b, "opa"), "run", "--server", "--skip-version-check", "--log-level=error", "--addr", server.url, folder)
	server.url = "http://" + server.url + "/v1/data/"
	testenv.Eventually(b, "OPA listens", func() bool {
		resp, err := http.Get(server.url + "remote/none")
		return err == nil && resp.Body.Close() == nil
	})

	all := embedded.Hooks()
	for i, h := range all {
		if all[i].Validator = (remoteHook{server, h}); h.Mutator != nil {
			all[i].Mutator = remoteHook{server, h}
		}
	}
	remote, err := hooks.NewChain(hooks.Options{Hooks: all})
	testenv.Must(b, err)
	decideWith := func(chain model.Admitter) func(int) float64 {
		return func(i int) float64 {
			req := request(i)
			return timed(func() {
				if d := chain.Admit(b.Context(), req); d.Verdict != model.Allow || len(d.Service.Tags) != 4 {
					b.Fatalf("the decision is %+v", d)
				}
			})
		}
	}
	ms := medians(2000, decideWith(embedded), decideWith(remote), func(i int) float64 {
		req := request(i)
		return timed(func() {
			input, _ := hooks.NewInput(req).JSON(nil)
			if result := server.ask("main", input); string(result["deny"]) != "[]" || !bytes.Contains(result["warn"], []byte("team-")) {
				b.Fatalf("the result is %s", result)
			}
		})
	})
	b.ReportMetric(ms[0], "ms")
	b.ReportMetric(ms[1]/ms[0], "times-faster-than-a-call-per-hook")
	b.ReportMetric(ms[2]/ms[0], "times-faster-than-one-call")
}

func (l *lab) check(program, path string) cost {
	return l.run(program, "check", "--config", configFile, "--consul-version", consulVersion, path)
}

func BenchmarkCheckBesideTheRelease(b *testing.B) {
	l := newLab(b)
	release, files := l.release(), l.files(5000)
	cpu := medians(3, func(int) float64 { return l.check(l.program, files).cpu }, func(int) float64 { return l.check(release, files).cpu })
	b.ReportMetric(cpu[0], "cpu-ms")
	b.ReportMetric(cpu[1]/cpu[0], "times-faster")
}

func BenchmarkCheckBesideConftest(b *testing.B) {
	l := newLab(b)
	files := l.files(200)
	folder := l.sameRules(`{"service": service, "source": {"kind": "file"}, "consul": {"version": "` + consulVersion + `"}, "params": PARAMS}`)
	testenv.WriteFile(b, folder+"/service.rego", `package main
		service := object.union(input.service, {"id": input.service.name, "kind": "",
			"checks": [object.union(c, {"id": "service", "type": "ttl"}) | some c in input.service.checks]})`)
	conftest := []string{testenv.Tool(b, "conftest"), "test", "--no-color", "--policy", folder}

	testenv.WriteFile(b, l.dir+"/bad.json", `{"service": `+strings.Replace(definition(0, 80), "shop-", "Shop_", 1)+"}")
	proof, _ := exec.Command(conftest[0], append(conftest[1:], l.dir+"/bad.json")...).CombinedOutput()
	testenv.WantText(b, string(proof), "does not match", "team-t0")

	ms := medians(11,
		func(int) float64 { return l.check(l.program, files).ms },
		func(int) float64 { return l.run(append(conftest, files)...).ms })
	b.ReportMetric(ms[0], "ms")
	b.ReportMetric(ms[1]/ms[0], "times-faster")
}

func BenchmarkCheckOf10000Beside1000(b *testing.B) {
	l := newLab(b)
	var mb [2][]float64
	size := func(i, n int) func(int) float64 {
		files := l.files(n)
		return func(int) float64 {
			spent := l.check(l.program, files)
			mb[i] = append(mb[i], spent.mb)
			return spent.ms
		}
	}
	ms := medians(5, size(0, 1000), size(1, 10_000))
	b.ReportMetric(ms[1], "ms")
	b.ReportMetric(median(mb[1]), "MB")
	b.ReportMetric(ms[1]/ms[0], "times-the-time")
	b.ReportMetric(median(mb[1])/median(mb[0]), "times-the-memory")
}
