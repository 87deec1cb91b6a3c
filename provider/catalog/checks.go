package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/probe"
)

const (
	// retryStatus bounds the wait for the next probe after a status could not be written.
	retryStatus = 5 * time.Second
	// suspended is how long past its timeout a probe may end before it says more of this process than of its target.
	suspended = time.Second
	// firstProbe bounds the wait of a new check, which keeps its service out of discovery.
	firstProbe = 500 * time.Millisecond
	// probeSpacing for each service of a large source takes the place of that bound, since every probe in flight takes memory.
	probeSpacing = time.Millisecond
	// probeGrain is what the times of probes are rounded to. To wake the process for each alone costs more than the probe.
	probeGrain = 20 * time.Millisecond
	// lastingCause is how many probes in a row must give a new cause of a failure before it is written.
	lastingCause = 3
)

// Observer tells the provider what each source declares, and how the registered checks are defined.
// name is the provider's among the engine's catalogs.
func (p *Provider) Observer(name string) model.Observer {
	return model.Observer{Status: func(status model.Status) {
		if status.Provider != name {
			return
		}
		key := model.NewKey(status.Node, status.Namespace, status.ID)
		var hasHeirLanded bool
		p.locked(func() { hasHeirLanded = p.source(status.Source).hasHeirLanded(key, status.State) })
		if hasHeirLanded {
			p.opts.LeadChanged()
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		s := p.source(status.Source)
		s.files.take(key, status)
		s.wake()
		// A withdrawn service may get traffic until it is gone, so its checks go on.
		if p.opts.ESM || status.State == model.StateWithdrawn {
			return
		}
		s.define(key, status)
		p.tick++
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
	source  *source
	service model.Key
	check   *model.Check
	// fingerprint ends the notes of the check while it is registered with this definition.
	fingerprint string
	question    question
	// isUndefined is set if the leader lacks the definition, so that check has little but an ID.
	// isStoodIn is set while no other process has it either.
	isUndefined, isStoodIn bool
	began                  time.Time
	timer                  *time.Timer
	isStopped              bool

	// The rest belongs to the probe in flight.
	streak probe.Streak
	// isEarly is set for a first probe that was not staggered.
	isEarly bool
	// cause is that of the last result, and causeRepeats how many in a row have had it.
	cause        string
	causeRepeats int
}

func (r *runner) String() string {
	return fmt.Sprintf("check %q on node %q", r.check.ID, r.service.Node)
}

func compareRunners(a, b *runner) int {
	return cmp.Or(a.service.Compare(b.service), cmp.Compare(a.check.ID, b.check.ID))
}

// andMore ends a message that has named one of some runners.
func andMore(runners []*runner) string {
	if len(runners) == 1 {
		return ""
	}
	return fmt.Sprintf(" (and %d more)", len(runners)-1)
}

// arrange makes the runners of a service match its checks. It is called under the lock.
func (p *Provider) arrange(s *source, service model.Key) {
	t, checks := s.term, s.checks[service]
	old := t.runners[service]
	delete(t.runners, service)
	for i := range checks {
		r := &runner{source: s, service: service, check: &checks[i]}
		if same := slices.IndexFunc(old, func(o *runner) bool { return reflect.DeepEqual(o.check, r.check) }); same >= 0 {
			r = old[same]
			old = slices.Delete(old, same, same+1)
		} else {
			p.start(t, r)
		}
		t.runners[service] = append(t.runners[service], r)
	}
	stop(t, old...)
}

// start staggers the checks, so that they do not run in step. One that has never been probed goes first.
func (p *Provider) start(t *term, r *runner) {
	r.fingerprint = fingerprintOf(r.check)
	r.question = questionOf(r.service, r.fingerprint)
	_, have, _ := r.find(p.node(r.service.Node))
	within := probe.Interval(*r.check)
	if have.Status == model.Critical && have.Output == "" {
		r.isEarly, within = true, min(within, max(firstProbe, time.Duration(len(r.source.checks))*probeSpacing))
	}
	p.schedule(t, r, rand.N(within))
}

func stop(t *term, runners ...*runner) {
	for _, r := range runners {
		r.isStopped = true
		r.timer.Stop()
		delete(t.unwritten, r)
		delete(t.doubts, r)
	}
}

// schedule is called under the lock.
func (p *Provider) schedule(t *term, r *runner, wait time.Duration) {
	r.timer = time.AfterFunc(time.Until(time.Now().Add(wait).Round(probeGrain)), func() {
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
	var err error
	if result, output, isDecided := p.result(t, r); isDecided && t.ctx.Err() == nil {
		err = p.report(t, r, result, output)
	}
	if r.isEarly {
		r.isEarly, next = false, rand.N(next)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if r.isStopped || t.ctx.Err() != nil {
		return
	}
	isFirst := len(t.unwritten) == 0
	delete(t.unwritten, r)
	if err != nil {
		t.unwritten[r], next = fmt.Errorf("the status of %s cannot be written: %w", r, err), min(next, retryStatus)
	}
	if logged := t.unwritten[r]; logged != nil && isFirst {
		t.running.Go(func() { p.opts.Logger.Error(logged.Error(), "source", r.source.name) }) // a log may block
	}
	p.schedule(t, r, next-time.Since(started))
}

// result is what the processes together find of a check.
func (p *Provider) result(t *term, r *runner) (_ model.Health, output string, isDecided bool) {
	own, started := undefined, time.Now()
	if !r.isUndefined {
		own, output = p.probe(t.ctx, r.service, r.check)
	}
	switch {
	case time.Since(started) > probe.Timeout(*r.check)+suspended:
		return own, output, false
	case r.check.Type == model.CheckAlias && !r.isUndefined: // it is the same from every host
		return own, output, true
	}
	best, by, isDecided := p.consult(t, r, own)
	switch {
	case by != "":
		p.locked(func() { r.isStoodIn = false })
		return best, fmt.Sprintf("another process finds it %s: %s", best, by), isDecided
	case isDecided && r.isUndefined:
		return p.standIn(t, r)
	}
	return best, output, isDecided
}

func (p *Provider) probe(ctx context.Context, service model.Key, check *model.Check) (result model.Health, output string) {
	if check.Type != model.CheckAlias {
		return probe.Prober{TLS: p.opts.ProbeTLS}.Run(ctx, *check)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	n := p.node(service.Node)
	followed := n.statesOf(model.Key{})
	if id := check.AliasService; id != "" {
		target := keyOf(service.Namespace, id)
		if _, exists := n.services[target]; !exists {
			return model.Critical, "the aliased service is not registered"
		}
		followed = append(followed, n.statesOf(target)...)
	}
	followed = slices.DeleteFunc(followed, func(c model.CheckState) bool { return c.ID == check.ID })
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
	hasNewCause := r.hasNewCause(have, result, output)
	if (!counts || status == have.Status) && !hasNewCause {
		return nil
	}
	err := p.setStatus(t, r, status, output)
	if errors.Is(err, model.ErrStale) { // the next try reads the node first
		err = p.setStatus(t, r, status, output)
	}
	return err
}

// dialled is an address in an output. A name with several gives another at each probe.
var dialled = regexp.MustCompile(`dial \w+ \S+ `)

// hasNewCause takes in a result, and reports whether a check that does not pass should get its output although
// the status stays. A cause that comes and goes is not written, so that a lasting failure costs no writes.
func (r *runner) hasNewCause(have check, result model.Health, output string) bool {
	if cause := dialled.ReplaceAllString(probe.Cut(*r.check, output), ""); cause != r.cause {
		r.cause, r.causeRepeats = cause, 0
	}
	r.causeRepeats++
	isNew := r.cause != dialled.ReplaceAllString(have.Output, "")
	return result != model.Passing && result == have.Status && isNew && (have.Output == "" || r.causeRepeats >= lastingCause)
}

// find returns the runner's check with its service, unless either is no longer its source's, or has another definition.
func (r *runner) find(n *node) (_ model.Service, _ check, isOurs bool) {
	key := keyOf(r.service.Namespace, r.service.ID)
	s, c := n.services[key].Service, n.checks[key.With(r.check.ID)]
	_, source := s.Owner()
	return s, c, source == r.source.name && c.owner() == key && strings.HasSuffix(c.Notes, r.fingerprint) && !n.hasAgent
}

func (p *Provider) setStatus(t *term, r *runner, status model.Health, output string) error {
	return p.submit(t.ctx, &job{
		fence: t.fence, node: r.service.Node, service: keyOf(r.service.Namespace, r.service.ID),
		draft: func(n *node) (draft, error) {
			s, c, isOurs := r.find(n)
			output := probe.Cut(*r.check, output)
			if !isOurs || c.Status == status && c.Output == output {
				return draft{}, nil
			}
			c.Type, c.Status, c.Output = r.check.Type, status, output
			return draft{checks: []revised{{consulwire.CatalogCheckBody(n.Name, s, c.CheckState), c.revision}}}, nil
		},
	})
}
