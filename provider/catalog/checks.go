package catalog

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/internal/probe"
)

const (
	// retryStatus bounds the wait for the next probe after a status could not be written.
	retryStatus = 5 * time.Second
	// suspended is how long past its timeout a probe may end before it says more of this process than of its target.
	suspended = time.Second
)

// Observer tells the provider which checks are registered, and how they are defined. name is the provider's among the engine's catalogs.
func (p *Provider) Observer(name string) model.Observer {
	return model.Observer{Status: func(status model.Status) {
		// A withdrawn service may get traffic until it is gone, so its checks go on.
		if p.opts.ESM || status.Provider != name || status.State == model.StateWithdrawn {
			return
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		s, key := p.source(status.Source), model.NewKey(status.Node, status.Namespace, status.ID)
		s.checks[key] = status.Registered
		if len(status.Registered) == 0 {
			delete(s.checks, key)
		}
		if s.term != nil {
			p.arrange(s, key)
		}
	}}
}

// runner probes one check for one term. It has a timer and no goroutine, so that idle checks cost little.
type runner struct {
	source  string
	service model.Key
	check   *model.Check
	// streak belongs to the probe in flight.
	streak    probe.Streak
	timer     *time.Timer
	isStopped bool
}

// arrange makes the runners of a service match its checks. It is called under the lock.
func (p *Provider) arrange(s *source, service model.Key) {
	t, checks := s.term, s.checks[service]
	old := t.runners[service]
	delete(t.runners, service)
	for i := range checks {
		r := &runner{source: s.name, service: service, check: &checks[i]}
		if same := slices.IndexFunc(old, func(o *runner) bool { return reflect.DeepEqual(o.check, r.check) }); same >= 0 {
			r = old[same]
			old = slices.Delete(old, same, same+1)
		} else {
			p.schedule(t, r, rand.N(probe.Interval(checks[i]))) // staggered, so that checks do not run in step
		}
		t.runners[service] = append(t.runners[service], r)
	}
	stop(t, old...)
}

func stop(t *term, runners ...*runner) {
	for _, r := range runners {
		r.isStopped = true
		r.timer.Stop()
		delete(t.unwritten, r)
	}
}

// schedule is called under the lock.
func (p *Provider) schedule(t *term, r *runner, wait time.Duration) {
	r.timer = time.AfterFunc(wait, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if !r.isStopped {
			t.running.Go(func() { p.run(t, r) })
		}
	})
}

// run probes once, and writes the status if it has changed. Intervals run from start to start.
func (p *Provider) run(t *term, r *runner) {
	started, next := time.Now(), probe.Interval(*r.check)
	result, output := p.probe(t, r)
	var err error
	if t.ctx.Err() == nil && time.Since(started) < probe.Timeout(*r.check)+suspended {
		err = p.report(t, r, result, output)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if r.isStopped || t.ctx.Err() != nil {
		return
	}
	isFirst := len(t.unwritten) == 0
	delete(t.unwritten, r)
	if err != nil {
		t.unwritten[r], next = fmt.Errorf("the status of check %q on node %q cannot be written: %w", r.check.ID, r.service.Node, err), min(next, retryStatus)
	}
	if logged := t.unwritten[r]; logged != nil && isFirst {
		t.running.Go(func() { p.opts.Logger.Error(logged.Error(), "source", r.source) }) // a log may block
	}
	p.schedule(t, r, next-time.Since(started))
}

func (p *Provider) probe(t *term, r *runner) (result model.Health, output string) {
	if r.check.Type != model.CheckAlias {
		return probe.Run(t.ctx, *r.check)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	n := p.node(r.service.Node)
	followed := n.statesOf(model.Key{})
	if id := r.check.AliasService; id != "" {
		target := keyOf(r.service.Namespace, id)
		if _, exists := n.services[target]; !exists {
			return model.Critical, "the aliased service is not registered"
		}
		followed = append(followed, n.statesOf(target)...)
	}
	followed = slices.DeleteFunc(followed, func(c model.CheckState) bool { return c.ID == r.check.ID })
	result = model.Observation{Checks: followed}.Health()
	return result, "the aliased checks are " + string(result)
}

// report takes in a result. The status in the catalog counts as an earlier one, so that a new leader keeps to the thresholds.
func (p *Provider) report(t *term, r *runner, result model.Health, output string) error {
	var have check
	var isOurs, isStopped bool
	p.locked(func() {
		_, have, isOurs = r.find(p.node(r.service.Node))
		isStopped = r.isStopped
	})
	if !isOurs || isStopped {
		return nil
	}
	if r.streak == 0 && have.Status == model.Critical {
		r.streak = -1
	} else if r.streak == 0 {
		r.streak = 1
	}
	status, counts := r.streak.Count(*r.check, have.Status, result)
	if !counts || status == have.Status {
		return nil
	}
	err := p.setStatus(t, r, status, output)
	if errors.Is(err, model.ErrStale) { // the next try reads the node first
		err = p.setStatus(t, r, status, output)
	}
	return err
}

// find returns the runner's check with its service, unless either is no longer its source's.
func (r *runner) find(n *node) (_ model.Service, _ check, isOurs bool) {
	key := keyOf(r.service.Namespace, r.service.ID)
	s, c := n.services[key].Service, n.checks[key.With(r.check.ID)]
	_, source := s.Owner()
	return s, c, source == r.source && c.owner() == key && marks.CheckType(c.Notes) != "" && !n.hasAgent
}

func (p *Provider) setStatus(t *term, r *runner, status model.Health, output string) error {
	return p.submit(t.ctx, &job{
		fence: t.fence, node: r.service.Node, service: keyOf(r.service.Namespace, r.service.ID),
		draft: func(n *node) (draft, error) {
			s, c, isOurs := r.find(n)
			if !isOurs || c.Status == status {
				return draft{}, nil
			}
			c.Type, c.Status, c.Output = r.check.Type, status, probe.Cut(*r.check, output)
			return draft{checks: []revised{{consulwire.CatalogCheckBody(n.Name, s, c.CheckState), c.revision}}}, nil
		},
	})
}
