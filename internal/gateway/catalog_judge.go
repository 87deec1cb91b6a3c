package gateway

import (
	"cmp"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/catalog"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
)

// catalogDecision is a service of a catalog write that has been judged.
type catalogDecision struct {
	ledger.Submission
	subject *catalog.Subject
	outcome admit.Outcome
	// write is set once it is admitted.
	write *claims.Write
}

// admitToCatalog judges each service that a write changes, and edits the write. It stops at the
// first refusal, and returns the services that were admitted until then.
func (c *call) admitToCatalog(w *consulwire.CatalogWrite, parts []*catalog.Part) (admitted []*catalogDecision, _ error) {
	for _, p := range parts {
		c := c.at(p.Place)
		if err := c.guardCatalog(p); err != nil {
			return admitted, err
		}
		for _, s := range p.Subjects {
			var d *catalogDecision
			err := c.untilNotOvertaken(func() (err error) {
				if d, err = c.judgeInCatalog(s); err != nil || d == nil {
					return err
				}
				return c.carry(w, d)
			})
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
func (c *call) guardCatalog(p *catalog.Part) error {
	own := c.Host.Environment().Node
	if p.Place.Datacenter != "" && own.Datacenter != "" || !catalog.SameNode(p.Place.Node, own.Name) {
		return nil
	}
	known, err := c.observe()
	if err != nil {
		return err
	}
	for _, s := range p.Subjects {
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
	d := &catalogDecision{subject: s, Submission: ledger.Submission{Service: s.Service, Catalog: s.Location(s.Version)}}
	if d.Caller, err = c.caller(); err != nil {
		return nil, err
	}
	d.Caller.Attributes["catalog_node"] = s.Place.Node
	last, before := c.records.Get(s.ID()), s.Before
	var previous *model.Service
	if before != nil {
		previous = &before.Service
	}
	precedents := c.precedents(s.ID(), func() []model.Precedent { return c.precedentsInCatalog(s, last) })
	judge := func(submitted model.Service) (model.Decision, error) {
		req := c.request(submitted, d.Caller, d.Catalog)
		req.Previous, req.Precedents = previous, precedents
		if s.ForgesMarks { // validation refuses it, even where hooks are skipped
			return withRequest(admit.Judge(c.ctx, nil, req), req), nil
		}
		return c.judge(s.ID(), req)
	}
	if before != nil {
		d.Service, d.Decision, err = catalog.JudgeOnce(s.Service, before.Service, last, judge)
	} else {
		d.Decision, err = judge(s.Service)
	}
	if err != nil {
		return nil, err
	}
	if s.Reach == catalog.Relabelled {
		if worse, err := c.isWorseOff(d); err != nil || !worse {
			return nil, err
		}
	}

	d.outcome = decide(s.Service, d.Decision, s.Registered())
	if obstacle := s.Obstacle(d.Decision.Service); d.outcome.Cause == admit.None && obstacle != "" {
		reason := admit.AddressMoved(d.Decision, s.Registered()) + "left as it is, since " + obstacle
		d.outcome = admit.Outcome{Cause: admit.Denied, Retained: true, Reason: reason}
	}
	d.Decision.ID = ledger.PublicID(s.ID()).ID
	return d, nil
}

// isWorseOff reports whether hooks have something against a service on its new node that they
// do not have on the old. A service that breaks a rule anyway must not keep its node from changing.
func (c *call) isWorseOff(d *catalogDecision) (bool, error) {
	if d.Decision.Verdict == model.Allow {
		return false, nil
	}
	before := d.subject.Before
	req := c.request(d.Service, d.Caller, d.subject.Location(*before))
	req.Previous = &before.Service
	old, err := c.judge(d.subject.ID(), req)
	isNew := func(m model.Message) bool { return !slices.Contains(old.Denials, m) }
	return admit.CauseOf(d.Decision) == admit.HookFailed || slices.ContainsFunc(d.Decision.Denials, isNew), err
}

// carry takes a decision into the write, or returns the refusal.
func (c *call) carry(w *consulwire.CatalogWrite, d *catalogDecision) error {
	s := d.subject
	if d.outcome.Cause != admit.None {
		c.notifyDecision(d.Decision, model.Result{Outcome: model.NotWritten, Reason: d.outcome.Reason})
		// A reason may tell of the policies or of a service that is there, so it needs the right to write too.
		if err := c.mayWrite(s.Names()...); err != nil {
			return err
		}
		event := ledger.TurnedDown{Submission: d.Submission, Outcome: d.outcome, Registered: s.Registered()}
		c.noteRefusal(ledger.Next(nil, event, time.Now()))
		return refuse(answers[d.outcome.Cause].status, "service %q on node %q %s", s.Service.Name, s.Place.Node, d.outcome.Reason)
	}
	if s.DropsACheck(d.Decision.Service) { // Consul will not see it, and so cannot guard it
		if err := c.mayWrite(s.Names()...); err != nil {
			c.notifyDecision(d.Decision, resultOf(err))
			return err
		}
	}
	var err error
	if d.write, err = c.beginWrite(s.ID(), d.Decision.Claims, d.Decision.Service.Name); err != nil {
		return err
	}
	written, warnings := s.Carry(w, d.Decision.Service)
	d.Carried, d.Decision.Warnings = written, slices.Concat(d.Decision.Warnings, warnings)
	return nil
}
