package gateway

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/catalog"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
)

// catalogDecision is a service of a catalog write that has been judged.
type catalogDecision struct {
	subject  *catalog.Subject
	caller   ledger.Caller
	decision core.Decision
	outcome  admit.Outcome
	// written is what the catalog will have, once the decision has been carried into the write.
	written core.Service
}

func (d *catalogDecision) id() model.ScopedID { return model.ScopedID{ID: d.subject.ID()} }

// admitToCatalog judges each service that a write changes, and edits the write. It stops at the
// first refusal, and returns the services that were admitted until then.
func (c *call) admitToCatalog(w *consulwire.CatalogWrite, parts []*catalog.Part) (admitted []*catalogDecision, _ error) {
	for _, p := range parts {
		c := c.at(p.Place)
		subjects := p.Subjects()
		if err := c.guardCatalog(p, subjects); err != nil {
			return admitted, err
		}
		for _, s := range subjects {
			var d *catalogDecision
			err := errOvertaken
			for errors.Is(err, errOvertaken) {
				if d, err = c.judgeInCatalog(s); err == nil && d != nil {
					err = c.carry(w, d)
				}
			}
			if err != nil {
				return admitted, err
			}
			if d != nil {
				admitted = append(admitted, d)
			}
		}
	}
	return admitted, nil
}

// guardCatalog keeps a client from the IDs of an engine's services and checks on the gateway's
// own node. Tag override invites edits of a service in the catalog.
func (c *call) guardCatalog(p *catalog.Part, subjects []*catalog.Subject) error {
	own := c.Host.Environment().Node
	if p.Place.Datacenter != "" && own.Datacenter != "" || !strings.EqualFold(p.Place.Node, own.Name) {
		return nil
	}
	known, err := c.observe()
	if err != nil {
		return err
	}
	for _, s := range subjects {
		if existing := known.ofService(s.Service.ID); s.Reach == catalog.Carried && !existing.EnableTagOverride {
			err = cmp.Or(err, c.notManaged("service", existing.ID, existing))
		}
	}
	for _, step := range p.ChangedChecks() {
		err = cmp.Or(err, c.notManaged("check", step.ID, known.ofCheck(step.ID)))
	}
	return err
}

// judgeInCatalog returns nil for a service that is only on a node that changes, and is none the worse for it.
func (c *call) judgeInCatalog(s *catalog.Subject) (_ *catalogDecision, err error) {
	d := &catalogDecision{subject: s}
	if d.caller, err = c.caller(); err != nil {
		return nil, err
	}
	d.caller.Attributes["catalog_node"] = s.Place.Node
	req := c.catalogRequest(s.Version, d.caller)
	if s.Before != nil {
		req.Previous = &s.Before.Service
	}
	if caller := c.journal.RegisteredBy(s); caller.IsKnown() {
		req.Registered = new(c.catalogRequest(*s.Before, caller))
	}
	if s.ForgesMarks { // validation refuses it, even where hooks are skipped
		d.decision = admit.Judge(c.ctx, nil, req)
	} else if d.decision, err = c.judge(d.id(), req); err != nil {
		return nil, err
	}
	if s.Reach == catalog.Relabelled {
		if worse, err := c.isWorseOff(d); err != nil || !worse {
			return nil, err
		}
	}

	registered := s.Registered()
	d.outcome = decide(s.Service, d.decision, registered)
	if obstacle := s.Obstacle(d.decision.Service); d.outcome.Cause == admit.None && obstacle != "" {
		d.outcome = admit.Outcome{Cause: admit.Denied, Retained: true, Reason: admit.AddressMoved(d.decision, registered) + "left as it is, since " + obstacle}
	}
	d.decision.ID = s.ID()
	return d, nil
}

func (c *call) catalogRequest(v catalog.Version, caller ledger.Caller) core.Request {
	req := c.request(v.Service, caller)
	v.Node.Datacenter = cmp.Or(v.Node.Datacenter, req.Environment.Node.Datacenter)
	req.Environment.Node = v.Node
	return req
}

// isWorseOff reports whether hooks have something against a service on its new node that they
// do not have on the old. A service that breaks a rule anyway must not keep its node from changing.
func (c *call) isWorseOff(d *catalogDecision) (bool, error) {
	if d.decision.Verdict == core.Allow {
		return false, nil
	}
	req := c.catalogRequest(*d.subject.Before, d.caller)
	req.Previous = &d.subject.Before.Service
	old, err := c.judge(d.id(), req)
	isNew := func(m core.Message) bool { return !slices.Contains(old.Denials, m) }
	return admit.CauseOf(d.decision) == admit.HookFailed || slices.ContainsFunc(d.decision.Denials, isNew), err
}

// carry takes a decision into the write, or returns the refusal.
func (c *call) carry(w *consulwire.CatalogWrite, d *catalogDecision) error {
	s := d.subject
	if d.outcome.Cause != admit.None {
		c.notifyDecision(d.decision, model.Result{Outcome: model.NotWritten, Reason: d.outcome.Reason})
		// A reason may tell of the policies or of a service that is there, so it needs the right to write too.
		if err := c.mayWrite(s.Names()...); err != nil {
			return err
		}
		c.noteCatalogRefusal(d)
		return refuse(answers[d.outcome.Cause].status, "service %q on node %q %s", s.Service.Name, s.Place.Node, d.outcome.Reason)
	}
	if s.DropsACheck(d.decision.Service) { // Consul will not see it, and so cannot guard it
		if err := c.mayWrite(s.Names()...); err != nil {
			c.notifyDecision(d.decision, resultOf(err))
			return err
		}
	}
	if err := c.takeClaims(d.id(), d.decision.Claims, d.decision.Service.Name); err != nil {
		return err
	}
	written, warnings := s.Carry(w, d.decision.Service)
	d.written, d.decision.Warnings = written, append(slices.Clip(d.decision.Warnings), warnings...)
	return nil
}
