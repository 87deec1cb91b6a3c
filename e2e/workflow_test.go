package e2e

import (
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// in returns the project in one of its folders.
func (p *project) in(folder string) *project {
	return &project{t: p.t, dir: p.path(folder), env: slices.Clone(p.env)}
}

// usePolicyTools lets scripts call registrar, opa and regal by their names.
func (p *project) usePolicyTools() {
	path := strings.Replace(testenv.PathWith(p.t, "opa", "regal"), "PATH=", "PATH="+filepath.Dir(binary)+":", 1)
	p.env = append(p.env, path, "REGAL_DISABLE_VERSION_CHECK=true", "GITHUB_STEP_SUMMARY=")
}

// shell returns the output of a script that must succeed.
func (p *project) shell(script string) string {
	p.t.Helper()
	return testenv.Run(p.t, p.dir, p.env, "sh", "-ec", script)
}

// workflow lints the CI file of a new project, and returns its commands, but for those that install a tool.
func (p *project) workflow() (script string) {
	p.t.Helper()
	const file = ".github/workflows/test.yml"
	testenv.Run(p.t, p.dir, nil, testenv.Tool(p.t, "actionlint"), file)
	var workflow struct {
		Jobs map[string]struct{ Steps []struct{ Name, Run string } }
	}
	testenv.Must(p.t, yaml.Unmarshal(testenv.ReadFile(p.t, p.path(file)), &workflow))
	for _, step := range workflow.Jobs["test"].Steps {
		if step.Run != "" && !strings.HasPrefix(step.Name, "Install") {
			script += step.Run + "\n"
		}
	}
	testenv.WantText(p.t, script, "registrar test")
	return script
}
