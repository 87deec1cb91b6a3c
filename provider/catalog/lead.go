package catalog

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/election"
)

// source is what the provider keeps for one source, under its lock.
type source struct {
	name, owner string
	files       ownFiles
	// checks has the definitions of each service's registered checks, on a standby too.
	checks map[model.Key][]model.Check
	// definitions has every check that this process could probe, and questions finds those of a service.
	definitions map[question]definition
	questions   map[model.Key][]question
	// heirs are the services that noteHeir was told of.
	heirs map[model.Key]bool
	// election and group are nil outside Lead, and term unless this process leads.
	election *election.Election
	group    *group
	term     *term
	// woken is for wake, and news for announce.
	woken, news chan struct{}
}

// term is one spell as the leader of a source.
type term struct {
	model.Term
	ctx   context.Context
	began time.Time
	fence fence
	// isInForce is set once the leader may write from its files. It probes from the start.
	isInForce bool
	// differing has the digests of the other processes' files, each with when it was first seen.
	differing map[string]time.Time

	runners   map[model.Key][]*runner
	undefined map[question]*runner
	doubts    map[*runner]*doubt
	running   sync.WaitGroup
	// searchedAt is the provider's tick at the last search for undefined checks.
	searchedAt int
	// unwritten has the runners whose last status could not be written, with the reasons.
	unwritten map[*runner]error
}

// source is called under the lock.
func (p *Provider) source(name string) *source {
	if p.sources[name] == nil {
		p.sources[name] = &source{
			name: name, files: ownFiles{entries: map[model.Key]declaration{}, unwritten: map[model.Key]bool{}},
			checks: map[model.Key][]model.Check{}, definitions: map[question]definition{}, questions: map[model.Key][]question{},
			heirs: map[model.Key]bool{}, woken: make(chan struct{}, 1), news: make(chan struct{}),
		}
	}
	return p.sources[name]
}

// leads returns those fields of a listing. It is called under the lock.
func (p *Provider) leads() (leads map[string]bool, terms map[string]model.Term) {
	if p.opts.Candidate == "" {
		return nil, nil
	}
	leads, terms = map[string]bool{}, map[string]model.Term{}
	for name, s := range p.sources {
		if s.term != nil {
			leads[name], terms[name] = s.term.isInForce, s.term.Term
		}
	}
	return leads, terms
}

// Lead stands for election among the processes with one owner and source, until ctx ends. While
// this one leads, it writes the source's services and runs their checks. The lock is the key
// registrar/catalog/OWNER/SOURCE, and the processes confer by keys below it. Calls for one source must not overlap.
func (p *Provider) Lead(ctx context.Context, owner, sourceName string) {
	key := "registrar/catalog/" + owner + "/" + sourceName
	e := &election.Election{Consul: p.client, Key: key, Name: p.opts.Candidate, Log: p.opts.Logger}
	g := newGroup(p.client, key, p.opts.Candidate)
	var s *source
	p.locked(func() {
		s = p.source(sourceName)
		s.owner, s.election, s.group = owner, e, g
	})
	defer p.locked(func() { s.election, s.group = nil, nil })
	var conferring sync.WaitGroup
	defer conferring.Wait()
	conferring.Go(func() { p.confer(ctx, s, g) })

	e.Run(ctx, func(ctx context.Context, session string) {
		t := &term{
			ctx: ctx, began: time.Now(), fence: fence{e.Key, session},
			runners: map[model.Key][]*runner{}, doubts: map[*runner]*doubt{}, unwritten: map[*runner]error{},
		}
		p.locked(func() {
			s.term = t
			for key := range s.checks {
				p.arrange(s, key)
			}
		})
		s.wake()
		p.opts.Logger.Info("leading", "source", s.name)
		p.opts.LeadChanged()

		<-ctx.Done()
		p.locked(func() {
			s.term = nil
			for _, runners := range t.runners {
				stop(t, runners...)
			}
			for _, r := range t.undefined {
				stop(t, r)
			}
			s.announce()
		})
		s.wake()
		p.opts.Logger.Info("no longer leading", "source", s.name)
		p.opts.LeadChanged()
		t.running.Wait()
		p.noteResignation(ctx, t.fence)
	})
}

// problem is what an operator should know of a term. t may be nil. It is called under the lock.
func (t *term) problem() error {
	switch {
	case t == nil:
		return nil
	case t.Waits != "":
		return errors.New("this process " + t.Waits)
	}
	return cmp.Or(t.awaitingErr(), t.overruledErr(), t.undefinedErr())
}

// Leadership is what a process knows of the election for one source.
type Leadership struct {
	// Leader is a [Options.Candidate], or empty while nobody is known to lead. Statuses then stand still.
	Leader  string
	Leading bool
	// Err is why this process cannot take part, or what keeps it from its work as the leader.
	Err error
}

// Leadership is zero for a source that [Provider.Lead] is not running for.
func (p *Provider) Leadership(sourceName string) (l Leadership) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.source(sourceName)
	if s.election != nil {
		l = Leadership(s.election.State())
	}
	if t := s.term; t != nil {
		for _, err := range t.unwritten {
			l.Err = cmp.Or(l.Err, err)
		}
		l.Err = cmp.Or(l.Err, t.problem())
	}
	if s.group != nil {
		l.Err = cmp.Or(l.Err, s.group.err())
	}
	return l
}
