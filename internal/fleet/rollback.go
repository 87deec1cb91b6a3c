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
		pointer := c.Pointer
		err := p.publish(ctx, &c, pointer.undoing("it was rolled back by "+p.Name))
		if err == nil {
			return p.awaitRollback(ctx, pointer)
		} else if !errors.Is(err, ErrPreempted) {
			return err
		}
		if c, err = p.Current(ctx, p.Trust); err != nil { // a roll-out has gone on to its next stage
			return err
		} else if c.Pointer.Release.Digest != undone {
			return fmt.Errorf("release %s is no longer the one in force, so nothing was changed", Short(undone))
		}
	}
}

// undoing returns the pointer that rolls p back.
func (p Pointer) undoing(reason string) Pointer {
	return Pointer{
		Release: p.Previous(), Before: p.Before[min(1, len(p.Before)):], Undoes: p.Release.Digest, Reason: cut(reason, maxText),
		Past: p.asPast(),
	}
}

// awaitRollback fails unless every member has left a pointer's release within the timeout.
func (p *Publisher) awaitRollback(ctx context.Context, undone Pointer) error {
	p.Progress("rolling back from release %s to %s", Short(undone.Release.Digest), undone.BackTo())
	return p.AwaitUndone(ctx, undone.Release.Digest)
}

// IsRollingBack reports whether a member still has the release that the pointer has rolled back.
func (c Current) IsRollingBack() bool {
	return c.Pointer.Undoes != "" && slices.ContainsFunc(c.Members, func(m Listed) bool { return m.Release == c.Pointer.Undoes })
}

// AwaitUndone fails unless every member has left a release, whose rollback is published, within the timeout.
func (p *Publisher) AwaitUndone(ctx context.Context, digest string) error {
	if err := p.awaitLeaving(ctx, digest); err != nil {
		return fmt.Errorf("the rollback is published, but %w. See `registrar fleet status`", err)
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
