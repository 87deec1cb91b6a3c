package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/support/backoff"
	"github.com/policy-registrar/registrar/internal/support/text"
	"github.com/policy-registrar/registrar/provider/consul"
)

// Rollout says how a release goes out.
type Rollout struct {
	// Stages are rising percentages, of which the last is 100.
	Stages []int
	// Watch is how long each stage is watched once its members have reported.
	Watch              time.Duration
	SkipSilent, Accept bool
	// Instances reads a service from the catalog.
	Instances func(ctx context.Context, namespace, name string) ([]consul.Instance, error)
}

// RolledBack is the error of a roll-out that has undone itself.
type RolledBack struct{ Reason string }

func (e *RolledBack) Error() string { return e.Reason }

// Begin rolls a planned release out from its first stage. It needs the lock.
func (p *Publisher) Begin(ctx context.Context, c Current, ref Ref, plan Plan, r Rollout) error {
	next := Pointer{Release: ref, Accept: r.Accept, Before: c.Pointer.Before, Serial: c.nextSerial()}
	if inForce := c.Pointer.Release; inForce.Digest != ref.Digest && inForce != (Ref{}) {
		others := slices.DeleteFunc(slices.Clone(next.Before), func(before Ref) bool { return before.Digest == ref.Digest })
		next.Before = slices.Concat([]Ref{inForce}, others[:min(len(others), keptReleases-2)])
	}
	next.Stage = &Stage{Rollout: next.Serial, First: chooseFirst(plan.rewrites, ref.Digest, sizeOf(r.Stages[0], len(c.Members)))}
	if c.Pointer.Release.Digest == ref.Digest { // those that have it must not go back meanwhile
		r.Stages = []int{100}
	}
	return p.rollOut(ctx, &c, next, r)
}

// Resume goes on with the roll-out that is under way, and watches its stage anew. It needs the lock.
func (p *Publisher) Resume(ctx context.Context, c Current, archive []byte, r Rollout) error {
	next := c.Pointer
	if next.Release.URL == "" {
		if err := p.upload(ctx, next.Release, archive); err != nil {
			return err
		}
	}
	next.Accept = next.Accept || r.Accept
	r.Stages = append([]int{next.Stage.Percent}, slices.DeleteFunc(slices.Clone(r.Stages), func(percent int) bool { return percent <= next.Stage.Percent })...)
	return p.rollOut(ctx, &c, next, r)
}

func (p *Publisher) rollOut(ctx context.Context, c *Current, next Pointer, r Rollout) (err error) {
	in, reached := &inbox{Fleet: p.Fleet}, 0
	for _, percent := range r.Stages {
		if c.Members, err = p.Members(ctx); err != nil {
			return err
		}
		next.Stage = new(next.Stage.widened(percent, next.Release.Digest, c.Members))
		members := next.reached(c.Members)
		if len(members) == reached {
			continue
		}
		if err := p.publish(ctx, c, next); err != nil {
			return err
		}
		reached = len(members)
		p.Progress("stage %d%%: %d of %d members (%s)", percent, reached, len(c.Members), Few(text.OfEach(members)))
		err = p.watchStage(ctx, c, in, members, r)
		if fault, isFault := errors.AsType[*RolledBack](err); isFault {
			fault.Reason = fmt.Sprintf("at the stage of %d%%, %s", percent, fault.Reason)
			if err := p.undo(ctx, c, fault.Reason); err != nil {
				return fmt.Errorf("%s; and the rollback is not complete: %w", fault.Reason, err)
			}
		}
		if err != nil {
			return err
		}
	}
	next.Stage = nil
	if err := p.publish(ctx, c, next); err != nil {
		return err
	}
	if ops, _ := p.removalsOfAllBut(ctx, append([]Ref{next.Release}, next.Before...)); len(ops) > 0 {
		_, _ = p.KV.Do(ctx, p.fenced(ops...)...) // or else the next plan deletes them
	}
	return nil
}

