package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

const programVariable = "REGISTRAR_TEST_PROGRAM"

// Isolated is a TestMain. It builds registrar and fetches tools, then runs the
// tests again in network, mount and process namespaces of their own. There they
// can reach nothing else, and whatever they start ends with them.
func Isolated(m *testing.M, tools ...string) int {
	if IsolatedProgram() != "" || os.Geteuid() != 0 {
		return m.Run()
	}
	err := runIsolated(tools)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	} else if err != nil {
		fmt.Println(err)
		return 1
	}
	return 0
}

func runIsolated(tools []string) error {
	dir, err := os.MkdirTemp("", "isolated")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	for _, tool := range tools {
		if _, err := FindTool(tool); err != nil {
			return err
		}
	}
	program := filepath.Join(dir, "registrar")
	if err := Build(program); err != nil {
		return err
	}
	const prepare = `ip link set lo up && mount -t tmpfs none /run && exec "$@"`
	cmd := exec.Command("unshare", append([]string{"--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", prepare, "sh"}, os.Args...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), programVariable+"="+program, "TMPDIR="+dir), os.Stdout, os.Stderr
	return cmd.Run()
}

// IsolatedProgram returns the path of registrar inside Isolated's namespaces, and "" outside.
func IsolatedProgram() string { return os.Getenv(programVariable) }

// NeedIsolation skips a test that could not be given namespaces.
func NeedIsolation(t testing.TB) {
	t.Helper()
	if IsolatedProgram() == "" {
		Unavailable(t, "this test starts programs in namespaces of their own, which needs root")
	}
}
