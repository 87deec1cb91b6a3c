package model

import (
	"context"
	"errors"
)

// DefaultProvider is the provider of an [Entry] that names none.
const DefaultProvider = "consul"

// A provider's errors wrap one of these when it knows that a write had no
// effect. After any other error the result is unknown, and the write is repeated.
var (
	ErrUnavailable = errors.New("unavailable")
	ErrRefused     = errors.New("refused")
)

// A Provider is a registry that behaves as a Consul agent does. It must be safe
// for concurrent use.
type Provider interface {
	// Environment describes the registry. It is called before each List, and
	// returns what it last knew together with any error.
	Environment(ctx context.Context) (Environment, error)
	// List returns every service and check that the provider's credentials can see.
	List(ctx context.Context) (Listing, error)
	// Get returns one service and its checks, or an empty listing.
	Get(ctx context.Context, ref Ref) (Listing, error)

	// Register adds or replaces a service, its sidecar and the given checks. Other
	// checks stay, and a check that is replaced keeps its status.
	Register(ctx context.Context, service Service) error
	// RegisterCheck adds or replaces one check of a service.
	RegisterCheck(ctx context.Context, service Ref, check Check) error
	// Deregister removes a service with its checks and sidecar. An absent one is no error.
	Deregister(ctx context.Context, service Ref) error
	// DeregisterCheck removes one check. An absent one is no error.
	DeregisterCheck(ctx context.Context, service Ref, checkID string) error
}

// A HealthProvider is a [Provider] that script checks and restarts can work with.
type HealthProvider interface {
	// Checks returns the state of every check.
	Checks(ctx context.Context) ([]CheckState, error)
	// Heartbeat sets the status of a TTL check.
	Heartbeat(ctx context.Context, service Ref, checkID string, status Health, output string) error
}

// A CatalogProvider is a [Provider] that passes its services on to a catalog, which
// may refuse them. Engine.Run does not call a service synced while the two differ.
type CatalogProvider interface {
	// Published returns what the catalog has from this provider. The error wraps
	// [errors.ErrUnsupported] if the provider's credentials cannot tell.
	Published(ctx context.Context) (Listing, error)
	// Retract removes from the catalog a check, or if checkID is empty a service,
	// that the provider no longer holds.
	Retract(ctx context.Context, service Ref, checkID string) error
}

// A RetaggingProvider is a [CatalogProvider] that can have the catalog's checks follow the tags of their service.
type RetaggingProvider interface {
	// RetagChecks leaves the provider's own checks, and so their timers, as they are.
	RetagChecks(ctx context.Context, service Ref) error
}

// Ref names a service in a provider.
type Ref struct {
	ID        string
	Namespace string
	Partition string
	// Token, if set, is used in place of the provider's own.
	Token Secret
}

// Listing is what a provider holds. Services come without checks, and sidecars
// as services of their own.
type Listing struct {
	Services []Service
	Checks   []CheckState
}

// CheckState is what can be read back of a check.
type CheckState struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// ServiceID is empty for a check of the node.
	ServiceID string `json:"service_id"`
	// Namespace is that of its service. A provider that has namespaces must set it.
	Namespace string `json:"namespace,omitempty"`
	// Type is empty if the provider does not tell.
	Type   CheckType `json:"type,omitempty"`
	Notes  string    `json:"notes,omitempty"`
	Status Health    `json:"status"`
	Output string    `json:"output,omitempty"`
	// Definition is the [Check.CatalogDefinition] of what a [Catalog] holds for consul-esm to run, or empty for nothing.
	Definition string `json:"-"`
}
