// Package promises holds every change to what has been released. Its fixtures only
// grow: -record adds what is new, and never changes or removes what is there.
package promises

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

const module = "github.com/policy-registrar/registrar"

var (
	record = flag.Bool("record", false, "add what is new to the fixtures, which makes it a promise")
	binary string
)

func TestMain(m *testing.M) { os.Exit(testenv.WithProgram(m, &binary)) }

// wantKept compares facts, one to a line, with a fixture.
func wantKept(t *testing.T, name string, facts []string) {
	t.Helper()
	path := filepath.Join("testdata", name)
	content, _ := os.ReadFile(path)
	promised := strings.FieldsFunc(string(content), func(r rune) bool { return r == '\n' })
	for _, fact := range promised {
		if !slices.Contains(facts, fact) {
			t.Errorf("a promise is broken: %s", fact)
		}
	}
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(promised, facts))))
	if *record {
		testenv.WriteFile(t, path, fmt.Sprintln(strings.Join(all, "\n")))
		return
	}
	for _, fact := range all {
		if !slices.Contains(promised, fact) {
			t.Errorf("not in %s; run this test with -record to promise it: %s", path, fact)
		}
	}
}

// run runs the program in dir, and returns its standard output.
func run(t *testing.T, dir string, status int, args ...string) string {
	t.Helper()
	process := start(t, dir, args...)
	if got := process.Wait(); got != status {
		t.Fatalf("registrar %v ended with %d, not %d", args, got, status)
	}
	return process.Stdout()
}

func start(t *testing.T, dir string, args ...string) *testenv.Process {
	return testenv.Start(t, dir, []string{"XDG_CACHE_HOME=" + t.TempDir(), "CONSUL_HTTP_ADDR=unix://no-agent"}, append([]string{binary}, args...)...)
}

// copyOf returns a copy of one version's fixtures.
func copyOf(t *testing.T, version string) string {
	dir := t.TempDir()
	testenv.Must(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", version))))
	return dir
}
