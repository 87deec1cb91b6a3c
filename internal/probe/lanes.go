package probe

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/policy-registrar/registrar/core/model"
)

const (
	// commandsAtOnce and slowCommandsAtOnce bound the processes, each of which takes a thread. A request needs no bound.
	commandsAtOnce, slowCommandsAtOnce = 256, 2048
	// slowAfter is how long a command may hold up others.
	slowAfter = 200 * time.Millisecond
)

// A command that hung the last time waits among its like. One that begins to hang moves to the slow ones, if there is room.
var (
	soundCommands, hungCommands = semaphore.NewWeighted(commandsAtOnce), semaphore.NewWeighted(commandsAtOnce)
	slowCommands                = semaphore.NewWeighted(slowCommandsAtOnce)
)

// ask runs a probe in its lane. The wait does not count against its timeout.
func (f *Follower[K]) ask(ctx context.Context, r *run) model.ProbeResult {
	if len(r.probe.Command) > 0 {
		leave, err := enterLane(ctx, r.hung)
		if err != nil {
			return model.ProbeResult{Target: r.probe.Target(), Error: "it was not run"}
		}
		defer leave()
	}
	started := time.Now()
	result := f.Prober.Ask(ctx, r.probe)
	r.hung = time.Since(started) >= r.probe.Timeout
	return result
}

func enterLane(ctx context.Context, hungBefore bool) (leave func(), _ error) {
	if hungBefore {
		return func() { hungCommands.Release(1) }, hungCommands.Acquire(ctx, 1)
	}
	if err := soundCommands.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	lane, moved := soundCommands, make(chan struct{})
	move := time.AfterFunc(slowAfter, func() {
		defer close(moved)
		if slowCommands.TryAcquire(1) {
			lane = slowCommands
			soundCommands.Release(1)
		}
	})
	return func() {
		if !move.Stop() {
			<-moved
		}
		lane.Release(1)
	}, nil
}
