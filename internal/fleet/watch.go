package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/support/backoff"
	"github.com/policy-registrar/registrar/internal/support/text"
)

// queueLimit is how long after a watch a stage waits for its members' own writes. Thousands may take minutes on one agent.
const queueLimit = 10 * time.Minute

// stageState is what the members of a stage have reported so far.
type stageState struct {
	inForce int
	silent  []Listed
	// damage says why a report of a silent member cannot be read.
	damage string
	// unable are those that cannot take any release just now.
	unable []MemberError
	// tried and untried are the rewritten instances that were not critical before, each with its node.
	tried, untried []Watched
	// failsWithin is how long the checks of a changed instance may take to fail.
	failsWithin time.Duration
}

// watchStage returns a RolledBack if the release has done harm to the members of a stage, or could not be tried there.
func (ro *rollout) watchStage(ctx context.Context, members []Listed) error {
	s, err := ro.awaitReports(ctx, members)
	if err != nil {
		return err
	}
	spells := newSpells()
	for changed, isChecked := time.Now(), false; ; backoff.Sleep(ctx, pollPause) {
		earlier := s
		if s, err = ro.readStage(ctx, members, changed.Add(ro.watchTime(s))); err != nil {
			return err
		} else if err := ro.haltFor(s); err != nil {
			return err
		}
		if s.inForce > earlier.inForce || len(s.untried) < len(earlier.untried) { // each instance gets a whole watch
			changed, isChecked = time.Now(), false
		}
		if err := ro.noteSpells(ctx, spells, s.tried); err != nil {
			return err
		}
		// After an outage an agent sends the health that it has held back at its member's next heartbeat.
		watchEnds := later(changed.Add(ro.watchTime(s)), ro.recovered.Add(heartbeatPeriod))
		if time.Now().Before(watchEnds) {
			isChecked = false
			continue
		}
		if !isChecked {
			if err := ro.checkHealth(ctx, s.tried, spells.long); err != nil {
				return err
			}
			isChecked = true
		}
		switch {
		case ro.recovered.After(watchEnds): // the check itself has met an outage
		case len(s.untried) == 0:
			return nil
		case slices.ContainsFunc(s.untried, isQueued) && time.Since(watchEnds) < queueLimit:
		case ro.current.Pointer.Accept:
			ro.Progress("  not tried, and accepted: %s", Few(text.OfEach(s.untried)))
			return nil
		case time.Since(watchEnds) > ro.Timeout && !slices.ContainsFunc(s.untried, awaitsClient):
			return &RolledBack{fmt.Sprintf("the release could not be tried on %s: their members could not write their new tags, meta "+
				"and weights. `registrar status` there says why. Mend that, or apply it with --accept", Few(text.OfEach(s.untried)))}
		case time.Since(watchEnds) > ro.Timeout:
			return &RolledBack{fmt.Sprintf("the release could not be tried on %s: it changes how they are reached or checked, "+
				"and they have not registered again. Give their clients a longer --timeout, or apply it with --accept",
				Few(text.OfEach(s.untried)))}
		}
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (ro *rollout) watchTime(s stageState) time.Duration {
	if ro.FitWatch {
		return max(ro.Watch, s.failsWithin)
	}
	return ro.Watch
}

// awaitReports waits for the members that are running, and says how the watch begins.
func (ro *rollout) awaitReports(ctx context.Context, members []Listed) (stageState, error) {
	for began := time.Now(); ; backoff.Sleep(ctx, pollPause) {
		s, err := ro.readStage(ctx, members, began.Add(ro.Timeout))
		if err != nil {
			return s, err
		}
		// An outage may have made a member look down.
		isAwaited := func(m Listed) bool { return !m.Down || !ro.recovered.IsZero() }
		if slices.ContainsFunc(s.silent, isAwaited) && time.Since(later(began, ro.recovered)) < ro.Timeout {
			continue
		} else if err := ro.haltFor(s); err != nil {
			return s, err
		}
		if len(s.silent) > 0 {
			ro.Progress("  going on without %s", Few(text.OfEach(s.silent)))
		}
		for _, e := range s.unable {
			ro.Progress("  going on without %s: %s", Few(e.Members), e.Message)
		}
		ro.Progress("  in force on %d after %s; watching for %s", s.inForce, time.Since(began).Round(100*time.Millisecond), ro.watchTime(s))
		if s.failsWithin > ro.watchTime(s) {
			ro.Progress("  a check of a changed instance may take %s to fail, which is longer than --watch", s.failsWithin)
		}
		unchecked := slices.DeleteFunc(slices.Concat(s.tried, s.untried), func(w Watched) bool { return !w.Unchecked })
		slices.SortFunc(unchecked, byNodeAndID)
		if len(unchecked) > 0 {
			ro.Progress("  changed, with no check that could tell of harm: %s", Few(text.OfEach(unchecked)))
		}
		if len(s.untried) > 0 {
			ro.Progress("  yet to register with their changes: %s", Few(text.OfEach(s.untried)))
		}
		return s, nil
	}
}

func (ro *rollout) haltFor(s stageState) error {
	if len(s.silent) == 0 || ro.SkipSilent {
		return nil
	}
	return fmt.Errorf("the roll-out is halted at %d%%: no answer from %s%s. Run the command again to go on, "+
		"with --skip-silent to leave them behind, or run `registrar fleet rollback`",
		ro.current.Pointer.Stage.Percent, Few(text.OfEach(s.silent)), s.damage)
}

// readStage returns a RolledBack for harm that a member reports, and fails if the pointer is no longer this publisher's.
func (ro *rollout) readStage(ctx context.Context, members []Listed, until time.Time) (s stageState, _ error) {
	if err := ro.persist(ctx, func() error { return ro.lookAgain(ctx, until) }); err != nil {
		return s, err
	}
	pointer, seen := ro.current.Pointer, map[model.Key]bool{}
	for _, m := range members {
		report, planned := ro.in.get(m, stageReport), ro.in.get(m, planReport).Report
		if report.damage != nil {
			s.damage = fmt.Sprintf(" (%s)", report.damage)
		}
		if planned.Release != pointer.Release.Digest {
			planned = Report{}
		}
		switch isReported := report.Serial == pointer.Stage.Rollout; {
		case isReported && report.Unable:
			s.unable = addError(s.unable, m, report.Error)
			continue
		case !isReported && planned.Unable: // such as one with another key, which writes no report on a stage
			s.unable = addError(s.unable, m, planned.Error)
			continue
		case !isReported:
			s.silent = append(s.silent, m)
			continue
		}
		if report.DeniedByResult > planned.DeniedByResult && ro.plansDenialByResult() { // the denial has moved with a primary
			planned.Denied += report.DeniedByResult - planned.DeniedByResult
		}
		if harm := harmIn(m, report.Report, planned); harm != "" {
			return s, &RolledBack{harm}
		}
		s.inForce++
		s.failsWithin = max(s.failsWithin, time.Duration(report.FailsWithinMS)*time.Millisecond)
		for _, w := range report.watched() {
			w.Node = cmp.Or(w.Node, m.Node)
			switch {
			case ro.wasCritical[digestOf(w.key().With(cmp.Or(w.Replaces, w.ID)))]:
			case isUntried(w):
				s.untried = append(s.untried, w)
			case !seen[w.key()]:
				s.tried = append(s.tried, w)
				seen[w.key()] = true // a standby reports what its leader does
			}
		}
	}
	s.untried = withoutExcused(s.untried, s.tried)
	slices.SortFunc(s.tried, byNodeAndID)
	slices.SortFunc(s.untried, byNodeAndID)
	ro.last = s
	return s, nil
}

func (ro *rollout) lookAgain(ctx context.Context, until time.Time) error {
	if err := ro.in.refresh(ctx, until); err != nil {
		return err
	}
	entry, err := ro.KV.Get(ctx, ro.Key(pointerKey))
	if err == nil && entry.ModifyIndex != ro.current.entry.ModifyIndex {
		return ErrPreempted
	}
	return err
}

func harmIn(m Listed, report, planned Report) string {
	switch {
	case report.Error != "":
		return fmt.Sprintf("%s cannot load the release: %s", m, report.Error)
	case report.Failure != "":
		return fmt.Sprintf("a hook fails on %s: %s", m, report.Failure)
	case report.Denied <= planned.Denied:
		return ""
	}
	harm := fmt.Sprintf("%s has %d new denials, and its plan had %d", m, report.Denied, planned.Denied)
	for _, f := range report.Findings {
		isPlanned := slices.ContainsFunc(planned.Findings, func(other audit.Finding) bool {
			return other.Message == f.Message && slices.Equal(other.Instances, f.Instances)
		})
		if f.Kind == audit.Denied && !isPlanned {
			return fmt.Sprintf("%s, such as %s: %s: %s", harm, f.Service, f.Hook, f.Message)
		}
	}
	return harm
}
