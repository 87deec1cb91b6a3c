package hookset

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/moby/sys/atomicwriter"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/preview"
)

// warnAbove is the share of moved services, in percent, that is worth a warning whatever the settings.
const warnAbove = 50

// startTime bounds how long a start reads the sources and the providers for the brake.
const startTime = 3 * time.Second

// Services is what the brake needs of a daemon.
type Services interface {
	// IsStarting reports whether Submissions may lack services only because the sources are yet to be judged.
	IsStarting() bool
	Submissions() []model.Submission
	// SubmissionsUnder returns them as they would be under some hooks, at a start.
	// isRead is false if the time ran out before the sources and the providers were read.
	SubmissionsUnder(_ context.Context, _ model.Admitter, within time.Duration) (_ []model.Submission, isRead bool)
	// MassMove is told of hooks that move most of them.
	MassMove(refused bool)
}

// BrakeError refuses hooks that would move too many services. Its JSON is a stored format.
type BrakeError struct {
	Digest string `json:"digest"`
	preview.Moves
}

func (e *BrakeError) Error() string {
	return e.Explain(fmt.Errorf("the new hooks would change %[1]s. That is over brake.max_moved; if it is meant, "+
		"set accept = %[2]q in the brake block, or give --accept %[2]s", e.Moves, e.Digest)).Error()
}

// brake refuses a set that would move too many services, or gives it a warning.
func (r *Loader) brake(ctx context.Context, c config.Config, next *Set, lastGood *lastGoodSet, log hclog.Logger) error {
	settings := c.Hooks.Brake
	if r.Services == nil || next.Digest() == settings.Accept {
		return nil
	}
	percent := min(warnAbove, settings.MovesAllowed())
	var count preview.Moves
	switch before := r.inForce(); {
	case before == nil:
		count = r.movesFromLastGood(ctx, c, next, lastGood, percent)
	case before.Digest() == next.Digest():
	case r.Services.IsStarting():
		count = r.movesAtStart(ctx, before, next, percent)
	default:
		count = preview.CountMoves(ctx, r.Services.Submissions(), before, next, percent)
	}

	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case isBraked(count, settings):
		refusal := &BrakeError{Digest: next.Digest(), Moves: count}
		r.Services.MassMove(true)
		if err := r.LastGood.keepRefusal(refusal); err != nil {
			log.Warn("cannot store that the brake has refused these hooks", "error", err)
		}
		return refusal
	case count.Exceeds(warnAbove) && !count.Unread:
		r.Services.MassMove(false)
		next.Warnings = append(next.Warnings, model.Problem{Warning: true, Message: fmt.Sprintf("these hooks change %s", count)})
	}
	return nil
}

func isBraked(count preview.Moves, settings config.Brake) bool {
	return settings.MovesAllowed() < 100 && count.Exceeds(settings.MovesAllowed())
}

// movesFromLastGood compares a first set with the last good one, or else with what is registered.
func (r *Loader) movesFromLastGood(ctx context.Context, c config.Config, next *Set, lastGood *lastGoodSet, percent int) preview.Moves {
	if c.Hooks.Brake.MovesAllowed() == 100 || r.LastGood.has(next) {
		return preview.Moves{}
	}
	before, err := lastGood.get()
	if err != nil {
		return r.movingEdits(ctx, next)
	}
	if before.Digest() == next.Digest() {
		return preview.Moves{}
	}
	return r.movesAtStart(ctx, before, next, percent)
}

// movingEdits counts nothing that it cannot read, since there are no other hooks to go on with meanwhile.
func (r *Loader) movingEdits(ctx context.Context, next *Set) preview.Moves {
	quiet, err := next.Quiet()
	if err != nil {
		return preview.Moves{}
	}
	defer quiet.Close()
	services, _ := r.Services.SubmissionsUnder(ctx, quiet, startTime)
	return preview.CountMovesByHooks(ctx, services)
}

// movesAtStart lets a refusal that was stored stand, since a source such as Docker may have nothing to show yet.
func (r *Loader) movesAtStart(ctx context.Context, before, next *Set, percent int) preview.Moves {
	if refusal := r.LastGood.refusal(); refusal.Digest == next.Digest() {
		return refusal.Moves
	}
	services, isRead := r.Services.SubmissionsUnder(ctx, before, startTime)
	if !isRead {
		return preview.Moves{Unread: true}
	}
	return preview.CountMoves(ctx, services, before, next, percent)
}

// refusalName is a file beside the last good set, which goes when another set is kept.
const refusalName = "refused.json"

// keepRefusal does nothing without a kept set to fall back on, or if no service could be tried.
func (k *LastGood) keepRefusal(refusal *BrakeError) error {
	if k == nil || k.Kept.IsZero() || refusal.Unread {
		return nil
	}
	content, _ := json.Marshal(refusal) // strings and numbers
	return atomicwriter.WriteFile(k.path(refusalName), content, 0o600)
}

// refusal is zero if none is stored, or if it is damaged.
func (k *LastGood) refusal() (refusal BrakeError) {
	if k == nil {
		return BrakeError{}
	}
	content, _ := os.ReadFile(k.path(refusalName))
	if json.Unmarshal(content, &refusal) != nil {
		return BrakeError{}
	}
	return refusal
}
