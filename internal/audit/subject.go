package audit

import (
	"context"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
)

// subject is one version of an instance, without its checks. The catalog lists a sidecar
// apart, but it is judged nested in its parent, whose exemptions it shares.
type subject struct {
	service model.Service
	// parent is nil unless the service is a sidecar.
	parent *model.Service
}

// subjectOf finds an instance among the submissions, and returns the one that it is a part of.
func subjectOf(at Instance, submissions map[Instance]Submission) (_ subject, _ Submission, found bool) {
	own, found := submissions[at]
	service := own.Service
	parentID, hasSidecarID := model.ParentID(at.ID)
	parent, hasParent := submissions[Instance{Node: at.Node, ID: parentID, Namespace: at.Namespace}]
	if hasSidecarID && hasParent {
		if sidecar := parent.Service.Sidecar(); sidecar != nil {
			service, found = *sidecar, true
		}
		if service.Proxy != nil {
			return subject{service: withoutChecks(service), parent: new(withoutChecks(parent.Service.WithSidecar(nil)))}, parent, true
		}
	}
	return subject{service: withoutChecks(service.WithSidecar(nil))}, own, found
}

func withoutChecks(s model.Service) model.Service {
	s.Checks = nil
	if sidecar := s.Sidecar(); sidecar != nil {
		return s.WithSidecar(new(withoutChecks(*sidecar)))
	}
	return s
}

// with returns what hooks are asked about, given guesses for the instance's checks.
func (s subject) with(checks []model.Check) model.Service {
	s.service.Checks = checks
	if s.parent == nil {
		return s.service
	}
	return s.parent.WithSidecar(&s.service)
}

// own keeps what a decision says of the subject itself.
func (s subject) own(d model.Decision) model.Decision {
	if s.parent == nil {
		return d
	}
	for _, list := range []*[]model.Message{&d.Denials, &d.Warnings, &d.DryRun, &d.Errors} {
		*list = slices.DeleteFunc(*list, func(m model.Message) bool { return !m.Sidecar })
	}
	d.Changes = slices.DeleteFunc(d.Changes, func(c model.Change) bool { return !c.Sidecar })
	d.RejectedChecks = slices.DeleteFunc(d.RejectedChecks, func(r model.RejectedCheck) bool { return !r.Sidecar })
	return d
}

// trial is how one instance is judged.
type trial struct {
	admitter model.Admitter
	// request lacks its service. submitted is that, and registered, which may be nil, the version that stands.
	request    model.Request
	submitted  subject
	registered *subject
	// isGuessing is set if the catalog lacks the definition of one of the instance's checks.
	isGuessing bool
}

func (t trial) judge(ctx context.Context, guesses []model.Check) (model.Request, model.Decision) {
	req := t.request
	if t.isGuessing {
		req.GuessedChecks = len(guesses)
	}
	if t.registered != nil {
		registered := req
		registered.Service = t.registered.with(guesses).WithDefaults()
		req.Registered = &registered
	}
	req.Service = t.submitted.with(guesses).WithDefaults()
	return req, admit.Judge(ctx, t.admitter, req)
}

// opinions are what hooks say of an instance that has these checks.
func (t trial) opinions(ctx context.Context, checks []model.Check) []Statement {
	t.isGuessing = hasUndefined(checks)
	return examine(t.submitted.service, checks, func(guesses []model.Check) answer {
		_, d := t.judge(ctx, guesses)
		return answerOf(t.submitted.service.Name, t.submitted.own(d))
	})
}

// faults are what registrar's own validation says. Checks are left out, since theirs would be those of a guess.
func (t trial) faults(ctx context.Context) (statements []Statement) {
	req, d := t.judge(ctx, nil)
	warnings, err := req.ValidateAdmitted(withoutChecks(d.Service))
	if err != nil {
		message := "invalid: " + err.Error()
		return []Statement{{service: t.submitted.service.Name, kind: Denied, message: message, countsAs: message}}
	}
	for _, m := range warnings {
		statements = append(statements, Statement{service: t.submitted.service.Name, kind: Warning, message: m.Message})
	}
	return statements
}
