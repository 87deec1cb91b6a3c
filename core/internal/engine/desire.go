package engine

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"time"
	"unsafe"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// Publish takes in a snapshot of a source that has no loop of its own.
func (e *Engine) Publish(info model.SourceInfo, snapshot model.Snapshot) error {
	if err := checkSourceName(info.Name, nil); err != nil {
		return err
	}
	e.update(func() {
		s := e.setting.Source(info.Name)
		if s == nil {
			s = &plan.Source{SourceStatus: model.SourceStatus{SourceInfo: info}, Keep: e.opts.KeepWithdrawn}
			e.setting.Sources = append(e.setting.Sources, s)
		}
		e.accept(s, snapshot)
	})
	return e.events.observing.Flush(context.Background())
}

// runSource runs a source once, and reports whether it failed. Nothing is taken in after ctx has ended.
func (e *Engine) runSource(ctx context.Context, source model.Source, published func()) (failed bool) {
	name := source.Info().Name
	publish := func(snapshot model.Snapshot) {
		e.update(func() {
			if ctx.Err() == nil {
				e.accept(e.setting.Source(name), snapshot)
			}
		})
		published()
	}
	err := source.Run(ctx, publish)
	if err == nil || ctx.Err() != nil {
		return false
	}
	publish(model.Snapshot{Partial: true, Problems: []model.Problem{{Origin: name, Message: err.Error()}}})
	return true
}

// accept turns a snapshot into declarations. What it lacks is withdrawn only if it is complete.
func (e *Engine) accept(s *plan.Source, snapshot model.Snapshot) {
	unknown, withdrawn := idSet(snapshot.Unknown), idSet(snapshot.Withdrawn)
	// What an earlier run of the source declared goes at the first report of this one, complete
	// or not: its executors may be closed. The removal gate still waits for a complete one.
	isFirst, isComplete := s.Reported.IsZero(), !snapshot.Partial
	if isFirst || isComplete != s.Complete || !maps.Equal(s.Unknown, unknown) || !maps.Equal(s.Withdrawn, withdrawn) {
		e.markAll()
	}
	wasComplete := s.Complete
	if isComplete || s.Dropped == nil {
		s.Dropped = plan.IDs{}
	}
	snapshot = redacted(snapshot)
	e.events.problems(s.Name, s.Problems, snapshot.Problems)
	s.Reported, s.Complete, s.Problems, s.Unknown = time.Now(), isComplete, snapshot.Problems, unknown
	s.Withdrawn, s.Skipped = withdrawn, snapshot.Skipped

	declared := make(map[*record][]*model.Entry, len(snapshot.Entries))
	for i := range snapshot.Entries {
		entry := &snapshot.Entries[i]
		r := e.record(e.keyOf(entry, e.namespaceOf(s, entry)))
		declared[r] = append(declared[r], entry)
	}
	for r, entries := range declared {
		e.declare(r, s, entries)
	}
	for _, r := range e.records {
		isSure := (s.Complete || withdrawn[r.Key.ID]) && !unknown[r.Key.ID]
		if declared[r] == nil && (isFirst || isSure) && r.isDeclaredBy(s) {
			if !isSure {
				s.Dropped[r.Key.ID] = true
			}
			e.declare(r, s, nil)
		}
		for _, d := range r.Desired {
			if d.Source == s && d.Unconfirmed != (declared[r] == nil) {
				d.Unconfirmed = !d.Unconfirmed
				e.markOnly(r)
			}
		}
	}
	if !wasComplete {
		s.CompleteSince = time.Now() // no earlier than the withdrawals above, which the source did not see happen
	}
	e.applyBrakes()
}

func (r *record) isDeclaredBy(s *plan.Source) bool {
	return slices.ContainsFunc(r.Desired, func(d *plan.Desired) bool { return d.Source == s })
}

func idSet(ids []string) plan.IDs {
	set := plan.IDs{}
	for _, id := range ids {
		if id != "" {
			set[model.NewKey("", "", id).ID] = true
		}
	}
	return set
}

// declare replaces one source's declarations of a key. A judgement stays with a request that has not changed.
func (e *Engine) declare(r *record, s *plan.Source, entries []*model.Entry) {
	var old, next []*plan.Desired
	for _, d := range r.Desired {
		if d.Source == s {
			old = append(old, d)
		}
	}
	for i, submitted := range entries {
		if i < len(old) && sameRequest(old[i], submitted) {
			if !sameSupervision(old[i].Entry, submitted) {
				old[i].Entry = withDefaults(*submitted)
				e.retryNow(r)
			}
			next = append(next, old[i])
		} else {
			next = append(next, &plan.Desired{Source: s, Entry: withDefaults(*submitted), Submitted: submitted.Service, Namespace: r.Key.Namespace})
		}
	}
	if !slices.Equal(old, next) {
		e.replaceDesired(r, old, next)
	}
}

