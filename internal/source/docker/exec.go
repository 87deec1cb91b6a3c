package docker

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/client"

	"github.com/policy-registrar/registrar/core/model"
)

const (
	maxOutputBytes = 64 << 10
	// exitPoll is the wait for the engine to record the status of a command whose output has ended.
	exitPoll = 10 * time.Millisecond
)

// running is one run of a container, as a model.Executor and a model.Restarter.
// Each run is a different value, which tells the monitor that it has started anew.
type running struct {
	source        *Source
	id, startedAt string
}

// execKey names a command that timed out, and may still be running.
type execKey struct{ container, command string }

func (r running) Restart(ctx context.Context, _ string) error {
	_, err := r.source.engine.Load().ContainerRestart(ctx, r.id, client.ContainerRestartOptions{})
	return err
}

// Exec has no result if it loses the engine, which says nothing of the container.
func (r running) Exec(ctx context.Context, args []string) ([]byte, int, error) {
	output, status, err := r.exec(ctx, args)
	if _, broken := errors.AsType[*net.OpError](err); broken || client.IsErrConnectionFailed(err) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.Join(model.ErrUnavailable, err)
	}
	return output, status, err
}

func (r running) exec(ctx context.Context, args []string) ([]byte, int, error) {
	// Docker cannot stop a command, so hung ones would pile up in the container.
	engine, key := r.source.engine.Load(), execKey{r.id, strings.Join(args, "\x00")}
	if hung, ok := r.source.execs.Load(key); ok {
		if state, err := engine.ExecInspect(ctx, hung.(string), client.ExecInspectOptions{}); err != nil && !errdefs.IsNotFound(err) {
			return nil, 0, err
		} else if state.Running {
			return nil, 0, errors.New("the command timed out earlier and is still running")
		}
		r.source.execs.Delete(key)
	}

	created, err := engine.ExecCreate(ctx, r.id, client.ExecCreateOptions{Cmd: args, AttachStdout: true, AttachStderr: true})
	if err != nil {
		return nil, 0, err
	}
	output, status, err := r.await(ctx, created.ID)
	if ctx.Err() != nil {
		r.source.execs.Store(key, created.ID)
	}
	return output, status, err
}

func (r running) await(ctx context.Context, execID string) ([]byte, int, error) {
	attached, err := r.source.engine.Load().ExecAttach(ctx, execID, client.ExecAttachOptions{})
	if err != nil {
		return nil, 0, err
	}
	defer attached.Close()
	defer context.AfterFunc(ctx, attached.Close)()
	var output bytes.Buffer
	// Output that is cut short, here or by the engine, does not change the status.
	_, _ = stdcopy.StdCopy(&output, &output, io.LimitReader(attached.Reader, maxOutputBytes))
	_, _ = io.Copy(io.Discard, attached.Reader)

	for {
		state, err := r.source.engine.Load().ExecInspect(ctx, execID, client.ExecInspectOptions{})
		if err != nil || !state.Running {
			return output.Bytes(), state.ExitCode, err
		}
		time.Sleep(exitPoll)
	}
}
