package e2e

import (
	"flag"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/internal/testenv"
)

var updateDocs = flag.Bool("update-docs", false, "write what the commands print into the policy manual")

var (
	fencedBlock = regexp.MustCompile("(?ms)^```(\\w+)\n(.*?)^```$")
	fileHeading = regexp.MustCompile(`^# ([\w./-]+\.\w+)\n`)
	hookTime    = regexp.MustCompile(`\([\d.]+[µm]?s\)`)
)

// TestPolicyManual follows each run of pages from the top, in one folder and with one agent.
// A block that starts with "# NAME" is saved as that file, and a console block is run.
func TestPolicyManual(t *testing.T) {
	for _, pages := range [][]string{{"policies.md", "rollout.md"}, {"library.md"}} {
		t.Run(pages[0], func(t *testing.T) {
			agent := testenv.Consul(t, testenv.AgentOptions{})
			p := newProject(t, agent.Address, nil)
			p.usePolicyTools()
			for _, page := range pages {
				followPage(p, agent, filepath.Join(testenv.Root(), "docs", page))
			}
			if pages[0] == "policies.md" {
				rules := p.in("shop-rules")
				rules.shell(rules.workflow())
			}
		})
	}
}

func followPage(p *project, agent *testenv.Agent, path string) {
	t := p.t
	p = p.in(".") // a page's "cd" ends with the page
	written, sessions := string(testenv.ReadFile(t, path)), 0
	actual := fencedBlock.ReplaceAllStringFunc(written, func(block string) string {
		parts := fencedBlock.FindStringSubmatch(block)
		switch heading := fileHeading.FindStringSubmatch(parts[2]); {
		case parts[1] == "console":
			sessions++
			return "```console\n" + replaySession(p, agent, parts[2]) + "```"
		case heading != nil:
			p.write(heading[1], parts[2])
		case parts[1] == "rego" || parts[1] == "hcl":
			t.Errorf("this example names no file, so nothing runs it:\n%s", block)
		}
		return block
	})
	if *updateDocs {
		testenv.WriteFile(t, path, actual)
	} else if diff := cmp.Diff(hookTime.ReplaceAllString(written, ""), hookTime.ReplaceAllString(actual, "")); diff != "" || sessions == 0 {
		t.Errorf("%s, after %d sessions (-page +actual; see -update-docs):\n%s", filepath.Base(path), sessions, diff)
	}
}

// replaySession runs the commands of a console block, and returns the block as it turned out.
func replaySession(p *project, agent *testenv.Agent, session string) (transcript string) {
	status := 0
	for line := range strings.Lines(session) {
		command, ok := strings.CutPrefix(line, "$ ")
		if !ok {
			continue
		}
		if folder, ok := strings.CutPrefix(command, "cd "); ok {
			p.dir = p.path(strings.TrimSpace(folder))
			transcript += line
			continue
		}
		shell := testenv.Start(p.t, p.dir, p.env, "sh", "-c", fmt.Sprintf("exec 2>&1; (exit %d); %s", status, command))
		status = shell.Wait()
		transcript += line + shell.Stdout()
		testenv.Eventually(p.t, "the catalog has caught up", func() bool {
			local, err := agent.Agent().Checks()
			testenv.Must(p.t, err)
			listed, _, err := agent.Health().Node("lab", nil)
			testenv.Must(p.t, err)
			return len(listed) == len(local)+1 // with the node's own
		})
	}
	return transcript
}

func TestLibraryPageListsEveryParameter(t *testing.T) {
	page := string(testenv.ReadFile(t, filepath.Join(testenv.Root(), "docs", "library.md")))
	parameters := strings.Fields(testenv.Run(t, testenv.Root(), nil, testenv.Tool(t, "opa"), "eval", "-f", "raw", "-d", "policies",
		`concat(" ", [$"{name}.{key}" | some name in ["naming", "tags", "meta", "addresses", "checks", "ownership", "routes"]; some key, _ in data.registrar[name].defaults])`))
	if len(parameters) == 0 {
		t.Fatal("the library has no parameters")
	}
	for _, parameter := range parameters {
		name, key, _ := strings.Cut(parameter, ".")
		_, section, _ := strings.Cut(page, "\n## "+name+"\n")
		if section, _, _ = strings.Cut(section, "\n## "); !strings.Contains(section, "| `"+key+"` |") {
			t.Errorf("%s is not described", parameter)
		}
	}
}
