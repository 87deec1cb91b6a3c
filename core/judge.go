package core

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// judge asks the admitter about c. It releases the lock meanwhile.
func (e *Engine) judge(ctx context.Context, c *claim) {
	j := &judgement{admitter: e.world.admitter}
	entry, admitter := c.entry, e.admitter
	req := Request{
		Service: entry.Service,
		Source:  RequestSource{Kind: c.source.Kind, Name: c.source.Name, Origin: entry.Origin, Attributes: entry.Attributes},
	}
	if h := e.world.provider(c.provider()); h != nil {
		req.Environment, j.environment = h.Environment, h.environment
	}
	e.unlocked(func() {
		j.decision = new(decide(ctx, admitter, req))
		if j.decision.Verdict == Allow {
			j.targets = targetsFor(j.decision.Service, e.opts.Owner, req.Source.Name, entry.Executor != nil)
		}
	})
	if ctx.Err() != nil {
		return
	}

	j.expires = j.decision.Expires
	if errs := j.decision.Errors; e.loop != nil && len(errs) > 0 && errs[0].Hook != "" {
		// A hook may have failed for want of time. An invalid service stays invalid.
		if c.judged != nil {
			j.failures = c.judged.failures
		}
		j.failures++
		j.expires = time.Now().Add(retryBackoff.after(j.failures))
	}
	e.logDecision(c.judged, j.decision)
	c.judged = j
	for _, o := range e.opts.Observers {
		if o.Decision != nil {
			o.Decision(c.source.SourceInfo, *j.decision)
		}
	}
}

// decide does not trust the admitter: whatever it allows is validated again.
func decide(ctx context.Context, admitter Admitter, req Request) Decision {
	d := admitter.Admit(ctx, req)
	d.ID, d.Origin = req.Service.ID, req.Source.Origin

	var err error
	switch {
	case d.Verdict == Deny || d.Verdict == Error:
		if d.Service.ID != d.ID {
			d.Service = req.Service
		}
	case d.Verdict != Allow:
		err = fmt.Errorf("the admitter gave the unknown verdict %q", d.Verdict)
	case d.Service.ID != d.ID:
		err = errors.New("the admitter changed the service's ID")
	default:
		err = d.Service.Validate()
	}
	if err != nil {
		d.Verdict, d.Errors = Error, append(d.Errors, Message{Message: err.Error()})
	}
	return d
}
