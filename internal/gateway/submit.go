package gateway

import (
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
)

// examine judges a submission, and changes nothing.
func (c *call) examine(s *submission) (err error) {
	if err := c.guardIDs(s.Service, s.current); err != nil {
		return err
	}
	if !c.replacesChecks {
		s.addEarlierChecks()
	}
	if s.Caller, err = c.callerFor(s.Service.ID); err != nil {
		return err
	}
	if err := c.guardStrangersChecks(s); err != nil {
		return err
	}
	req := c.request(s.Service, s.Caller, nil)
	req.Previous, req.PreviousAtSidecar = c.previous(s), c.previousAtSidecar(s.Service)
	if other := req.Previous; other != nil && other.ID != s.Service.ID { // the agent would not guard it, and the catalog would lose it
		if err := c.mayDisplace(*other); err != nil {
			return err
		}
	}
	req.Precedents = c.precedents(s.Service.ScopedID(), func() []model.Precedent { return c.precedentsOnAgent(s) })
	if s.Decision, err = c.judge(s.Service.ScopedID(), req); err != nil {
		return err
	}
	if s.registered, err = c.registered(s); err != nil {
		return err
	}
	s.outcome = decide(s.Service, s.Decision, s.registered)
	if s.current == nil && s.outcome.Cause == admit.Denied {
		s.awaitsCheck, err = c.lacksOnlyACheck(req)
	}
	return err
}

// previous returns what a submission would replace, or nil. Another spelling of its ID is replaced in the catalog.
func (c *call) previous(s *submission) *model.Service {
	if s.current != nil {
		return new(s.asRegistered())
	}
	id := s.Service.ScopedID()
	if other := c.records.InAnyCase(id); other != nil && other.ID != id.ID {
		return other
	}
	if listed, found := c.Host.Engine().ObservedIn(id); found && listed.Service.ID != id.ID {
		return new(ledger.FromAgent(listed.Service, listed.Checks))
	}
	return nil
}

// previousAtSidecar returns a service with a record of its own that the sidecar of s would replace, or nil.
func (g *Gateway) previousAtSidecar(s model.Service) *model.Service {
	if sidecar := s.Sidecar(); sidecar != nil {
		id := s.ScopedID()
		if other := g.records.InAnyCase(id.With(sidecar.ID)); other != nil && g.records.Get(id.With(other.ID)) != nil {
			return other
		}
	}
	return nil
}

// registered returns what stays if a submission is turned down, or nil if the agent has nothing.
func (c *call) registered(s *submission) (*admit.Registered, error) {
	if s.current == nil {
		return nil, nil
	}
	r := &admit.Registered{Service: s.asRegistered(), Checked: len(s.checks) > 0 || s.previous != nil && s.previous.Unchecked}
	if recorded := r.Service.Sidecar(); recorded != nil {
		_, isReplacing := s.previous.JustRemoved(recorded.ID, time.Now())
		r.SidecarChecked = len(recorded.Checks) > 0 || isReplacing
	} else if sidecar := s.Decision.Service.Sidecar(); s.Decision.Verdict == model.Allow && sidecar != nil && len(sidecar.Checks) == 0 {
		// The agent may have a sidecar from before the record, to which Consul may have given checks of its own.
		observed, err := c.observeService(c.reader, c.ref(sidecar.ID))
		if err != nil {
			return nil, err
		}
		r.SidecarChecked = slices.ContainsFunc(observed.Checks, func(c model.CheckState) bool { return !strings.HasPrefix(c.Name, "Connect Sidecar ") })
	}
	return r, nil
}

// lacksOnlyACheck reports whether a client that adds checks later would be allowed once it has.
func (c *call) lacksOnlyACheck(req model.Request) (bool, error) {
	if len(req.Service.Checks) > 0 || !slices.ContainsFunc(c.TwoStepServices, func(pattern string) bool {
		matches, _ := path.Match(pattern, req.Service.Name)
		return matches
	}) {
		return false, nil
	}
	req.Service.Checks = []model.Check{ledger.UndefinedCheck("service:"+req.Service.ID, "")}
	d, err := c.judge(req.Service.ScopedID(), req)
	return d.Verdict == model.Allow, err
}

// carryOut writes a submission that has been examined, or turns it down. It needs the edit lock.
func (c *call) carryOut(s *submission) error {
	if s.outcome.Cause != admit.None {
		return c.turnDown(s)
	}
	id := s.Service.ScopedID()
	err := c.guardIDs(s.Decision.Service, nil) // hooks may have added checks
	var write *claims.Write
	if err == nil {
		write, err = c.beginWrite(id, s.Decision.Claims, s.admittedNames()...)
		err = explainRename(err, s.Service.Name, s.Decision.Service.Name)
	}
	if err == nil {
		err = c.write(s)
		write.End(s.outcomeOf(err))
	}
	if errors.Is(err, errOvertaken) {
		return err
	}
	if errors.Is(err, errRename) {
		s.outcome = admit.Outcome{Cause: admit.Denied, Reason: admit.AddressMoved(s.Decision, s.registered) + err.Error()}
		return c.turnDown(s)
	}
	c.refusals.Remove(id) // whatever the write did, which may have succeeded unheard
	c.notifyDecision(s.Decision, resultOf(err))
	if err != nil {
		return err
	}
	c.replace(id, s.previous, ledger.Written{Submission: s.Submission})
	if sidecar := s.Service.Sidecar(); sidecar != nil { // it may have had a record of its own
		c.apply(id.With(sidecar.ID), ledger.Removed{})
	}
	return nil
}

// turnDown refuses a submission, or holds it.
func (c *call) turnDown(s *submission) error {
	id, result := s.Service.ScopedID(), model.Result{Outcome: model.NotWritten, Reason: s.outcome.Reason}
	defer func() { c.notifyDecision(s.Decision, result) }()
	// A reason may tell of the policies or of a service that is there, so it needs the right to write too.
	if err := c.mayWrite(s.names()...); err != nil {
		return err
	}
	refused := refuse(answers[s.outcome.Cause].status, "service %q %s", s.Service.Name, s.outcome.Reason)
	if s.current != nil && s.previous != nil && s.Caller.IsStrangerTo(s.previous.RegisteredBy()) {
		// It is no new version of that service, whose record and status stay its own.
		c.Log.Warn("registration refused", "id", id.String(), "name", s.Service.Name, "caller", s.Caller.Origin(), "reason", s.outcome.Reason)
		return refused
	}
	if err := c.keepLastCheck(s); err != nil {
		c.Log.Warn("cannot register a removed check again, so its service has none", "id", id.String(), "error", err)
	}
	event := ledger.TurnedDown{Submission: s.Submission, Outcome: s.outcome, Registered: s.registered, AwaitsCheck: s.awaitsCheck}
	if s.awaitsCheck || c.holdsForNomad(id, s.previous) {
		result.Outcome = model.Held
		c.refusals.Remove(id)
		c.replace(id, s.previous, event)
		return nil
	}
	c.noteRefusal(ledger.Next(s.previous, event, time.Now()))
	return refused
}
