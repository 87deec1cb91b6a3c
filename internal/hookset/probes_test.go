package hookset

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/fleet/release"
	"github.com/policy-registrar/registrar/internal/support/text"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestAMemberAndItsReleaseMayReadEachOthersProbes(t *testing.T) {
	folder := func(defines, reads string) string {
		dir := t.TempDir()
		testenv.WriteFile(t, filepath.Join(dir, release.ConfigFile), `probe "`+defines+`" {
			services = ["db"]
			http     = "http://{address}/"
		}
		policy "tags" { params = { from_probe = { `+reads+` = { "200" = "up" } } } }`)
		return dir
	}
	wantWarning := func(got []model.Problem, want string) {
		t.Helper()
		if all := strings.Join(text.OfEach(got), "\n"); all != want {
			t.Errorf("got %q; want %q", all, want)
		}
	}
	c, err := config.Load(filepath.Join(folder("lag", "role"), release.ConfigFile))
	testenv.Must(t, err)
	c.Fleet = &fleet.Settings{}
	set, err := new(Loader).Load(t.Context(), c, hclog.NewNullLogger())
	testenv.Must(t, err)
	t.Cleanup(set.Close)
	wantWarning(set.Warnings, "")

	const unknown = `params: policy "tags" reads the probe "role", which no probe block defines`
	for _, tc := range []struct{ defines, reads, ofRelease, ofMember string }{
		{"state", "lag", "", unknown},
		{"roles", "role", unknown + `; did you mean "roles"?`, unknown + `; did you mean "roles"?`},
		{"role", "lag", "", ""},
	} {
		r, err := LoadRelease(t.Context(), c, folder(tc.defines, tc.reads), hclog.NewNullLogger())
		testenv.Must(t, err)
		t.Cleanup(r.Close)
		set, err = set.With(r)
		testenv.Must(t, err)
		t.Cleanup(set.Close)
		wantWarning(r.Warnings, tc.ofRelease)
		wantWarning(set.Warnings, tc.ofMember)
	}
}
