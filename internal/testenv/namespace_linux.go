package testenv

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

const programVariable = "REGISTRAR_TEST_PROGRAM"

// errNotIsolated is why Isolated runs the tests without namespaces.
var errNotIsolated = errors.New("TestMain does not call Isolated")

// Isolated is a TestMain. It builds registrar and fetches tools, then runs the
// tests again in network, mount and process namespaces of their own. There they
// can reach nothing else, and whatever they start ends with them.
// Where there can be no namespaces, the tests run here, and NeedIsolation says why.
func Isolated(m *testing.M, tools ...string) int {
	if IsolatedProgram() != "" {
		return m.Run()
	}
	space, err := newNamespaces()
	if err != nil {
		errNotIsolated = err
		return m.Run()
	}
	for _, tool := range tools {
		// There is no network inside. The test that asks for a missing tool reports this failure.
		_, _ = FindTool(tool)
	}
	err = space.runTests()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	} else if err != nil {
		fmt.Println(err)
		return 1
	}
	return 0
}

// namespaces has the paths of the programs that set them up.
type namespaces struct{ unshare, ip, mount string }

// newNamespaces tries them out, since root in a container may be refused.
func newNamespaces() (*namespaces, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("that needs root")
	}
	unshare, unshareErr := FindTool("unshare")
	ip, ipErr := FindTool("ip")
	mount, mountErr := FindTool("mount")
	if err := errors.Join(unshareErr, ipErr, mountErr); err != nil {
		return nil, err
	}
	n := &namespaces{unshare: unshare, ip: ip, mount: mount}
	if output, err := n.command("true").CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%s (%w)", bytes.TrimSpace(output), err)
	}
	return n, nil
}

func (n *namespaces) command(args ...string) *exec.Cmd {
	// The shell stays as process 1, which must reap orphans: Patroni waits for ever on a PostgreSQL that is a zombie.
	const prepare = `ip link set lo up && mount -t tmpfs none /run && "$@"; exit $?`
	cmd := exec.Command(n.unshare, "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", prepare, "sh")
	cmd.Args = append(cmd.Args, args...)
	cmd.Env = append(os.Environ(), pathWith([]string{n.ip, n.mount}), offlineVariable+"=1")
	return cmd
}

func (n *namespaces) runTests() error {
	dir, err := os.MkdirTemp("", "isolated")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	// It becomes TMPDIR, in which a program that runs as another user must reach its own folder.
	if err := os.Chmod(dir, 0o711); err != nil {
		return err
	}
	program := filepath.Join(dir, "registrar")
	if err := Build(program); err != nil {
		return err
	}
	cmd := n.command(os.Args...)
	cmd.Env = append(cmd.Env, programVariable+"="+program, "TMPDIR="+dir)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}

// IsolatedProgram returns the path of registrar inside Isolated's namespaces, and "" outside.
func IsolatedProgram() string { return os.Getenv(programVariable) }

// NeedIsolation skips a test that could not be given namespaces, or fails it in CI.
func NeedIsolation(t testing.TB) {
	t.Helper()
	if IsolatedProgram() == "" {
		Unavailable(t, "programs cannot be started in namespaces of their own: "+errNotIsolated.Error())
	}
}
