package fleet

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/backoff"
)

// outageLimit is how long a roll-out waits for Consul to return.
const outageLimit = 10 * time.Minute

var outageRetry = backoff.Policy{First: 200 * time.Millisecond, Limit: 2 * time.Second}

// persist repeats a call to Consul until it works, since a roll-out that gave up would leave its stage unwatched.
func (ro *rollout) persist(ctx context.Context, call func() error) error {
	began := time.Now()
	for failures := 0; ; failures++ {
		err := call()
		switch {
		case err == nil && failures > 0:
			ro.Progress("  Consul answers again")
			ro.recovered = time.Now()
			return nil
		case err == nil || errors.Is(err, ErrPreempted) || ctx.Err() != nil:
			return err
		case errors.Is(err, model.ErrRefused) && ro.current.Pointer.Stage == nil: // there is nothing to watch yet
			return err
		case time.Since(began) > outageLimit:
			return fmt.Errorf("no answer from Consul for %s, so the stage stays as it is. "+
				"Run the command again to go on, or run `registrar fleet rollback`: %w", outageLimit, err)
		case failures == 0:
			ro.Progress("  waiting for Consul: %s", err)
		}
		backoff.Sleep(ctx, outageRetry.After(failures+1))
	}
}

// put publishes a pointer through an outage. A write whose answer was lost may have been made.
func (ro *rollout) put(ctx context.Context, next Pointer) error {
	isRepeated := false
	return ro.persist(ctx, func() error {
		err := ro.publish(ctx, &ro.current, next)
		if !isRepeated || !errors.Is(err, ErrPreempted) {
			isRepeated = true
			return err
		}
		now, err := ro.Current(ctx, ro.Trust)
		if err != nil {
			return err
		}
		stored := now.Pointer
		if stored.Release != next.Release || stored.Undoes != next.Undoes || !reflect.DeepEqual(stored.Stage, next.Stage) {
			return ErrPreempted
		}
		ro.current = now
		return nil
	})
}
