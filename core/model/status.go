package model

import (
	"strings"
	"time"
)

// State is where a service stands.
type State string

// The states of a service.
const (
	// StateSynced: the provider holds the admitted service.
	StateSynced State = "synced"
	// StatePending: it waits for a decision, a write or the provider.
	StatePending State = "pending"
	// StateDenied: a hook denied it, and it is not registered.
	StateDenied State = "denied"
	// StateRetained: it is no longer allowed, and stays registered as it was.
	StateRetained State = "retained"
	// StateHeld: the gateway told its client 200, and it is not registered.
	StateHeld State = "held"
	// StateConflict: one of its IDs has another holder.
	StateConflict State = "conflict"
	// StateFailing: it is invalid, a hook or a write failed, or the catalog does not follow.
	StateFailing State = "failing"
	// StateWithdrawn: its source no longer declares it, and it is still registered.
	StateWithdrawn State = "withdrawn"
	// StateOrphaned: it has our owner's mark and a source that this engine does not run.
	StateOrphaned State = "orphaned"
	// StateGone: the engine has forgotten it. Only observers see this state.
	StateGone State = "gone"
)

// IsRefused reports whether hooks have refused the service's last submission.
func (s State) IsRefused() bool { return s == StateDenied || s == StateRetained || s == StateHeld }

// IsFailing reports whether something other than a refusal keeps the submission from being registered.
func (s State) IsFailing() bool { return s == StateFailing || s == StateConflict }

// Status is the state of one service of one source.
type Status struct {
	ID string
	// Namespace is empty for the default one.
	Namespace string
	// Node is in lower case, and set only in a [Catalog].
	Node     string
	Source   string
	Provider string
	State    State
	Reason   string
	// Outdated is set on a service of the gateway that the hooks would now treat differently.
	// Only its client can register it again.
	Outdated bool
	// Since is when State was entered.
	Since time.Time
	// Entry is what the source submitted, or nil if it no longer declares the service.
	Entry *Entry
	// Unconfirmed is set if Entry is from an earlier snapshot: the last one lacks it, and may be incomplete.
	Unconfirmed bool
	// UnconfirmedChanged is when Unconfirmed last changed, or zero.
	UnconfirmedChanged time.Time
	// Caller is who submitted Entry through the gateway, if that is known.
	Caller *Caller
	// Decision is nil until Entry has been judged.
	Decision *Decision
	// Probes are those that run for it. Observers get none.
	Probes []ProbeStatus
	// Registered are the definitions behind the checks that the provider holds
	// for the service now, as far as they are known. It is set only for an entry
	// with an executor, a restarter or a node.
	Registered []Check
	// RegisteredIn is that provider. It is the old one until a move has succeeded.
	RegisteredIn string
}

// SourceStatus is the health of a source.
type SourceStatus struct {
	SourceInfo
	// Reported is when the source last published, or zero.
	Reported time.Time
	// Complete is false while the source's withdrawals are not acted on.
	Complete bool
	Problems []Problem
	Skipped  []Skipped
	// BrakedUntil holds back every withdrawal, after many at once.
	BrakedUntil time.Time
}

// ProviderStatus is the health of a provider.
type ProviderStatus struct {
	Name        string
	Environment Environment
	// Listed is when the provider was last read in full, or zero.
	Listed time.Time
	// Err is why it cannot be read now.
	Err error
	// CatalogErr is why the catalog of a [CatalogProvider] could not be read when that was last tried.
	CatalogErr error
	// CatalogTried is when that was, or zero.
	CatalogTried time.Time
}

// Observation is what a provider was last seen to hold under one ID.
type Observation struct {
	Provider string
	// Node is in lower case, and set only in a [Catalog].
	Node    string
	Service Service
	Checks  []CheckState
	// NodeChecks are those of its node, maintenance mode among them. The caller must not change them.
	NodeChecks []CheckState
	// HealthSince and NodeHealthSince are when Checks and NodeChecks were last seen to change their worst status or
	// their maintenance mode. They are zero for checks that have only been seen to pass.
	HealthSince, NodeHealthSince time.Time
	// State is [StateSynced] unless the catalog is known not to have followed the
	// provider, or cannot be read. Reason then says which.
	State  State
	Reason string
}

// Health is the worst status among the service's own checks.
func (o Observation) Health() Health {
	health := Passing
	for _, c := range o.Checks {
		if c.Status == Warning {
			health = Warning
		} else if c.Status != Passing {
			return Critical
		}
	}
	return health
}

// IsMaintenance reports whether the check stands for the maintenance mode of a service or a node.
func (c CheckState) IsMaintenance() bool {
	return c.ID == "_node_maintenance" || strings.HasPrefix(c.ID, "_service_maintenance:")
}

// Op is a kind of write.
type Op string

// The kinds of write.
const (
	OpRegister   Op = "register"
	OpUpdate     Op = "update"
	OpDeregister Op = "deregister"
)

// Action is a write to one service, with its checks and sidecar.
type Action struct {
	Op Op     `json:"op"`
	ID string `json:"id"`
	// Namespace is empty for the default one.
	Namespace string `json:"namespace,omitempty"`
	// Node is in lower case, and set only in a [Catalog].
	Node     string `json:"node,omitempty"`
	Provider string `json:"provider"`
	// Changes are the differences that an update removes.
	Changes []Change `json:"changes,omitempty"`
	// Error is set if the write was tried and failed.
	Error string `json:"error,omitempty"`
	// Unsure is set with an Error after which the provider may have the write all the same.
	Unsure bool `json:"-"`
	// Drift is set if the write repairs an edit made by someone else.
	Drift bool `json:"-"`
}

// Report is an engine's view at one moment, in a stable order.
type Report struct {
	Services  []Status
	Sources   []SourceStatus
	Providers []ProviderStatus
	// Actions are the writes of Engine.Plan or Engine.Apply.
	Actions []Action
}

// Observer receives an engine's events. Any field may be nil. The functions are
// called one at a time, in order; they must return quickly and not call the engine.
type Observer struct {
	// Decision reports every judgement, including repeated ones.
	Decision func(source SourceInfo, decision Decision)
	// Status reports a change to any field of a service's status.
	Status func(Status)
	// Write reports a finished write.
	Write func(action Action, took time.Duration)
	// Sync reports an attempt to read a provider in full.
	Sync func(provider ProviderStatus, took time.Duration)
	// Health reports that a listing has found one of the owner's services in other health than the last one did.
	Health func(now Observation, before Health)
	// Progress reports how many of the known writes Engine.Apply has done.
	Progress func(done, total int)
}
