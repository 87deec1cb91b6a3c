package promises

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/testenv"
)

var (
	commandLine = regexp.MustCompile(`(?m)^  ([a-z]+) `)
	flagLine    = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)(?:\[=true\|false\])?( \S+)?  `)
)

func TestCommandsAndFlags(t *testing.T) {
	var facts []string
	for todo := [][]string{nil}; len(todo) > 0; todo = todo[1:] {
		help, command := run(t, ".", 0, append(todo[0], "--help")...), strings.Join(append([]string{"registrar"}, todo[0]...), " ")
		_, commands, _ := strings.Cut(help, "Available Commands:\n")
		commands, _, _ = strings.Cut(commands, "\n\n")
		for _, sub := range commandLine.FindAllStringSubmatch(commands, -1) {
			if sub[1] != "help" {
				todo = append(todo, strings.Fields(command + " " + sub[1])[1:])
			}
		}
		for _, flag := range flagLine.FindAllStringSubmatch(help, -1) {
			if flag[3] != "" {
				flag[3] = " VALUE"
			}
			if facts = append(facts, command+" "+flag[2]+flag[3]); flag[1] != "" {
				facts = append(facts, command+" "+flag[1]+flag[3])
			}
		}
	}
	wantKept(t, "flags.txt", facts)
}

func TestAConfigurationWithEveryKeyLoads(t *testing.T) {
	_, err := config.Load("testdata/v1/every-key.hcl")
	testenv.Must(t, err)
}

func TestTheShapesOfJSON(t *testing.T) {
	dir, agent := copyOf(t, "v1"), testenv.Consul(t, testenv.AgentOptions{})
	testenv.WriteFile(t, dir+"/services/more.hcl", `service { name = "denied" }`+"\n"+`service { name = "invalid", prot = 1 }`)
	flags := []string{"--config=registrar.hcl", "--consul-addr", agent.Address, "--format=json"}
	outputs := map[string]string{
		"apply":        run(t, dir, 2, append([]string{"apply", "--decision-log=log"}, flags...)...),
		"explain":      run(t, dir, 0, append([]string{"explain", "web", "services/all.hcl"}, flags...)...),
		"version":      run(t, dir, 0, "version", "--format=json"),
		"decision log": "[" + strings.ReplaceAll(strings.TrimSpace(string(testenv.ReadFile(t, dir+"/log"))), "\n", ",") + "]",
	}
	daemon := start(t, dir, append([]string{"run"}, flags...)...)
	testenv.Eventually(t, "it is ready", func() bool {
		status := start(t, dir, "status", "web", "--format=json", "--admin-addr", daemon.Logged(t, "admin"))
		status.Wait()
		outputs["status"] = status.Stdout()
		return strings.Contains(outputs["status"], `"unready": []`) && strings.Contains(outputs["status"], `"state": "synced"`)
	})
	why := append([]string{"why", "--admin-addr", daemon.Logged(t, "admin")}, flags...)
	outputs["why of a refusal"] = run(t, dir, 1, append(why, "denied")...)
	outputs["why of a slip"] = run(t, dir, 2, append(why, "weh")...)
	outputs["hook input"] = string(testenv.ReadFile(t, testenv.Root()+"/policy/input.schema.json"))
	wantKept(t, "json.txt", shapesOf(t, outputs))
}

func shapesOf(t *testing.T, outputs map[string]string) (facts []string) {
	for name, output := range outputs {
		var value any
		if err := json.Unmarshal([]byte(output), &value); err != nil {
			t.Fatalf("%s: %v in %q", name, err, output)
		}
		facts = append(facts, shapeOf(name+": ", value)...)
	}
	return facts
}

// shapeOf gives the path and the type of each value. A schema gives those that it describes.
func shapeOf(path string, value any) (facts []string) {
	switch value := value.(type) {
	case map[string]any:
		for name, inner := range value {
			if name != "description" {
				facts = append(facts, shapeOf(strings.TrimSuffix(path, ".properties")+"."+name, inner)...)
			}
		}
	case []any:
		for _, item := range value {
			facts = append(facts, shapeOf(path+"[]", item)...)
		}
	case nil:
	default:
		if strings.HasPrefix(path, "hook input") {
			return []string{fmt.Sprint(path, " ", value)}
		}
		facts = append(facts, fmt.Sprintf("%s %T", path, value))
	}
	return facts
}
