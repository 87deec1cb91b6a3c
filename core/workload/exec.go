package workload

import (
	"context"

	"github.com/policy-registrar/registrar/internal/support/command"
)

// maxCapturedBytes bounds memory.
const maxCapturedBytes = 64 << 10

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
	var output cappedBuffer
	status, err := command.Command{Args: args, Dir: h.Dir, Stdin: h.Stdin, Stdout: &output, Stderr: &output}.Run(ctx)
	return output, status, err
}

type cappedBuffer []byte

func (b *cappedBuffer) Write(p []byte) (int, error) {
	*b = append(*b, p[:min(len(p), maxCapturedBytes-len(*b))]...)
	return len(p), nil
}
