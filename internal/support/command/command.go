// Package command runs the programs of script checks, probes and watches.
package command

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// pipeDelay is how long a finished command's children may keep its output open.
const pipeDelay = 500 * time.Millisecond

// Command is run on this host, as this user, without a shell, and without Consul's credentials in its environment.
type Command struct {
	Args []string
	// Dir is the working directory. The default is this process's.
	Dir   string
	Stdin string
	// What goes to a nil writer is dropped.
	Stdout, Stderr io.Writer
	// LeavesNothing also kills, on Unix, what is left of its process group once it has ended by itself.
	LeavesNothing bool
}

// Run returns the exit status, which is -1 after a signal. When ctx ends it kills the command, on Unix with its whole process group.
func (c Command) Run(ctx context.Context) (status int, _ error) {
	if len(c.Args) == 0 {
		return 0, errors.New("there is no command")
	}
	cmd := exec.CommandContext(ctx, c.Args[0], c.Args[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = c.Dir, c.Stdout, c.Stderr, pipeDelay
	cmd.Env = slices.DeleteFunc(os.Environ(), isCredential)
	if c.Stdin != "" {
		cmd.Stdin = strings.NewReader(c.Stdin)
	}
	cancelWholeGroup(cmd)
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 0, err
	}
	if c.LeavesNothing {
		_ = cmd.Cancel() // most leave nothing to kill
	}
	return cmd.ProcessState.ExitCode(), ctx.Err()
}

func isCredential(variable string) bool {
	name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
	return name == "REGISTRAR_ADMIN_TOKEN" || name == "NOTIFY_SOCKET" ||
		strings.HasPrefix(name, "CONSUL_") && (strings.Contains(name, "TOKEN") || strings.HasSuffix(name, "_AUTH") || strings.HasSuffix(name, "_KEY"))
}
