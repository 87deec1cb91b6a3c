package gateway

import (
	"cmp"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/admit"
)

// isNomads goes by the ID, since nothing else in a request identifies Nomad.
func isNomads(id string) bool { return strings.HasPrefix(id, "_nomad-") }

func (c *call) submit(s *submission) error {
	if err := c.guardIDs(s.service, s.current); err != nil {
		return err
	}
	s.addEarlierChecks()
	d := c.judge(c.ctx, s.service, c.attributes())
	c.notifyDecision(d)
	shown := d
	shown.Service = d.Service.WithoutTokens()

	next := &record{State: admitted, Since: time.Now(), Submitted: s.service, Extras: s.extras, Recovered: s.recovered, Attributes: c.attributes(), review: d.Expires, decision: &shown}
	registered, err := c.registered(s, d)
	if err != nil {
		return err
	}
	if o := decide(s.service, d, registered); o.Cause != admit.None {
		return c.turnDown(s, next, d, o)
	}
	c.refusals.remove(s.service.ID) // whatever the write does, which may succeed unheard
	next.Admitted, next.Dropped = d.Service, droppedChecks(s.service, d)
	if s.recovered {
		next.Admitted = s.service
		next.Admitted.Checks = d.Service.Checks
	}
	if err := c.guardIDs(d.Service, nil); err != nil { // hooks may have added checks
		return err
	}
	if err := c.write(s, next); errors.Is(err, errRename) {
		next.Admitted, next.Dropped = core.Service{}, nil
		return c.turnDown(s, next, d, admit.Outcome{Cause: admit.Denied, Reason: admit.AddressMoved(d, registered) + err.Error()})
	} else if err != nil {
		return err
	}
	c.commit(s, next)
	for _, m := range slices.Concat(d.Warnings, d.DryRun) {
		c.Log.Warn("policy warning", "id", d.ID, "hook", m.Hook, "message", m.Message)
	}
	return nil
}

// registered returns what stays if a submission is turned down, or nil if the agent has nothing.
func (c *call) registered(s *submission, d core.Decision) (*admit.Registered, error) {
	if s.current == nil {
		return nil, nil
	}
	r := &admit.Registered{Service: s.asRegistered(), Checked: len(s.checks) > 0 || s.isUnchecked()}
	if recorded := r.Service.Sidecar(); recorded != nil {
		r.SidecarChecked = len(recorded.Checks) > 0
	} else if sidecar := d.Service.Sidecar(); d.Verdict == core.Allow && sidecar != nil && len(sidecar.Checks) == 0 {
		// The agent may have a sidecar from before the record.
		listing, err := c.agent.reader.Get(c.ctx, c.scope(sidecar.Ref()))
		if err != nil {
			return nil, err
		}
		r.SidecarChecked = slices.ContainsFunc(listing.Checks, isClientsCheck)
	}
	return r, nil
}

// isClientsCheck is false for maintenance, and for the checks that Consul gives a sidecar without any.
func isClientsCheck(c core.CheckState) bool {
	return !isMaintenance(c.ID) && !strings.HasPrefix(c.Name, "Connect Sidecar ")
}

func droppedChecks(submitted core.Service, d core.Decision) map[string]string {
	dropped := map[string]string{}
	for _, c := range submitted.AllChecks() {
		if !hasCheck(d.Service.AllChecks(), c.ID) && !isStandIn(submitted, c.ID) {
			dropped[c.ID] = "removed by a hook"
		}
	}
	for _, r := range d.RejectedChecks {
		if dropped[r.ID] != "" {
			dropped[r.ID] = r.Hook + ": " + r.Reason
		}
	}
	return dropped
}

// turnDown refuses a submission, or holds it. Nomad is refused once, so that the
// reason reaches its log, and then held: its sync stops at a failure, and would
// take other jobs' services with it.
func (c *call) turnDown(s *submission, next *record, d core.Decision, o admit.Outcome) error {
	// A reason may tell of the policies or of a service that is there, so it needs the right to write too.
	if err := c.mayWrite(s.names()...); err != nil {
		return err
	}
	id, previous := s.service.ID, s.previous
	next.State, next.Reason, next.nudge = held, o.Reason, o.Cause == admit.HookFailed
	if s.current != nil {
		next.State, next.Admitted = retained, s.asRegistered()
	}
	if previous != nil && next.State == retained {
		next.Dropped, next.Unchecked = previous.Dropped, previous.Unchecked
	}

	alreadyTold := previous != nil && previous.State != admitted && previous.State != incomplete
	switch {
	case s.current == nil && d.Verdict == core.Deny && c.lacksOnlyACheck(s.service):
		next.State = incomplete
	case !isNomads(id) || !alreadyTold && !c.records.refusedBefore(id):
		if isNomads(id) {
			c.records.noteRefused(id)
		}
		c.Log.Warn("registration refused", "id", id, "name", s.service.Name, "caller", d.Origin, "reason", o.Reason)
		c.noteRefusal(next)
		return refuse(answers[o.Cause].status, "service %q %s", s.service.Name, o.Reason)
	}
	c.commit(s, next)
	return nil
}

func (s *submission) isUnchecked() bool { return s.previous != nil && s.previous.Unchecked }

// names are those that the caller must be able to write: the submitted ones, and whichever has the ID now.
func (s *submission) names() []string {
	names := []string{s.service.Name}
	if sidecar := s.service.Sidecar(); sidecar != nil && !s.checkOnly {
		names = append(names, sidecar.Name)
	}
	if s.current != nil {
		names = append(names, s.current.Name)
	} else if s.previous != nil {
		names = append(names, s.previous.Submitted.Name)
	}
	return names
}

// asRegistered is the service as the agent has it, for one that stays so.
func (s *submission) asRegistered() core.Service {
	if s.previous != nil && !s.previous.isHeld() {
		registered := s.previous.Admitted
		registered.Checks = slices.DeleteFunc(slices.Clone(registered.Checks), func(c core.Check) bool { return !s.agentHas(c.ID) })
		return registered
	}
	registered := s.current.AsSubmitted().WithDefaults()
	for _, c := range s.checks {
		registered.Checks = append(registered.Checks, standIn(c.ID, c.Name))
	}
	return registered
}

// lacksOnlyACheck reports whether a client that adds checks later would be allowed once it has.
func (c *call) lacksOnlyACheck(s core.Service) bool {
	if len(s.Checks) > 0 || !slices.ContainsFunc(c.TwoStepServices, func(pattern string) bool {
		matches, _ := path.Match(pattern, s.Name)
		return matches
	}) {
		return false
	}
	s.Checks = []core.Check{standIn("service:"+s.ID, "")}
	return c.judge(c.ctx, s, c.attributes()).Verdict == core.Allow
}

func (c *call) commit(s *submission, next *record) {
	id, previous := s.service.ID, cmp.Or(s.previous, &record{})
	if previous.State == next.State {
		next.Since = previous.Since
	}
	if next.State != admitted && (previous.State != next.State || previous.Reason != next.Reason) {
		c.Log.Warn("service "+string(next.State), "id", id, "name", s.service.Name, "reason", next.Reason)
	}
	for _, check := range slices.Sorted(maps.Keys(next.Dropped)) {
		if previous.Dropped[check] == "" {
			c.Log.Warn("check dropped; its client sees it as passing, so it gates no deployment and no restart", "id", id, "check", check, "reason", next.Dropped[check])
		}
	}
	c.records.save(id, next)
	c.refusals.remove(id)
	c.notify(next.status())
}
