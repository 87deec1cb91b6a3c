package status

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// States are all the states, worst first.
var States = []model.State{
	model.StateFailing, model.StateConflict, model.StateDenied, model.StateRetained, model.StateHeld,
	model.StatePending, model.StateOrphaned, model.StateWithdrawn, model.StateSynced,
}

// Service is one service of one source.
type Service struct {
	ID string `json:"id"`
	// Namespace is empty for the default one.
	Namespace string `json:"namespace,omitempty"`
	// Node is set for a service without an agent.
	Node     string      `json:"node,omitempty"`
	Name     string      `json:"name"`
	Source   string      `json:"source"`
	Origin   string      `json:"origin,omitempty"`
	Provider string      `json:"provider"`
	State    model.State `json:"state"`
	Reason   string      `json:"reason,omitempty"`
	Since    time.Time   `json:"since"`
	// Outdated is set on a service of the gateway that the hooks would now treat differently.
	Outdated bool `json:"outdated,omitempty"`
	// Condition is the one word that counts it: its state, or what that would hide.
	Condition Condition `json:"condition"`
	// ConditionSince is when that began. Since is of the state.
	ConditionSince time.Time `json:"condition_since,omitzero"`
	// Warnings are those of its decision, which include what the modes warn and ratchet let pass.
	Warnings []string `json:"warnings,omitempty"`
	// NodeAddress is where it is reached, if it has no address of its own.
	NodeAddress string `json:"node_address,omitempty"`
	// Holder says whose registration has its ID, if that is not its own.
	Holder string `json:"holder,omitempty"`
	// AdmittedName is the name that hooks gave it, or under which it is registered, if that is not Name.
	AdmittedName string `json:"admitted_name,omitempty"`
	// Unread says why its source cannot tell what it declares now. No edit is in force meanwhile.
	Unread string `json:"unread,omitempty"`

	// Health and the checks are set while the provider holds the service. Health is the worst of all three lists, or [Unknown].
	Health        model.Health `json:"health,omitempty"`
	Checks        []Check      `json:"checks,omitempty"`
	NodeChecks    []Check      `json:"node_checks,omitempty"`
	SidecarChecks []Check      `json:"sidecar_checks,omitempty"`
	// Probes are those that this process runs for it.
	Probes []Probe `json:"probes,omitempty"`
	// Recovered is set if the gateway has lost the submission, and has in its place what hooks once made of it.
	Recovered bool `json:"recovered,omitempty"`

	// WithDetail sets these. They hold no secrets.
	Submitted  *model.Service  `json:"submitted,omitempty"`
	Decision   *model.Decision `json:"decision,omitempty"`
	Registered *model.Service  `json:"registered,omitempty"`
	Caller     *model.Caller   `json:"caller,omitempty"`

	entry       *model.Entry
	decision    *model.Decision
	registered  *model.Service
	caller      *model.Caller
	unconfirmed bool
	changes     changes
}

// NewService describes a service. observed is what has its ID in a provider, which may be nothing.
func NewService(s model.Status, observed model.Observation) Service {
	service := Service{
		ID: s.ID, Namespace: s.Namespace, Node: s.Node, Source: s.Source, Provider: s.Provider, State: s.State, Reason: redact.Text(s.Reason), Since: s.Since, Outdated: s.Outdated,
		Probes: probesOf(s.Probes), entry: s.Entry, decision: s.Decision, caller: s.Caller, unconfirmed: s.Unconfirmed,
		changes: changes{unread: s.UnconfirmedChanged, probes: s.Probes},
	}
	if s.Decision != nil {
		for _, warning := range s.Decision.Warnings {
			service.Warnings = append(service.Warnings, redact.Text(warning.String()))
		}
	}
	if _, source := observed.Service.Owner(); source == s.Source {
		service.changes.health = [3]time.Time{observed.HealthSince, observed.NodeHealthSince}
		service.Name, service.Health, service.Checks, service.registered = observed.Service.Name, observed.Health(), Checks(observed.Checks), &observed.Service
		service.NodeChecks = service.countChecks(observed.NodeChecks)
		if s.State == model.StateSynced && s.Node == "" {
			service.State, service.Reason = observed.State, redact.Text(observed.Reason) // the gateway does not read the catalog
		}
	}
	if e := s.Entry; e != nil {
		service.Name, service.Origin = e.Service.Name, e.Place()
	}
	return service
}

// Label is the ID as people see and give it, after any node, and its namespace unless that is the default one.
func (s Service) Label() string { return model.NewScopedID(s.Namespace, s.ID).On(s.Node).String() }

// Surroundings are what else bears on a service.
type Surroundings struct {
	// Written is what the gateway last gave the provider, or nil.
	Written *model.Service
	// Holder is that of [Service].
	Holder string
	// Sidecar is what has the ID of the service's sidecar.
	Sidecar model.Observation
	// Source and Provider are zero if this process has none of that name.
	Source   Source
	Provider Provider
}

