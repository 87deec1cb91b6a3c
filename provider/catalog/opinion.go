package catalog

import (
	"context"
	"fmt"
	"hash/fnv"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/probe"
	"github.com/policy-registrar/registrar/internal/support/backoff"
)

// One host's broken route must not take a service out. So the leader asks the other processes to probe each check
// that does not pass for it, and the best result counts.

// question stands for one definition of one check. A process that lacks the definition learns nothing from it.
type question string

func questionOf(service model.Key, fingerprint string) question {
	hash := fnv.New64a()
	for _, part := range []string{service.Node, service.Namespace, service.ID, fingerprint} {
		_, _ = hash.Write(append([]byte(part), 0))
	}
	return question(strconv.FormatUint(hash.Sum64(), 36))
}

func fingerprintOf(c *model.Check) string { return admit.Fingerprint(*c, c.Type) }

// maxAsks keeps a notice below the 512 KiB that Consul takes for a value.
const maxAsks = 25_000

// undefined is the result of a process that has no definition of the check.
const undefined model.Health = "undefined"

func isBetter(a, b model.Health) bool {
	order := []model.Health{model.Critical, model.Warning, model.Passing}
	return slices.Index(order, a) > slices.Index(order, b)
}

// definition is a check that this process may run.
type definition struct {
	service model.Key
	check   *model.Check
}

// define notes the checks of a service that are registered or allowed. The leader may have
// registered the latter since this process last read the catalog. It is called under the lock.
func (s *source) define(service model.Key, status model.Status) {
	for _, q := range s.questions[service] {
		delete(s.definitions, q)
	}
	delete(s.questions, service)
	lists := [][]model.Check{status.Registered}
	if d := status.Decision; d != nil && d.Verdict == model.Allow && !reflect.DeepEqual(d.Service.Checks, status.Registered) {
		lists = append(lists, d.Service.Checks)
	}
	for _, checks := range lists {
		for i := range checks {
			q := questionOf(service, fingerprintOf(&checks[i]))
			if s.definitions[q].check == nil {
				s.definitions[q], s.questions[service] = definition{service, &checks[i]}, append(s.questions[service], q)
			}
		}
	}
}

// doubt is the leader's state for a check that does not pass for it.
type doubt struct {
	// since is when the wait for the others began. It is zero once one has had a better result, so the next probe waits anew.
	since time.Time
	// overruled counts the probes in a row for which another has had one. by is that process.
	overruled int
	by        string
	// awaits names who has yet to answer, while that keeps the result from counting.
	awaits string
}

// asks is called under the lock.
func (s *source) asks() (asks []question) {
	if s.term == nil || len(s.group.board.peers) == 0 {
		return nil
	}
	for r := range s.term.doubts {
		asks = append(asks, r.question)
	}
	slices.Sort(asks)
	return asks[:min(len(asks), maxAsks)]
}

// consult returns the best result that any process has for a check, given the leader's own, and whose that is if it
// is another's. It is not decided while a process has yet to answer, or has just left, until the grace is over.
func (p *Provider) consult(t *term, r *runner, own model.Health) (best model.Health, by string, isDecided bool) {
	s := r.source
	var d *doubt
	p.locked(func() {
		d = t.doubts[r]
		switch {
		case own == model.Passing && d != nil:
			delete(t.doubts, r)
			s.wake()
		case own != model.Passing && d == nil && !r.isStopped:
			d = &doubt{}
			t.doubts[r] = d
			s.wake()
		}
		if d != nil && d.since.IsZero() {
			d.since = time.Now()
		}
	})
	if own == model.Passing || d == nil {
		return own, "", true
	}

	patience := p.opts.Grace + probe.Timeout(*r.check)
	ctx, cancel := context.WithTimeout(t.ctx, probe.Interval(*r.check)) // then the leader's own result is out of date
	defer cancel()
	isDecided = p.await(ctx, s, func() bool {
		g := s.group
		best, by = own, ""
		switch d.awaits = ""; {
		case g.board.lock.Session != t.fence.session:
			d.awaits = "the other processes"
		case g.awaitsOne(p.opts.Grace):
			d.awaits = "a process that has just left"
		}
		for _, other := range g.board.peers {
			result, hasAnswered := other.results[r.question]
			hasAnswered = hasAnswered && g.readErr == nil // or else it may be out of date
			if !hasAnswered {
				d.awaits = other.Name
			} else if isBetter(result, best) {
				best, by = result, other.Name
			}
		}
		if best == model.Passing || time.Since(d.since) > patience {
			d.awaits = ""
		}
		return d.awaits == ""
	})
	p.locked(func() {
		if isDecided && by != "" {
			d.since, d.overruled, d.by = time.Time{}, d.overruled+1, by
		} else if isDecided {
			d.overruled = 0
		}
	})
	return best, by, isDecided
}

