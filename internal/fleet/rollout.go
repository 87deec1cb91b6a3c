package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/support/text"
)

// Rollout says how a release goes out.
type Rollout struct {
	// Stages are rising percentages, of which the last is 100.
	Stages []int
	// Watch is how long each stage is watched once its members have reported. FitWatch lets it grow to what slow checks need.
	Watch    time.Duration
	FitWatch bool
	// HealthPeriod is how often health is read during a watch. It has a default.
	HealthPeriod time.Duration
	// Accept also overrides the brakes, and lets pass what could not be tried.
	SkipSilent, Accept bool
	Catalog            Catalog
	// Note is for the history. It must pass [CheckNote].
	Note string
}

// rollout is one that is under way.
type rollout struct {
	*Publisher
	Rollout
	current Current
	in      *inbox
	// wasCritical has the [digestOf] each instance that was critical before the stage.
	wasCritical map[string]bool
	// recovered is when the last outage of Consul ended.
	recovered time.Time
	// last is what the members had reported at the last look.
	last stageState
}

// LeftBehind is the error of a roll-out that is complete, but for members that cannot take any release just now.
type LeftBehind struct{ Members []MemberError }

func (e *LeftBehind) Error() string {
	var reasons []string
	for _, m := range e.Members {
		reasons = append(reasons, fmt.Sprintf("%s (%s)", Few(m.Members), m.Message))
	}
	return "the release has not reached " + Few(reasons) + "; a member catches up by itself once it is mended"
}

// RolledBack is the error of a roll-out that has undone itself.
type RolledBack struct{ Reason string }

func (e *RolledBack) Error() string { return e.Reason }

// Begin rolls a planned release out from its first stage. It needs the lock.
func (p *Publisher) Begin(ctx context.Context, c Current, ref Ref, plan Plan, r Rollout) error {
	next := Pointer{Release: ref, Accept: r.Accept, Before: c.Pointer.Before, Serial: c.nextSerial(), Note: r.Note, Past: c.Pointer.asPast()}
	if inForce := c.Pointer.Release; inForce.Digest != ref.Digest && inForce != (Ref{}) {
		others := slices.DeleteFunc(slices.Clone(next.Before), func(before Ref) bool { return before.Digest == ref.Digest })
		next.Before = slices.Concat([]Ref{inForce}, others[:min(len(others), keptReleases-2)])
	}
	next.Stage = &Stage{Rollout: next.Serial, First: chooseFirst(plan.rewrites, ref.Digest, sizeOf(r.Stages[0], len(c.Members)))}
	if c.Pointer.Release.Digest == ref.Digest { // those that have it must not go back meanwhile
		r.Stages = []int{100}
	}
	return p.rollOut(ctx, c, next, r)
}

// Resume goes on with the roll-out that is under way, and watches its stage anew. It needs the lock.
func (p *Publisher) Resume(ctx context.Context, c Current, archive []byte, r Rollout) error {
	next := c.Pointer
	if next.Release.URL == "" {
		if err := p.upload(ctx, next.Release, archive); err != nil {
			return err
		}
	}
	next.Accept, next.Note = next.Accept || r.Accept, cmp.Or(r.Note, next.Note)
	r.Stages = append([]int{next.Stage.Percent}, slices.DeleteFunc(slices.Clone(r.Stages), func(percent int) bool { return percent <= next.Stage.Percent })...)
	return p.rollOut(ctx, c, next, r)
}

func (p *Publisher) rollOut(ctx context.Context, c Current, next Pointer, r Rollout) error {
	ro := &rollout{Publisher: p, Rollout: r, current: c, in: &inbox{Fleet: p.Fleet}}
	if err := ro.prepare(ctx, next); err != nil {
		return err
	}
	whileLocked, reached := p.fenced(), 0
	for _, percent := range r.Stages {
		members, err := ro.widen(ctx, &next, percent, reached)
		if err != nil {
			return err
		} else if len(members) == reached {
			continue
		}
		reached = len(members)
		p.outlastLock()
		p.Progress("stage %d%%: %d of %d members (%s)", percent, reached, len(ro.current.Members), Few(text.OfEach(members)))
		err = ro.watchStage(ctx, members)
		if fault, isFault := errors.AsType[*RolledBack](err); isFault {
			fault.Reason = fmt.Sprintf("at the stage of %d%%, %s", percent, fault.Reason)
			if err := ro.undo(ctx, fault.Reason); err != nil {
				return fmt.Errorf("%s; and the rollback is not complete: %w", fault.Reason, err)
			}
		}
		if err != nil {
			return err
		}
	}
	next.Stage = nil
	if err := ro.put(ctx, next); err != nil {
		return err
	}
	if ops, _ := p.removalsOfAllBut(ctx, append([]Ref{next.Release}, next.Before...)); len(ops) > 0 {
		_, _ = p.KV.Do(ctx, append(ops, whileLocked...)...) // or else the next plan deletes them
	}
	if len(ro.last.unable) > 0 && !r.SkipSilent {
		return &LeftBehind{ro.last.unable}
	}
	return nil
}

// prepare makes sure that the token sees every member, and reads what an earlier command knew of the stage.
func (ro *rollout) prepare(ctx context.Context, next Pointer) error {
	if err := ro.in.refresh(ctx, time.Now()); err != nil {
		return err
	}
	if before := ro.in.read(ro.reportKey(publisherName, beforeReport)); before.Serial == next.Stage.Rollout {
		ro.setCritical(before.Report)
	}
	hidden, err := ro.firstLacking(ctx, consulapi.Right{Resource: "node", Access: "read"})
	if hidden != nil && !next.Accept {
		return errors.New(`the token may not read every node, so a member could get the release unwatched. ` +
			`Nothing was changed; give the token node_prefix "" to read, or apply with --accept`)
	}
	return err
}

// widen publishes the stage with a share of the members, unless that adds none to those that it has reached.
func (ro *rollout) widen(ctx context.Context, next *Pointer, percent, reached int) (members []Listed, _ error) {
	err := ro.persist(ctx, func() (err error) {
		ro.current.Members, err = ro.Members(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	next.Stage = new(next.Stage.widened(percent, next.Release.Digest, ro.current.Members))
	if members = next.reached(ro.current.Members); len(members) == reached {
		return members, nil
	}
	// What is critical in a stage that is resumed may be the release's doing.
	if isResumed := reached == 0 && ro.current.Pointer.Stage != nil; !isResumed {
		if err := ro.noteCritical(ctx, next.Stage, members); err != nil {
			return nil, err
		}
	}
	return members, ro.put(ctx, *next)
}

// undo is a rollback that outlasts an outage.
func (ro *rollout) undo(ctx context.Context, reason string) error {
	undone := ro.current.Pointer
	if err := ro.put(ctx, undone.undoing(reason)); err != nil {
		return err
	}
	return ro.awaitRollback(ctx, undone)
}

// Few lists the first of some names, and counts the rest.
func Few(names []string) string {
	const shown = 3
	if len(names) <= shown+1 {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
