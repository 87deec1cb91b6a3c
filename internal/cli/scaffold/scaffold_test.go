package scaffold

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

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
