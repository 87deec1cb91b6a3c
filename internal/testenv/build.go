package testenv

import (
	"fmt"
	"os"
	"os/exec"
)

// BuildEnv has every build of the program share one set of compiled packages with the release's.
var BuildEnv = []string{"CGO_ENABLED=0", "GOFLAGS=-trimpath"}

// Build builds registrar as it is released, with more flags for go build.
func Build(path string, flags ...string) error {
	cmd := exec.Command("go", append(append([]string{"build", "-ldflags=-s -w", "-o", path}, flags...), "./cmd/registrar")...)
	cmd.Dir, cmd.Env = Root(), append(os.Environ(), BuildEnv...)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building registrar: %w\n%s", err, output)
	}
	return nil
}
