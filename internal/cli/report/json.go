package report

import (
	"cmp"

	"github.com/policy-registrar/registrar/core/model"
)

type document struct {
	Decisions []decision      `json:"decisions"`
	Actions   []model.Action  `json:"actions"`
	Errors    []model.Problem `json:"errors"`
	Warnings  []model.Problem `json:"warnings"`
	Notes     []model.Problem `json:"notes,omitempty"`
	// Undeclared are services with our owner's mark that nothing declares, and that stay.
	Undeclared []undeclared `json:"undeclared"`
}

type decision struct {
	model.Decision
	Line   int         `json:"line,omitempty"`
	State  model.State `json:"state,omitempty"`
	Reason string      `json:"reason,omitempty"`
	Probes []probed    `json:"probes,omitempty"`
}

type undeclared struct {
	ID        string      `json:"id"`
	Namespace string      `json:"namespace,omitempty"`
	Node      string      `json:"node,omitempty"`
	Source    string      `json:"source"`
	State     model.State `json:"state"`
}

func (o Outcome) document() document {
	doc := document{Decisions: []decision{}, Actions: []model.Action{}, Errors: []model.Problem{}, Warnings: []model.Problem{}, Undeclared: []undeclared{}}
	doc.Notes = o.Notes
	doc.Actions = append(doc.Actions, o.Actions...)
	for _, s := range o.Services {
		if s.Entry == nil {
			doc.Undeclared = append(doc.Undeclared, undeclared{ID: s.ID, Namespace: s.Namespace, Node: s.Node, Source: s.Source, State: s.State})
		}
		if s.Entry == nil || s.Decision == nil {
			continue
		}
		d := decision{Decision: *s.Decision, Line: s.Entry.Line, Probes: probesOf(*s.Decision)}
		d.Service = d.Service.Redacted()
		if o.Job != Check {
			d.State, d.Reason = s.State, s.Reason
		}
		doc.Decisions = append(doc.Decisions, d)
	}
	for _, f := range o.findings() {
		problem := model.Problem{Origin: cmp.Or(f.origin, f.service), Line: f.line, Message: f.withService()}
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
