package e2e

import (
	"path/filepath"
	"regexp"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestTheReadmesExample(t *testing.T) {
	readme := testenv.ReadFile(t, filepath.Join(testenv.Root(), "README.md"))
	example := regexp.MustCompile("(?s)```rego\n(.*?)```\n\n```console\n\\$ registrar check --policy shop.rego services/\n(.*?)```").FindSubmatch(readme)
	if example == nil {
		t.Fatal("the README has no such example")
	}
	p := newProject(t, "", map[string]string{
		"shop.rego":        string(example[1]),
		"services/db.hcl":  `service { name = "db" }`,
		"services/web.hcl": `service { name = "web", address = "10.0.0.5", tags = ["public"], meta { team = "shop" } }`,
	})
	if got := p.run(1, "check", "--policy", "shop.rego", "services/"); got != string(example[2]) {
		t.Errorf("the README shows\n%s", example[2])
	}
}
