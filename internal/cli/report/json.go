package report

import (
	"cmp"

	"github.com/policy-registrar/registrar/core"
)

type document struct {
	Decisions []decision     `json:"decisions"`
	Actions   []core.Action  `json:"actions"`
	Errors    []core.Problem `json:"errors"`
	Warnings  []core.Problem `json:"warnings"`
	Notes     []core.Problem `json:"notes,omitempty"`
	// Undeclared are services with our owner's mark that nothing declares, and that stay.
	Undeclared []undeclared `json:"undeclared"`
}

type decision struct {
	core.Decision
	Line   int        `json:"line,omitempty"`
	State  core.State `json:"state,omitempty"`
	Reason string     `json:"reason,omitempty"`
}

type undeclared struct {
	ID        string     `json:"id"`
	Namespace string     `json:"namespace,omitempty"`
	Node      string     `json:"node,omitempty"`
	Source    string     `json:"source"`
	State     core.State `json:"state"`
}

func (o Outcome) document() document {
	doc := document{Decisions: []decision{}, Actions: []core.Action{}, Errors: []core.Problem{}, Warnings: []core.Problem{}, Undeclared: []undeclared{}}
	doc.Notes = o.Notes
	doc.Actions = append(doc.Actions, o.Actions...)
	for _, s := range o.Services {
		if s.Entry == nil {
			doc.Undeclared = append(doc.Undeclared, undeclared{ID: s.ID, Namespace: s.Namespace, Node: s.Node, Source: s.Source, State: s.State})
		}
		if s.Entry == nil || s.Decision == nil {
			continue
		}
		d := decision{Decision: *s.Decision, Line: s.Entry.Line}
		d.Service = d.Service.Redacted()
		if o.Job != Check {
			d.State, d.Reason = s.State, s.Reason
		}
		doc.Decisions = append(doc.Decisions, d)
	}
	for _, f := range o.findings() {
		problem := core.Problem{Origin: cmp.Or(f.origin, f.service), Line: f.line, Message: f.withService()}
		if f.severity == failure {
			doc.Errors = append(doc.Errors, problem)
		} else if f.severity == warning && f.service == "" {
			doc.Warnings = append(doc.Warnings, problem)
		}
	}
	return doc
}

func (f finding) withService() string {
	if f.service == "" {
		return f.text()
	}
	return "service " + f.service + ": " + f.text()
}
