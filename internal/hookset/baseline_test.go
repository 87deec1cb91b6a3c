package hookset

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestEachBaselineAppliesToItsOwnHooks(t *testing.T) {
	folderKnowing := func(name string) string {
		dir := t.TempDir()
		testenv.WriteFile(t, dir+"/registrar.hcl", "policy_paths = [\"rule.rego\"]\npolicy \"rule\" { mode = \"ratchet\" }")
		testenv.WriteFile(t, dir+"/rule.rego", "package registrar.rule\ndeny contains \"no\" if input.service.port == 0")
		testenv.WriteFile(t, dir+"/baseline.hcl", `baseline { version = 1 service "`+name+`" { known "rule" { message = "no" } } }`)
		return dir
	}
	c, err := config.Load(folderKnowing("of-node") + "/registrar.hcl")
	testenv.Must(t, err)
	dir := folderKnowing("of-release")
	release, err := LoadRelease(t.Context(), c, dir, hclog.NewNullLogger())
	testenv.Must(t, err)
	defer release.Close()
	if !slices.Contains(release.Files, filepath.Join(dir, "baseline.hcl")) {
		t.Errorf("the release's files are %q", release.Files)
	}
	set, err := (&Loader{Release: release}).Load(t.Context(), c, hclog.NewNullLogger())
	testenv.Must(t, err)
	defer set.Close()

	for name, deniedBy := range map[string]string{"of-node": "fleet/rule", "of-release": "rule"} {
		d := set.Admit(t.Context(), model.Request{Service: model.Service{Name: name}.WithDefaults()})
		if len(d.Denials) != 1 || d.Denials[0].Hook != deniedBy {
			t.Errorf("%s has the denials %v", name, d.Denials)
		}
	}

	testenv.WriteFile(t, dir+"/baseline.hcl", "baseline {")
	_, err = LoadRelease(t.Context(), c, dir, hclog.NewNullLogger())
	testenv.WantError(t, err, "baseline.hcl:1: ")
}
