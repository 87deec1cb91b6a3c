package cases

import (
	"os"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func FuzzCases(f *testing.F) {
	f.Add(`case "one" {
		service    = { name = "web", port = 80, tags = ["a"] }
		registered = { name = "web" }
		others     = [{ name = "db" }]
		source     = { kind = "docker" }
		verdict    = "allow"
		claims     = { a = "b" }
		result     = { tags = ["a"] }
	}`)
	path := f.TempDir() + "/a_test.hcl"
	f.Fuzz(func(t *testing.T, content string) {
		if strings.Contains(content, "file") {
			t.Skip("it could name any file of the machine")
		}
		testenv.Must(t, os.WriteFile(path, []byte(content), 0o600))
		if loaded, _, err := Load(path); err != nil && (len(loaded) > 0 || !strings.Contains(err.Error(), path)) {
			t.Errorf("%d cases, and an error that should name the file: %v", len(loaded), err)
		}
	})
}