// watchStage returns a RolledBack if the release has done harm to the members of a stage.
func (p *Publisher) watchStage(ctx context.Context, c *Current, in *inbox, members []Listed, r Rollout) error {
	began, pointer := time.Now(), c.Pointer
	var watchEnds time.Time
	for ; ; backoff.Sleep(ctx, pollPause) {
		if err := p.lookAgain(ctx, c, in, cmp.Or(watchEnds, began.Add(p.Timeout))); err != nil {
			return err
		}
		reports, silent, damage := map[string]Report{}, []Listed{}, ""
		for _, m := range members {
			report, planned := in.get(m, stageReport), in.get(m, planReport).Report
			if report.damage != nil {
				damage = fmt.Sprintf(" (%s)", report.damage)
			}
			if report.Serial != pointer.Stage.Rollout {
				silent = append(silent, m)
				continue
			}
			if planned.Release != pointer.Release.Digest {
				planned = Report{}
			}
			if harm := harmIn(m, report.Report, planned); harm != "" {
				return &RolledBack{harm}
			}
			reports[m.Name()] = report.Report
		}

		switch isAwaited := slices.ContainsFunc(silent, func(m Listed) bool { return !m.Down }); {
		case watchEnds.IsZero() && isAwaited && time.Since(began) < p.Timeout:
		case len(silent) > 0 && !r.SkipSilent:
			return fmt.Errorf("the roll-out is halted at %d%%: no answer from %s%s. Run the command again to go on, with --skip-silent to leave them behind, or run `registrar fleet rollback`",
				pointer.Stage.Percent, Few(text.OfEach(silent)), damage)
		case !watchEnds.IsZero():
			if time.Now().After(watchEnds) {
				return p.lostInstances(ctx, members, reports, r)
			}
		default:
			if len(silent) > 0 {
				p.Progress("  going on without %s", Few(text.OfEach(silent)))
			}
			p.Progress("  in force on %d after %s; watching for %s", len(reports), time.Since(began).Round(100*time.Millisecond), r.Watch)
			watchEnds = time.Now().Add(r.Watch)
		}
	}
}

// lookAgain reads the reports, and fails if the pointer is no longer this publisher's.
func (p *Publisher) lookAgain(ctx context.Context, c *Current, in *inbox, until time.Time) error {
	if err := in.refresh(ctx, until); err != nil {
		return err
	}
	entry, err := p.KV.Get(ctx, p.Key(pointerKey))
	if err == nil && entry.ModifyIndex != c.entry.ModifyIndex {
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

// lostInstances finds a service of which every rewritten instance that was healthy, and is still registered, is now critical.
func (p *Publisher) lostInstances(ctx context.Context, members []Listed, reports map[string]Report, r Rollout) error {
	watched, services := map[model.Key]bool{}, map[model.Key]model.ScopedID{}
	for _, m := range members {
		for _, w := range reports[m.Name()].Healthy {
			watched[model.NewKey(cmp.Or(w.Node, m.Node), w.Namespace, w.ID)] = true
			services[model.NewKey("", w.Namespace, w.Service)] = model.NewScopedID(w.Namespace, w.Service)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(services), model.Key.Compare) {
		service := services[key]
		instances, err := r.Instances(ctx, service.Namespace, service.ID)
		if err == nil && len(instances) == 0 { // which is also what a token without the right is told
			if may, failure := p.KV.Permits(ctx, consulapi.Right{Resource: "service", Segment: service.ID, Access: "read", Namespace: service.Namespace}); !may {
				err = cmp.Or(failure, fmt.Errorf("the token may not read the service %q", service.ID))
			}
		}
		if err != nil {
			return fmt.Errorf("the health of a rewritten service cannot be read, so the stage stays as it is: %w", err)
		}
		var lost []string
		instances = slices.DeleteFunc(instances, func(i consul.Instance) bool {
			return !watched[model.NewKey(i.Node.Name, i.Service.Namespace, i.Service.ID)]
		})
		for _, instance := range instances {
			if i := slices.IndexFunc(instance.Checks, func(c model.CheckState) bool { return c.Status == model.Critical && !strings.HasPrefix(c.ID, "_") }); i >= 0 {
				lost = append(lost, fmt.Sprintf("%s, by its check %q", audit.InstanceOf(instance), instance.Checks[i].ID))
			}
		}
		if len(lost) > 0 && len(lost) == len(instances) {
			return &RolledBack{fmt.Sprintf("the service %q has lost every healthy instance that the release rewrote: %s", service.ID, Few(lost))}
		}
	}
	return nil
}

// Few lists the first of some names, and counts the rest.
func Few(names []string) string {
	const shown = 3
	if len(names) <= shown+1 {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
