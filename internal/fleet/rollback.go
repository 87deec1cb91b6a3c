package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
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

// undo publishes a rollback, and waits a while for the members that are running.
func (p *Publisher) undo(ctx context.Context, c *Current, reason string) error {
	undone := c.Pointer
	next := Pointer{Release: undone.Previous(), Before: undone.Before[min(1, len(undone.Before)):], Undoes: undone.Release.Digest, Reason: cut(reason, maxText)}
	if err := p.publish(ctx, c, next); err != nil {
		return err
	}
	p.Progress("rolling back from release %s to %s", Short(next.Undoes), undone.BackTo())
	for deadline := time.Now().Add(p.Timeout); Sleep(ctx, pollPause); {
		members, err := p.Members(ctx)
		lagging := slices.DeleteFunc(members, func(m Listed) bool { return m.Release != next.Undoes })
		isAwaited := slices.ContainsFunc(lagging, func(m Listed) bool { return !m.isStuck() })
		if err == nil && isAwaited && time.Now().Before(deadline) {
			continue
		}
		if len(lagging) > 0 {
			p.Progress("  still on release %s: %s; see `registrar fleet status`", Short(next.Undoes), Few(namesOf(lagging)))
		}
		break
	}
	return nil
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
