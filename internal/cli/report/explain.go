package report

import (
	"cmp"
	"io"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/support/redact"
	"github.com/policy-registrar/registrar/internal/support/text"
)

// Explanation is one service's way from its source to Consul.
type Explanation struct {
	Source    string        `json:"source"`
	Line      int           `json:"line"`
	Submitted model.Service `json:"submitted"`
	// Probes are the results that the steps of the mutate phase saw.
	Probes   []probed       `json:"probes,omitempty"`
	Steps    []step         `json:"steps"`
	Decision model.Decision `json:"decision"`
	// Actions are what apply would write now, and State where that would leave the service.
	Actions []model.Action `json:"actions"`
	State   model.State    `json:"state"`
	Reason  string         `json:"reason,omitempty"`
	// Agent and Catalog are nil where the service is absent, or if Unreachable says why they are unknown.
	Agent       *Observed `json:"agent"`
	Catalog     *Observed `json:"catalog"`
	Unreachable string    `json:"unreachable,omitempty"`

	ref model.Ref
}

// Observed is a service as Consul has it.
type Observed struct {
	Node    string             `json:"node,omitempty"`
	Service model.Service      `json:"service"`
	Checks  []model.CheckState `json:"checks"`
}

type step struct {
	Service      string         `json:"service"`
	Hook         string         `json:"hook"`
	Mode         hooks.Mode     `json:"mode"`
	Phase        hooks.Phase    `json:"phase"`
	Microseconds int64          `json:"microseconds"`
	Changes      []model.Change `json:"changes,omitempty"`
	Deny         []string       `json:"deny,omitempty"`
	Warn         []string       `json:"warn,omitempty"`
	RejectChecks []string       `json:"reject_checks,omitempty"`
	Claims       []string       `json:"claims,omitempty"`
	Printed      []string       `json:"printed,omitempty"`
	Error        string         `json:"error,omitempty"`
}

// Explain gathers an explanation without secrets. The caller adds what Consul holds.
func Explain(status model.Status, decision model.Decision, steps []hooks.Step, actions []model.Action) Explanation {
	e := Explanation{
		Source: status.Source, Line: status.Entry.Line, Submitted: status.Entry.Service.Redacted(), Decision: decision,
		State: status.State, Reason: status.Reason, Steps: stepsOf(steps), Actions: []model.Action{}, ref: decision.Service.Ref(),
	}
	e.Decision.Service, e.Probes = decision.Service.Redacted(), probesOf(decision)
	for _, action := range actions {
		if action.ScopedID() == status.ScopedID() {
			e.Actions = append(e.Actions, action)
		}
	}
	return e
}

func stepsOf(steps []hooks.Step) []step {
	all := []step{}
	for _, s := range steps {
		shown := step{
			Service: s.Input.Service.ID, Hook: s.Hook, Mode: s.Mode, Phase: s.Phase, Microseconds: s.Took.Microseconds(),
			Changes: s.Changes, Deny: s.Validation.Deny, Warn: s.Validation.Warn, Printed: s.Printed,
			Error: text.OfError(s.Err),
		}
		for _, r := range s.Validation.RejectChecks {
			shown.RejectChecks = append(shown.RejectChecks, r.ID+": "+r.Reason)
		}
		for _, c := range s.Validation.Claims {
			shown.Claims = append(shown.Claims, claims.Name(model.Claim{Key: c.Key, Holder: c.Holder, Partial: c.Partial}))
		}
		all = append(all, shown)
	}
	return all
}

// Ref returns what is needed to read the service from the agent.
func (e *Explanation) Ref() model.Ref { return e.ref }

// ExitStatus is that of a plan of this service alone, except that Consul need not answer.
func (e *Explanation) ExitStatus() int {
	status := model.Status{State: e.State, Decision: &e.Decision}
	if status.State == model.StatePending {
		status.State = model.StateSynced
	}
	return Outcome{Report: model.Report{Services: []model.Status{status}}}.ExitStatus()
}

// Write shows the explanation as text or json.
func (e *Explanation) Write(w io.Writer, format string) error {
	for _, observed := range []*Observed{e.Agent, e.Catalog} {
		observed.redact()
	}
	return Write(w, format, e, e.print)
}

func (e *Explanation) print(p *Printer) {
	d := e.Decision
	p.Line(Bold, "%s, from %s:%d (source %s)", d.ScopedID(), d.Origin, e.Line, e.Source)
	p.Line(Plain, "    %s", Describe(e.Submitted))
	printJudgement(p, d, e.Probes, e.Steps)
	e.printConsul(p)
}

// printJudgement follows a service through the hooks.
func printJudgement(p *Printer, d model.Decision, probes []probed, steps []step) {
	Each(p, Faint, "exempt from ", d.Exemptions)
	for _, result := range probes {
		p.Line(Plain, "%s", result)
	}
	if len(probes) > 0 {
		p.Line(Faint, "    only the mutate phase sees results; --input shows their output")
	}
	for _, s := range steps {
		s.print(p, d.ID)
	}
	if d.Verdict == model.Allow {
		p.Line(Green, "verdict: allow")
		p.Line(Plain, "    %s", Describe(d.Service))
	} else {
		p.Line(Red, "verdict: %s: %s", d.Verdict, d.Reason())
	}
	Each(p, Yellow, "    warning: ", d.Warnings)
}

// redact does nothing for nil.
func (o *Observed) redact() {
	if o == nil {
		return
	}
	o.Service = o.Service.Redacted()
	for i, c := range o.Checks {
		c.Name, c.Notes = redact.Text(c.Name), redact.Text(c.Notes)
		c.Output = "" // it may quote a whole response
		o.Checks[i] = c
	}
}

func (s step) print(p *Printer, id string) {
	title := string(s.Phase) + " " + s.Hook
	if s.Service != id {
		title += " on " + s.Service
	}
	if s.Mode != hooks.Enforce {
		title += " [" + string(s.Mode) + "]"
	}
	p.Line(Plain, "%s  (%s)", title, time.Duration(s.Microseconds)*time.Microsecond)
	p.Changes("    ", s.Changes)
	Each(p, Faint, "    print: ", s.Printed)
	Each(p, Red, "    deny: ", s.Deny)
	Each(p, Yellow, "    warn: ", s.Warn)
	Each(p, Yellow, "    reject check: ", s.RejectChecks)
	Each(p, Plain, "    claim: ", s.Claims)
	if s.Error != "" {
		p.Line(Red, "    error: %s", s.Error)
	}
}

func (e *Explanation) printConsul(p *Printer) {
	if e.Unreachable != "" {
		p.Line(Yellow, "agent and catalog: not known: %s", e.Unreachable)
		return
	}
	if e.Decision.Node == "" {
		e.Agent.print(p, "agent")
	}
	e.Catalog.print(p, "catalog")
	for _, action := range e.Actions {
		p.Line(opStyles[action.Op], "next: %s", action.Op)
		p.Changes("    ", action.Changes)
	}
	if len(e.Actions) == 0 {
		p.Line(Bold, "state: %s: %s", e.State, cmp.Or(e.Reason, "nothing to write"))
	}
}

func (o *Observed) print(p *Printer, place string) {
	if o == nil {
		p.Line(Plain, "%s: not registered", place)
		return
	}
	p.Line(Plain, "%s: %s", place, Describe(o.Service))
	if owner, source := o.Service.Owner(); owner != "" {
		p.Line(Faint, "    owner %s, source %s", owner, source)
	}
	for _, c := range o.Checks {
		p.Line(Plain, "    check %s: %s", c.ID, c.Status)
	}
}
