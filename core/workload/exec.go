package workload

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

const (
	// maxCapturedBytes bounds memory.
	maxCapturedBytes = 64 << 10
	// pipeDelay is how long a finished command's children may keep its output open.
	pipeDelay = 500 * time.Millisecond
)

// HostExecutor is a [core.Executor] that runs commands on this host, as this user,
// without a shell. It keeps Consul's credentials out of their environment. When ctx
// ends it kills the command, on Unix with its whole process group.
type HostExecutor struct {
	// Dir is the working directory. The default is this process's.
	Dir string
	// Stdin is what the command reads.
	Stdin string
}

// Exec implements [core.Executor].
func (h HostExecutor) Exec(ctx context.Context, args []string) ([]byte, int, error) {
	if len(args) == 0 {
		return nil, 0, errors.New("there is no command")
	}
	var output cappedBuffer
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = h.Dir, &output, &output, pipeDelay
	cmd.Env = slices.DeleteFunc(os.Environ(), isCredential)
	if h.Stdin != "" {
		cmd.Stdin = strings.NewReader(h.Stdin)
	}
	cancelWholeGroup(cmd)
	if err := cmd.Run(); cmd.ProcessState == nil {
		return nil, 0, err
	}
	return output, cmd.ProcessState.ExitCode(), ctx.Err()
}

func isCredential(variable string) bool {
	name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
	return name == "REGISTRAR_ADMIN_TOKEN" || name == "NOTIFY_SOCKET" ||
		strings.HasPrefix(name, "CONSUL_") && (strings.Contains(name, "TOKEN") || strings.HasSuffix(name, "_AUTH") || strings.HasSuffix(name, "_KEY"))
}

type cappedBuffer []byte

func (b *cappedBuffer) Write(p []byte) (int, error) {
	*b = append(*b, p[:min(len(p), maxCapturedBytes-len(*b))]...)
	return len(p), nil
}
