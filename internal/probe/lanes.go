package probe

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/policy-registrar/registrar/core/model"
)

// commandsAtOnce bounds the processes of each lane. A request costs far less, and needs no bound.
const commandsAtOnce = 256

// A command that hung the last time waits among its like, so that it holds up no other.
var soundCommands, hungCommands = semaphore.NewWeighted(commandsAtOnce), semaphore.NewWeighted(commandsAtOnce)

// ask runs a probe in its lane. The wait does not count against its timeout.
func (f *Follower[K]) ask(ctx context.Context, r *run) model.ProbeResult {
	if len(r.probe.Command) > 0 {
		lane := soundCommands
		if r.hung {
			lane = hungCommands
		}
		if err := lane.Acquire(ctx, 1); err != nil {
			return model.ProbeResult{Target: r.probe.Target(), Error: "it was not run"}
		}
		defer lane.Release(1)
	}
	started := time.Now()
	result := f.Prober.Ask(ctx, r.probe)
	r.hung = time.Since(started) >= r.probe.Timeout
	return result
}
