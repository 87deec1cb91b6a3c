package store

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func written(t *testing.T, format int) string {
	path := filepath.Join(t.TempDir(), "new", "test.db")
	s, _, err := Open[string](path, format, hclog.NewNullLogger())
	testenv.Must(t, err)
	for _, err := range []error{s.Put("a", "kept"), s.Put("b", "deleted"), s.Delete("b"), s.Close()} {
		testenv.Must(t, err)
	}
	return path
}

func TestRecordsSurviveAndTheFileIsPrivateAndLocked(t *testing.T) {
	path := written(t, 1)
	s, records, err := Open[string](path, 1, hclog.NewNullLogger())
	testenv.Must(t, err)
	defer func() { _ = s.Close() }()
	if info, _ := os.Stat(path); !maps.Equal(records, map[string]string{"a": "kept"}) || info.Mode().Perm() != 0o600 {
		t.Errorf("got %v with mode %s", records, info.Mode())
	}
	_, _, err = Open[string](path, 1, hclog.NewNullLogger())
	testenv.WantError(t, err, "in use")
}

func TestANewerFormatIsLeftAlone(t *testing.T) {
	_, _, err := Open[string](written(t, 2), 1, hclog.NewNullLogger())
	testenv.WantError(t, err, "newer registrar")
}

func TestADamagedFileIsSetAside(t *testing.T) {
	pages := 2 * os.Getpagesize()
	for name, damage := range map[string]func([]byte) []byte{
		"overwritten": func(data []byte) []byte { return bytes.Repeat([]byte("x"), len(data)) },
		"cut off":     func(data []byte) []byte { return data[:pages] },
		"bad pages": func(data []byte) []byte {
			return slices.Concat(data[:pages], bytes.Repeat([]byte{0xff}, len(data)-pages))
		},
		"bad record": func(data []byte) []byte { return bytes.ReplaceAll(data, []byte(`"kept"`), []byte(`{kept"`)) },
	} {
		path := written(t, 1)
		testenv.WriteFile(t, path, string(damage(testenv.ReadFile(t, path))))
		var log bytes.Buffer
		s, records, err := Open[string](path, 1, hclog.New(&hclog.LoggerOptions{Output: &log}))
		if aside, _ := filepath.Glob(path + ".damaged-*"); err != nil || len(records) > 0 || len(aside) != 1 {
			t.Fatalf("%s: %v, %v, %q", name, records, err, aside)
		}
		testenv.WantText(t, log.String(), "set aside")
		testenv.Must(t, s.Close())
	}
}

func TestAFileThatCannotBeOpenedIsNotDamage(t *testing.T) {
	dir := t.TempDir()
	_, _, err := Open[string](dir, 1, hclog.NewNullLogger())
	testenv.WantError(t, err, "is a directory")
}