// replaceDesired takes some declarations of one source from a record, and gives it others.
func (e *Engine) replaceDesired(r *record, old, next []*plan.Desired) {
	r.Desired = append(slices.DeleteFunc(r.Desired, func(d *plan.Desired) bool { return slices.Contains(old, d) }), next...)
	slices.SortStableFunc(r.Desired, func(a, b *plan.Desired) int {
		return slices.Index(e.setting.Sources, a.Source) - slices.Index(e.setting.Sources, b.Source)
	})
	e.expand(r, old, next)
	r.Attempt.Repeat = plan.Repeat{}
	e.retryNow(r)
}

// part is a declared instance, or with check set one of its checks.
type part struct{ instance, check model.Key }

// expand tells the records of a service and of its sidecar how one source's declarations have changed.
func (e *Engine) expand(r *record, old, next []*plan.Desired) {
	if sidecar := e.records[r.sidecarKey]; sidecar != nil {
		sidecar.AsSidecar = slices.DeleteFunc(sidecar.AsSidecar, func(d *plan.Desired) bool { return slices.Contains(old, d) })
	}
	declared := map[part]bool{}
	for _, d := range next {
		for _, in := range d.Entry.Service.Instances() {
			own := e.recordOf(r, in)
			if in.Parent != "" {
				own.AsSidecar = append(own.AsSidecar, d)
			}
			if own.Attempt.Ref.Token == "" {
				own.Attempt.Ref = d.RefOf(in.Service)
			}
			declared[part{instance: own.Key}] = true
			for _, c := range in.Service.Checks {
				declared[part{own.Key, own.Key.With(c.ID)}] = true
			}
		}
	}
	for _, d := range old {
		for _, in := range d.Entry.Service.Instances() {
			own := e.recordOf(r, in)
			lostCheck := slices.ContainsFunc(in.Service.Checks, func(c model.Check) bool { return !declared[part{own.Key, own.Key.With(c.ID)}] })
			if lostCheck || !declared[part{instance: own.Key}] {
				own.Shrunk = time.Now()
				own.keepUntil(own.Shrunk.Add(d.Source.RemovalDelay))
			}
			// It may be registered where only its token can see it, so the next listing must use that token.
			if in.Service.Token != "" && own.Views[d.Registry()] == nil && e.registries[d.Registry()] != nil {
				own.view(d.Registry()).AsOf = e.nextTick()
			}
		}
	}
}

// recordOf returns the record of an instance of the service that r stands for.
func (e *Engine) recordOf(r *record, in model.Instance) *record {
	if in.Parent == "" {
		return r
	}
	return e.record(r.sidecarKey)
}

// retryNow ends a backoff, because a new wish deserves a prompt try.
func (e *Engine) retryNow(r *record) {
	r.Attempt.Failures, r.Attempt.NotBefore = 0, time.Time{}
	e.mark(r)
}

func withDefaults(entry model.Entry) *model.Entry {
	submitted := entry.Service.Checks
	entry.Service = entry.Service.WithDefaults()
	shareChecks(&entry.Service, submitted)
	return &entry
}

// shareChecks lets go of a copy that has turned out the same. Checks are most of a record's memory.
func shareChecks(s *model.Service, original []model.Check) {
	if reflect.DeepEqual(s.Checks, original) {
		s.Checks = slices.Clip(original)
	}
}

// sameRequest reports whether a decision on d also holds for an entry.
func sameRequest(d *plan.Desired, b *model.Entry) bool {
	a := d.Entry
	return a.Origin == b.Origin && a.Provider == b.Provider && reflect.DeepEqual(a.Node, b.Node) && (a.Executor == nil) == (b.Executor == nil) &&
		sameService(&d.Submitted, &b.Service) && (len(a.Attributes)+len(b.Attributes) == 0 || reflect.DeepEqual(a.Attributes, b.Attributes))
}

// sameService looks first for a plain copy, which shares its strings, slices and maps. Each snapshot brings one of every
// service that has not changed, and to walk through them all would take longer than to judge the one that has.
func sameService(a, b *model.Service) bool {
	type memory = [unsafe.Sizeof(model.Service{})]byte
	return *(*memory)(unsafe.Pointer(a)) == *(*memory)(unsafe.Pointer(b)) || reflect.DeepEqual(a, b)
}

func sameSupervision(a, b *model.Entry) bool {
	return a.Line == b.Line && Identical(a.Executor, b.Executor) && Identical(a.Restarter, b.Restarter) &&
		maps.Equal(a.RestartOn, b.RestartOn) && maps.Equal(a.Health, b.Health)
}

// Identical is == on interfaces, except that values which cannot be compared count as different.
func Identical[T comparable](a, b T) bool {
	value := reflect.ValueOf(a)
	return (!value.IsValid() || value.Comparable()) && a == b
}

// redacted hides the secrets in what a source says of its input, which it may quote.
func redacted(s model.Snapshot) model.Snapshot {
	s.Problems, s.Skipped = slices.Clone(s.Problems), slices.Clone(s.Skipped)
	for i, p := range s.Problems {
		s.Problems[i].Message = redact.Text(p.Message)
	}
	for i, skipped := range s.Skipped {
		s.Skipped[i].Reason = redact.Text(skipped.Reason)
	}
	return s
}
