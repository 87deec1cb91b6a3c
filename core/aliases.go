//nolint:revive // Package model documents each name; the comments here head groups.
package core

import "github.com/policy-registrar/registrar/core/model"

// Service and its parts.
type (
	Service          = model.Service
	NamedPort        = model.NamedPort
	TaggedAddress    = model.TaggedAddress
	Weights          = model.Weights
	Locality         = model.Locality
	Secret           = model.Secret
	Check            = model.Check
	CheckType        = model.CheckType
	Health           = model.Health
	Connect          = model.Connect
	Proxy            = model.Proxy
	Upstream         = model.Upstream
	MeshGateway      = model.MeshGateway
	Expose           = model.Expose
	ExposePath       = model.ExposePath
	TransparentProxy = model.TransparentProxy
	AccessLogs       = model.AccessLogs
	EnvoyExtension   = model.EnvoyExtension
	AI               = model.AI
)

// Source and what it declares.
type (
	Source        = model.Source
	SourceInfo    = model.SourceInfo
	Snapshot      = model.Snapshot
	Entry         = model.Entry
	Executor      = model.Executor
	Restarter     = model.Restarter
	RestartPolicy = model.RestartPolicy
	Problem       = model.Problem
)

// Admitter and its decisions.
type (
	Admitter      = model.Admitter
	Request       = model.Request
	RequestSource = model.RequestSource
	Environment   = model.Environment
	Node          = model.Node
	Verdict       = model.Verdict
	Decision      = model.Decision
	Message       = model.Message
	RejectedCheck = model.RejectedCheck
	Change        = model.Change
)

// Probe and its results.
type (
	Probe        = model.Probe
	ProbeResult  = model.ProbeResult
	ProbeResults = model.ProbeResults
	ProbeStatus  = model.ProbeStatus
)

// Provider and what it lists.
type (
	Provider       = model.Provider
	HealthProvider = model.HealthProvider
	Ref            = model.Ref
	Listing        = model.Listing
	CheckState     = model.CheckState
)

// State and the rest of what an engine reports.
type (
	State          = model.State
	Status         = model.Status
	ProviderStatus = model.ProviderStatus
	Op             = model.Op
	Action         = model.Action
	Observer       = model.Observer
)

// The check types of Consul, and the statuses of a check.
const (
	CheckHTTP      = model.CheckHTTP
	CheckTCP       = model.CheckTCP
	CheckUDP       = model.CheckUDP
	CheckGRPC      = model.CheckGRPC
	CheckH2Ping    = model.CheckH2Ping
	CheckTTL       = model.CheckTTL
	CheckScript    = model.CheckScript
	CheckDocker    = model.CheckDocker
	CheckAlias     = model.CheckAlias
	CheckOSService = model.CheckOSService
	Passing        = model.Passing
	Warning        = model.Warning
	Critical       = model.Critical
)

// The verdicts, the states of a service, and the kinds of write.
const (
	Allow          = model.Allow
	Deny           = model.Deny
	Error          = model.Error
	StateSynced    = model.StateSynced
	StatePending   = model.StatePending
	StateDenied    = model.StateDenied
	StateRetained  = model.StateRetained
	StateHeld      = model.StateHeld
	StateConflict  = model.StateConflict
	StateFailing   = model.StateFailing
	StateWithdrawn = model.StateWithdrawn
	StateOrphaned  = model.StateOrphaned
	StateGone      = model.StateGone
	OpRegister     = model.OpRegister
	OpUpdate       = model.OpUpdate
	OpDeregister   = model.OpDeregister
)

// DefaultProvider is the provider of an entry that names none.
const DefaultProvider = model.DefaultProvider

// A provider's errors wrap one of these when it knows that a write had no effect.
var (
	ErrUnavailable = model.ErrUnavailable
	ErrRefused     = model.ErrRefused
)
