package scaffold

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// The projects are built and run in e2e. This keeps what they share with the repository equal.
func TestProjectsCarryTheTestedGlue(t *testing.T) {
	for _, c := range []struct{ language, folder, original string }{
		{"go", "guest", "wasm/guest/*.go"},
		{"rust", "src", "examples/plugins/owners/src/abi.rs"},
		{"assemblyscript", "assembly", "examples/plugins/zone/assembly/abi.ts"},
		{"assemblyscript", "assembly", "examples/plugins/zone/assembly/json.ts"},
	} {
		dir := filepath.Join(t.TempDir(), "tags")
		testenv.Must(t, Write(dir, c.language))
		originals, _ := filepath.Glob(filepath.Join(testenv.Root(), c.original))
		if len(originals) == 0 {
			t.Errorf("%s is missing", c.original)
		}
		for _, original := range originals {
			if strings.HasSuffix(original, "_test.go") {
				continue
			}
			written := testenv.ReadFile(t, filepath.Join(dir, c.folder, filepath.Base(original)))
			if diff := cmp.Diff(string(testenv.ReadFile(t, original)), string(written)); diff != "" {
				t.Errorf("%s:\n%s", original, diff)
			}
		}
	}
}

func TestADraftListsNoWildcardAmongATeamsHosts(t *testing.T) {
	draft := DraftRelease([]model.Service{{Name: "shop-web"}}, nil)
	draft.TakeClaims([]model.Claim{
		{Key: "host */api", Holder: "shop"}, {Key: "host *.example.com", Holder: "shop"}, {Key: "host shop.example.com/cart", Holder: "shop"},
	})
	if len(draft.Shared) > 0 || !slices.Equal(draft.Teams[0].Hosts, []string{"shop.example.com"}) {
		t.Errorf("it shares %q, and the team has the hosts %q", draft.Shared, draft.Teams[0].Hosts)
	}
}
