package cases

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAMistypedCallerIsNamedInTheFilesOwnTerms(t *testing.T) {
	for caller, want := range map[string]string{
		`{ token = { roles = "shop" } }`: "caller.token.roles must be a list",
		`{ token = "secret" }`:           "caller.token must be an object",
		`{ uid = "0" }`:                  "caller.uid must be a whole number",
	} {
		path := filepath.Join(t.TempDir(), "a"+Suffix)
		text := "case \"a\" {\nservice = { name = \"a\" }\nverdict = \"allow\"\ncaller = " + caller + "\n}\n"
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, _, err := Load(path); err == nil || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", caller, err, want)
		}
	}
}
