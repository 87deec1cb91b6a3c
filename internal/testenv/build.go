package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// BuildEnv has every build of the program share one set of compiled packages with the release's.
var BuildEnv = []string{"CGO_ENABLED=0", "GOFLAGS=" + usersFlags() + " -trimpath"}

func usersFlags() string {
	flags, _ := exec.Command("go", "env", "GOFLAGS").Output() // without Go, the build says so
	return strings.TrimSpace(string(flags))
}

// Build builds registrar as it is released, with more flags for go build.
func Build(path string, flags ...string) error {
	cmd := exec.Command("go", append(append([]string{"build", "-ldflags=-s -w", "-o", path}, flags...), "./cmd/registrar")...)
	cmd.Dir, cmd.Env = Root(), append(os.Environ(), BuildEnv...)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building registrar: %w\n%s", err, output)
	}
	return nil
}

// WithProgram is a TestMain. It builds registrar in a folder of its own, and sets path to it.
func WithProgram(m *testing.M, path *string) int {
	dir, err := os.MkdirTemp("", "registrar")
	if err == nil {
		defer func() { _ = os.RemoveAll(dir) }()
		*path = filepath.Join(dir, "bin", "registrar")
		err = Build(*path)
	}
	if err != nil {
		fmt.Println(err)
		return 1
	}
	return m.Run()
}
