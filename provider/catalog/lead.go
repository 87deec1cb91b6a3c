package catalog

import (
	"cmp"
	"context"
	"sync"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/election"
)

// source is what the provider keeps for one source, under its lock.
type source struct {
	name string
	// checks has the definitions of each service's registered checks, on a standby too.
	checks map[model.Key][]model.Check
	// election is nil outside Lead, and term unless this process leads.
	election *election.Election
	term     *term
}

// term is one spell as the leader of a source.
type term struct {
	ctx     context.Context
	fence   fence
	runners map[model.Key][]*runner
	running sync.WaitGroup
	// unwritten has the runners whose last status could not be written, with the reasons.
	unwritten map[*runner]error
}

// source is called under the lock.
func (p *Provider) source(name string) *source {
	if p.sources[name] == nil {
		p.sources[name] = &source{name: name, checks: map[model.Key][]model.Check{}}
	}
	return p.sources[name]
}

// leads is called under the lock.
func (p *Provider) leads() map[string]bool {
	if p.opts.Candidate == "" {
		return nil
	}
	leads := map[string]bool{}
	for name, s := range p.sources {
		if s.term != nil {
			leads[name] = true
		}
	}
	return leads
}

// Lead stands for election among the processes with one owner and source, until ctx ends. While
// this one leads, it writes the source's services and runs their checks. The lock is the key
// registrar/catalog/OWNER/SOURCE. Calls for one source must not overlap.
func (p *Provider) Lead(ctx context.Context, owner, sourceName string) {
	key := "registrar/catalog/" + owner + "/" + sourceName
	e := &election.Election{Consul: p.client, Key: key, Name: p.opts.Candidate, Log: p.opts.Logger}
	var s *source
	p.locked(func() {
		s = p.source(sourceName)
		s.election = e
	})
	defer p.locked(func() { s.election = nil })
	e.Run(ctx, func(ctx context.Context, session string) {
		t := &term{ctx: ctx, fence: fence{e.Key, session}, runners: map[model.Key][]*runner{}, unwritten: map[*runner]error{}}
		p.locked(func() {
			s.term = t
			for key := range s.checks {
				p.arrange(s, key)
			}
		})
		p.opts.Logger.Info("leading", "source", s.name)
		p.opts.LeadChanged()

		<-ctx.Done()
		p.locked(func() {
			s.term = nil
			for _, runners := range t.runners {
				stop(t, runners...)
			}
		})
		p.opts.Logger.Info("no longer leading", "source", s.name)
		p.opts.LeadChanged()
		t.running.Wait()
	})
}

// Leadership is what a process knows of the election for one source.
type Leadership struct {
	// Leader is a [Options.Candidate], or empty while nobody is known to lead. Statuses then stand still.
	Leader  string
	Leading bool
	// Err is why this process cannot take part, or as the leader cannot write a status.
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
	if s.term != nil {
		for _, err := range s.term.unwritten {
			l.Err = cmp.Or(l.Err, err)
		}
	}
	return l
}