// In completes a service.
func (s Service) In(around Surroundings) Service {
	proxy, key := around.Sidecar.Service.Proxy, model.NewKey(s.Node, s.Namespace, s.ID)
	if s.registered != nil && proxy != nil && key.With(proxy.DestinationServiceID) == key {
		s.SidecarChecks = s.countChecks(around.Sidecar.Checks)
		s.changes.health[2] = around.Sidecar.HealthSince
	}
	s.registered = cmp.Or(around.Written, s.registered)
	if s.registered != nil && around.Provider.isSilent() {
		s.Health = Unknown
		if s.Source == model.GatewaySource && s.State == model.StateSynced && around.Provider.Error != "" { // as the engine says of its own
			s.State, s.Reason = model.StatePending, "waiting for "+s.Provider
			s.Since = slices.MaxFunc([]time.Time{s.Since, around.Provider.Synced}, time.Time.Compare)
		}
	}
	for _, version := range s.versions() {
		if version.Name != s.Name {
			s.AdmittedName = version.Name
		}
	}
	s.Unread = s.whyUnread(around.Source)
	s.Holder, s.NodeAddress = around.Holder, s.nodeAddress(around.Provider)
	s.Condition = s.condition()
	s.ConditionSince = s.conditionSince(around)
	return s
}

// versions are those that are known of the submitted, the admitted and the registered one. They hold secrets.
func (s Service) versions() []*model.Service {
	versions := make([]*model.Service, 0, 3)
	if s.entry != nil {
		versions = append(versions, &s.entry.Service)
	}
	if s.decision != nil {
		versions = append(versions, &s.decision.Service)
	}
	if s.registered != nil {
		versions = append(versions, s.registered)
	}
	return versions
}

// whyUnread is empty if the source has declared or withdrawn the service.
func (s Service) whyUnread(source Source) string {
	switch {
	case s.unconfirmed:
		if i := slices.IndexFunc(source.problems, func(p model.Problem) bool { return p.Origin == s.entry.Origin }); i >= 0 {
			return "the edit is not in force: " + source.problems[i].String()
		}
		return "its source cannot be read in full, so what it last declared stays in force"
	case s.State != model.StateWithdrawn || !source.isPartial:
		return ""
	case len(source.problems) == 0:
		return "it stays as it is registered, since its source has not been read in full"
	}
	// Which file declared it is not stored, so one that is named after it is the best guess.
	guess := max(0, slices.IndexFunc(source.problems, func(p model.Problem) bool {
		name := strings.TrimSuffix(filepath.Base(p.Origin), filepath.Ext(p.Origin))
		return strings.EqualFold(name, s.ID) || strings.EqualFold(name, s.Name)
	}))
	return "it stays as it is registered, and may be declared by an edit that is not in force: " + source.problems[guess].String()
}

// WithDetail returns s with its versions, its decision, its caller, and the output of the checks that do not pass.
func (s Service) WithDetail() Service {
	s.Caller = s.caller
	s.Checks, s.NodeChecks, s.SidecarChecks = withOutput(s.Checks), withOutput(s.NodeChecks), withOutput(s.SidecarChecks)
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

// ReasonShown is the reason, with the node's address where the service has none.
func (s Service) ReasonShown() string { return s.withNodeAddress(s.Reason) }

// Note gives the reasons for a service's state and for its health.
func (s Service) Note() string {
	reason := s.ReasonShown()
	if s.Outdated {
		reason = "outdated: " + reason
	} else if s.Unread != "" && s.State == model.StateWithdrawn && !strings.HasPrefix(reason, "OLD TOKEN") {
		reason = "" // Unread says the same, and better
	}
	notes := slices.DeleteFunc([]string{reason, s.healthNote(), s.Unread}, func(note string) bool { return note == "" })
	return strings.Join(notes, "; ")
}

// WarningLine is the start of the first warning, and how many others there are. It is empty without any.
func (s Service) WarningLine() string {
	const longest = 120
	if len(s.Warnings) == 0 {
		return ""
	}
	line := strings.Join(strings.Fields(s.Warnings[0]), " ")
	if runes := []rune(line); len(runes) > longest {
		line = string(runes[:longest]) + "…"
	}
	if len(s.Warnings) > 1 {
		return fmt.Sprintf("warning 1 of %d: %s", len(s.Warnings), line)
	}
	return "warning: " + line
}

// CallerSummary says who submitted it through the gateway. It needs the detail.
func (s Service) CallerSummary() string {
	c := s.Caller
	if c == nil {
		return ""
	}
	var parts []string
	add := func(label string, values ...string) {
		if text := strings.Join(values, ", "); text != "" {
			parts = append(parts, label+" "+text)
		}
	}
	add("listener", c.Listener)
	add("address", c.Address)
	if c.UID != nil {
		add("uid", strconv.Itoa(*c.UID))
	}
	if c.Certificate != nil {
		add("certificate", c.Certificate.Name)
	}
	if t := c.Token; t != nil {
		add("token accessor", t.AccessorID)
		add("auth method", t.AuthMethod)
		add("roles", t.Roles...)
		add("policies", t.Policies...)
		add("service identities", t.ServiceIdentities...)
		add("node identities", t.NodeIdentities...)
		var templated []string
		for _, policy := range t.TemplatedPolicies {
			templated = append(templated, strings.TrimSpace(policy.Template+" "+policy.Name))
		}
		add("templated policies", templated...)
	}
	return strings.Join(parts, "; ")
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
	model.Message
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
		add("rejected check", model.Message{Hook: r.Hook, Message: r.ID + ": " + r.Reason})
	}
	add("warning", d.Warnings...)
	add("dry run", d.DryRun...)
	add("exempt", d.Exemptions...)
	for _, c := range d.Claims {
		if !c.Lost {
			add("claims", model.Message{Hook: c.Hook, Message: claims.Name(c)})
		}
	}
	return remarks
}
