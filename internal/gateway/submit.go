package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core"
)

func (g *Gateway) judge(ctx context.Context, s core.Service, attributes map[string]any) core.Decision {
	origin := cmp.Or(fmt.Sprint(attributes["address"]), "socket")
	if g.isNomadItself(s) {
		return core.Decision{ID: s.ID, Origin: origin, Verdict: core.Allow, Service: s, Exemptions: []core.Message{{Message: "Nomad's own service"}}}
	}
	return g.Host.Admit(ctx, core.Request{
		Service: s, Environment: g.Host.Environment(),
		Source: core.RequestSource{Kind: core.GatewaySource, Name: core.GatewaySource, Origin: origin, Attributes: attributes},
	})
}

// isNomadItself matches the name too, because any client can choose any ID.
func (g *Gateway) isNomadItself(s core.Service) bool {
	return (strings.HasPrefix(s.ID, "_nomad-server-") || strings.HasPrefix(s.ID, "_nomad-client-")) && slices.Contains(g.NomadServices, s.Name) &&
		s.Kind == "" && s.Connect == nil && !slices.ContainsFunc(s.Checks, func(c core.Check) bool { return len(c.Args) > 0 })
}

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
	status, reason := objection(d, (len(s.checks) > 0 || s.isUnchecked()) && len(s.service.Checks) > 0)
	if status != 0 {
		return c.turnDown(s, next, d, status, reason)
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
		return c.turnDown(s, next, d, http.StatusForbidden, err.Error())
	} else if err != nil {
		return err
	}
	c.commit(s, next)
	for _, m := range slices.Concat(d.Warnings, d.DryRun) {
		c.Log.Warn("policy warning", "id", d.ID, "hook", m.Hook, "message", m.Message)
	}
	return nil
}

// objection says why a decision cannot be written, and with which status. It is 0 if it can.
func objection(d core.Decision, isChecked bool) (status int, reason string) {
	switch {
	case d.Verdict == core.Deny:
		return http.StatusForbidden, "denied: " + d.Reason()
	case d.Verdict == core.Error && d.Errors[0].Hook == "":
		return http.StatusBadRequest, "invalid: " + d.Reason()
	case d.Verdict == core.Error:
		return http.StatusServiceUnavailable, "not judged: " + d.Reason()
	case isChecked && len(d.Service.Checks) == 0:
		for _, r := range d.RejectedChecks {
			reason += fmt.Sprintf(": %s: %s", r.Hook, r.Reason)
		}
		return http.StatusForbidden, "left as it is, since it would lose its last check to a hook" + reason
	}
	return 0, ""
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
func (c *call) turnDown(s *submission, next *record, d core.Decision, status int, reason string) error {
	// A reason may tell of the policies or of a service that is there, so it needs the right to write too.
	if err := c.mayWrite(s.names()...); err != nil {
		return err
	}
	id, previous := s.service.ID, s.previous
	next.State, next.Reason, next.nudge = held, reason, status == http.StatusServiceUnavailable
	if s.current != nil {
		next.State, next.Admitted = retained, s.asRegistered()
	}
	if previous != nil && next.State == retained {
		next.Dropped, next.Unchecked = previous.Dropped, previous.Unchecked
	}

	switch alreadyTold := previous != nil && previous.State != admitted && previous.State != incomplete; {
	case s.current == nil && d.Verdict == core.Deny && c.lacksOnlyACheck(s.service):
		next.State = incomplete
	case !isNomads(id) || !alreadyTold && !c.records.refusedBefore(id):
		c.Log.Warn("registration refused", "id", id, "name", s.service.Name, "caller", d.Origin, "reason", reason)
		c.noteRefusal(next)
		return refuse(status, "service %q %s", s.service.Name, reason)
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