// overruledErr tells of the checks that keep failing only for the leader. It is called under the lock.
func (t *term) overruledErr() error {
	overruled := slices.DeleteFunc(slices.Collect(maps.Keys(t.doubts)), func(r *runner) bool {
		return t.doubts[r].overruled < 2 || r.isUndefined // once may be an endpoint that has just recovered
	})
	if len(overruled) == 0 {
		return nil
	}
	first := slices.MinFunc(overruled, compareRunners)
	return fmt.Errorf("%s fails from this host and not from %s, whose result counts%s", first, t.doubts[first].by, andMore(overruled))
}

// usualAnswer is how long a wait for the others is not worth telling of.
const usualAnswer = 2 * time.Second

// awaitingErr tells of the failures that do not count yet. It is called under the lock.
func (t *term) awaitingErr() error {
	awaiting := slices.DeleteFunc(slices.Collect(maps.Keys(t.doubts)), func(r *runner) bool {
		return t.doubts[r].awaits == "" || time.Since(t.doubts[r].since) < usualAnswer || r.isUndefined
	})
	if len(awaiting) == 0 {
		return nil
	}
	first := slices.MinFunc(awaiting, compareRunners)
	return fmt.Errorf("%s fails from this host, and keeps its status while the result of %s is awaited%s", first, t.doubts[first].awaits, andMore(awaiting))
}

// answer is a probe that is repeated while the leader asks for it.
type answer struct {
	stop context.CancelFunc
	// result is empty before the first.
	result model.Health
}

// answer makes the probes of this process match what the leader asks, and returns their results. It is called under the lock.
func (p *Provider) answer(ctx context.Context, s *source, running *sync.WaitGroup) map[model.Health][]question {
	g, finds := s.group, map[model.Health][]question{}
	before := g.answers
	g.answers = map[question]*answer{}
	for _, other := range g.board.peers {
		for _, q := range other.Asks {
			d, isDefined := s.definitions[q]
			switch a := before[q]; {
			case g.answers[q] != nil:
			case !isDefined && s.files.isSettled() && s.files.unjudged == 0:
				finds[undefined] = append(finds[undefined], q)
			case !isDefined:
			case a == nil:
				probing, stop := context.WithCancel(ctx)
				a = &answer{stop: stop}
				g.answers[q] = a
				running.Go(func() { p.keepAnswering(probing, s, d, a) })
			default:
				g.answers[q] = a
				delete(before, q)
				if a.result != "" {
					finds[a.result] = append(finds[a.result], q)
				}
			}
		}
	}
	for _, a := range before {
		a.stop()
	}
	return finds
}

func (p *Provider) keepAnswering(ctx context.Context, s *source, d definition, a *answer) {
	for {
		next := time.Now().Add(probe.Interval(*d.check))
		result, _ := p.probe(ctx, d.service, d.check)
		p.locked(func() {
			if a.result != result && ctx.Err() == nil {
				a.result = result
				s.wake()
			}
		})
		if !backoff.Sleep(ctx, time.Until(next)) || ctx.Err() != nil {
			return
		}
	}
}
