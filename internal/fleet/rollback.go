package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/internal/support/backoff"
	"github.com/policy-registrar/registrar/internal/support/text"
)

// CanRollBack says why there is nothing to roll back, or is nil.
func (c Current) CanRollBack() error {
	switch {
	case c.Doubt != nil:
		return fmt.Errorf("%w; check that the key is the fleet's, and if it is, apply the release that you want", c.Doubt)
	case c.Pointer.Release == Ref{}:
		return errors.New("no release is in force")
	}
	return nil
}

// Rollback goes back to the release before. It takes no lock, so it preempts a roll-out, whose next write fails.
func (p *Publisher) Rollback(ctx context.Context, c Current) error {
	undone := c.Pointer.Release.Digest
	for {
		err := p.undo(ctx, &c, "it was rolled back by "+p.Name)
		if !errors.Is(err, ErrPreempted) {
			return err
		}
		if c, err = p.Current(ctx, p.Trust); err != nil { // a roll-out has gone on to its next stage
			return err
		} else if c.Pointer.Release.Digest != undone {
			return fmt.Errorf("release %s is no longer the one in force, so nothing was changed", Short(undone))
		}
	}
}

// undo publishes a rollback, and fails unless every member has left the release within the timeout.
func (p *Publisher) undo(ctx context.Context, c *Current, reason string) error {
	undone := c.Pointer
	next := Pointer{Release: undone.Previous(), Before: undone.Before[min(1, len(undone.Before)):], Undoes: undone.Release.Digest, Reason: cut(reason, maxText)}
	if err := p.publish(ctx, c, next); err != nil {
		return err
	}
	p.Progress("rolling back from release %s to %s", Short(next.Undoes), undone.BackTo())
	if err := p.awaitLeaving(ctx, next.Undoes); err != nil {
		return fmt.Errorf("the rollback is published, but %w. See `registrar fleet status`; "+
			"another rollback would go back one more release", err)
	}
	return nil
}

// awaitLeaving does not wait for members that cannot follow the pointer.
func (p *Publisher) awaitLeaving(ctx context.Context, digest string) error {
	for deadline := time.Now().Add(p.Timeout); ; backoff.Sleep(ctx, pollPause) {
		members, err := p.Members(ctx)
		lagging := slices.DeleteFunc(members, func(m Listed) bool { return m.Release != digest })
		isAwaited := err != nil || slices.ContainsFunc(lagging, func(m Listed) bool { return !m.isStuck() })
		switch {
		case isAwaited && ctx.Err() == nil && time.Now().Before(deadline):
		case err != nil:
			return fmt.Errorf("the members cannot be read: %w", err)
		case len(lagging) > 0:
			return fmt.Errorf("release %s is still in force on %s", Short(digest), Few(text.OfEach(lagging)))
		default:
			return nil
		}
	}
}

// BackTo says in words where a rollback leads.
func (p Pointer) BackTo() string {
	if previous := p.Previous(); previous != (Ref{}) {
		return "release " + Short(previous.Digest)
	}
	return "what each member ran before it"
}

// isStuck reports whether a member says that it cannot follow the pointer, or can say nothing.
func (m Listed) isStuck() bool {
	return m.Down || m.refuses != "" || slices.ContainsFunc(m.Problems, func(problem string) bool { return strings.HasPrefix(problem, releaseProblem) })
}
