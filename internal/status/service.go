package status

import (
	"cmp"
	"fmt"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// States are all the states, worst first.
var States = []core.State{
	core.StateFailing, core.StateConflict, core.StateDenied, core.StateRetained, core.StateHeld,
	core.StatePending, core.StateOrphaned, core.StateWithdrawn, core.StateSynced,
}

// Service is one service of one source.
type Service struct {
	ID string `json:"id"`
	// Namespace is empty for the default one.
	Namespace string `json:"namespace,omitempty"`
	// Node is set for a service without an agent.
	Node     string     `json:"node,omitempty"`
	Name     string     `json:"name"`
	Source   string     `json:"source"`
	Origin   string     `json:"origin,omitempty"`
	Provider string     `json:"provider"`
	State    core.State `json:"state"`
	Reason   string     `json:"reason,omitempty"`
	Since    time.Time  `json:"since"`
	// Outdated is set on a service of the gateway that the hooks would now treat differently.
	Outdated bool `json:"outdated,omitempty"`
	// Health and Checks are set while the provider holds the service.
	Health core.Health `json:"health,omitempty"`
	Checks []Check     `json:"checks,omitempty"`
	// Recovered is set if the gateway has lost the submission, and has in its place what hooks once made of it.
	Recovered bool `json:"recovered,omitempty"`

	// WithDetail sets these. They hold no secrets.
	Submitted  *core.Service  `json:"submitted,omitempty"`
	Decision   *core.Decision `json:"decision,omitempty"`
	Registered *core.Service  `json:"registered,omitempty"`

	entry      *core.Entry
	decision   *core.Decision
	registered *core.Service
}

// Check is a registered check. Its output is left out, since that may quote a URL's password.
type Check struct {
	ID     string      `json:"id"`
	Name   string      `json:"name"`
	Status core.Health `json:"status"`
}

// Checks converts what a provider holds.
func Checks(states []core.CheckState) (checks []Check) {
	for _, c := range states {
		checks = append(checks, Check{ID: c.ID, Name: redact.Text(c.Name), Status: c.Status})
	}
	return checks
}

// NewService describes a service. observed is what has its ID in a provider, which may be nothing, or another's.
func NewService(s core.Status, observed model.Observation) Service {
	service := Service{
		ID: s.ID, Namespace: s.Namespace, Node: s.Node, Source: s.Source, Provider: s.Provider, State: s.State, Reason: redact.Text(s.Reason), Since: s.Since, Outdated: s.Outdated,
		entry: s.Entry, decision: s.Decision,
	}
	if _, source := observed.Service.Owner(); source == s.Source && s.State != core.StateConflict {
		service.Name, service.Health, service.Checks, service.registered = observed.Service.Name, observed.Health(), Checks(observed.Checks), &observed.Service
		if s.State == core.StateSynced && s.Node == "" {
			service.State, service.Reason = observed.State, observed.Reason // the gateway does not read the catalog
		}
	}
	if e := s.Entry; e != nil {
		service.Name, service.Origin = e.Service.Name, e.Place()
	}
	return service
}

// Label is the ID as people see and give it, after any node, and its namespace unless that is the default one.
func (s Service) Label() string { return model.NewScopedID(s.Namespace, s.ID).On(s.Node).String() }

// WithRegistered returns s with what its provider is known to hold, unless that is nil.
func (s Service) WithRegistered(registered *core.Service) Service {
	s.registered = cmp.Or(registered, s.registered)
	return s
}

// WithDetail returns s with its versions and its decision.
func (s Service) WithDetail() Service {
	if s.entry != nil {
		s.Submitted = new(s.entry.Service.Redacted())
	}
	if s.decision != nil {
		s.Decision = new(*s.decision)
		s.Decision.Service = s.decision.Service.Redacted()
	}
	if s.registered != nil {
		s.Registered = new(s.registered.AsSubmitted().Redacted())
	}
	return s
}

// Note is the reason for a service's state, or else for its health.
func (s Service) Note() string {
	if s.Outdated {
		return "outdated: " + s.Reason
	}
	for _, c := range s.Checks {
		if s.Reason == "" && c.Status != core.Passing && c.Status == s.Health {
			return fmt.Sprintf("check %q is %s", c.ID, c.Status)
		}
	}
	return s.Reason
}

// Age is the time from then to now, in its largest unit.
func Age(then, now time.Time) string {
	switch d := max(now.Sub(then), 0); {
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	default:
		return fmt.Sprintf("%dd", d/(24*time.Hour))
	}
}

// Ago is Age as a phrase, and "never" for the zero time.
func Ago(then, now time.Time) string {
	if then.IsZero() {
		return "never"
	}
	return Age(then, now) + " ago"
}

// Remark is something that a hook said.
type Remark struct {
	Kind string
	core.Message
}

// Remarks lists everything in the decision but its edits. It needs the detail.
func (s Service) Remarks() (remarks []Remark) {
	d := s.Decision
	if d == nil {
		return nil
	}
	add := func(kind string, messages ...core.Message) {
		for _, m := range messages {
			remarks = append(remarks, Remark{kind, m})
		}
	}
	add("error", d.Errors...)
	add("denied", d.Denials...)
	for _, r := range d.RejectedChecks {
		add("rejected check", core.Message{Hook: r.Hook, Message: r.ID + ": " + r.Reason})
	}
	add("warning", d.Warnings...)
	add("dry run", d.DryRun...)
	add("exempt", d.Exemptions...)
	for _, c := range d.Claims {
		if !c.Lost {
			add("claims", core.Message{Hook: c.Hook, Message: claims.Name(c)})
		}
	}
	return remarks
}
