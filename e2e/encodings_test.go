package e2e

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// Each file starts with a comment where it can, which a misread line end would stretch over the rest.
var filesOfEveryKind = map[string]string{
	"r.hcl":           "# ours\npolicy_paths = [\"p\"]\n",
	"p/shop.rego":     "# ours\npackage registrar.shop\n# why\ndeny contains data.why if input.service.name in data.org.blocked\n",
	"p/org/data.yaml": "# ours\nblocked:\n  - web\n",
	"p/data.json":     "{\n\"why\": \"fermé\"\n}\n",
	"p/shop_test.hcl": "# ours\ncase \"web\" {\nservice = { name = \"web\" }\nverdict = \"deny\"\nmessages = [\"fermé\"]\n}\n",
	"web.hcl":         "# ours\nservice { name = \"web\" }\n",
	"job.json":        "{\"Job\": {\"ID\": \"j\",\n\"TaskGroups\": [{\"Name\": \"g\", \"Services\": [{\"Name\": \"web\"}]}]}}\n",
}

func inUTF16(t *testing.T, content string, bom unicode.BOMPolicy) string {
	encoded, err := unicode.UTF16(unicode.LittleEndian, bom).NewEncoder().String(strings.ReplaceAll(content, "\n", "\r\n"))
	testenv.Must(t, err)
	return encoded
}

func TestEveryFileAsEditorsSaveIt(t *testing.T) {
	t.Parallel()
	for name, save := range map[string]func(string) string{
		"CR":         func(s string) string { return strings.ReplaceAll(s, "\n", "\r") },
		"Notepad":    func(s string) string { return "\ufeff" + strings.ReplaceAll(s, "\n", "\r\n") },
		"PowerShell": func(s string) string { return inUTF16(t, s, unicode.UseBOM) },
	} {
		t.Run(name, func(t *testing.T) {
			p := newProject(t, "", nil)
			for file, content := range filesOfEveryKind {
				p.write(file, save(content))
			}
			testenv.WantText(t, p.run(1, "check", "--config=r.hcl", "web.hcl"), "shop: fermé")
			testenv.WantText(t, p.run(1, "check", "--config=r.hcl", "--nomad", "job.json"), "shop: fermé")
			testenv.WantText(t, p.run(0, "test", "--config=r.hcl"), "1 passed")
		})
	}
}

func TestUTF16WithoutItsMarkIsNamed(t *testing.T) {
	t.Parallel()
	commands := map[string][]string{"web.hcl": {"check", "web.hcl"}, "job.json": {"check", "--nomad", "job.json"}}
	for file, content := range filesOfEveryKind {
		p := newProject(t, "", filesOfEveryKind)
		p.write(file, inUTF16(t, content, unicode.IgnoreBOM))
		command := commands[file]
		if command == nil {
			command = []string{"test"}
		}
		testenv.WantText(t, p.run(2, append(command, "--config=r.hcl")...), file+":1: ", "UTF-16 with a byte order mark")
	}
}
