package model

import (
	"context"
	"fmt"
)

// ErrStale is a refusal by a [Catalog] of a change that was planned on what has changed since.
var ErrStale = fmt.Errorf("%w: the catalog has changed since it was read", ErrRefused)

// A Catalog is a registry of many nodes that have no agent, with conditional writes. Its entries
// name their [Entry.Node]. It must be safe for concurrent use, and gets many commits at once.
type Catalog interface {
	// Environment is as for a [Provider]. Of the node, only the datacenter counts.
	Environment(ctx context.Context) (Environment, error)
	// List returns every node. The caller must not change the result.
	List(ctx context.Context) (CatalogListing, error)
	// Get returns a node with only one service, if it has it, and the checks of that. It may
	// answer from memory, unless a commit on that node has failed since it was read.
	Get(ctx context.Context, node string, service Ref) (CatalogNode, error)
	// Commit makes a change. Its errors are those of a [Provider], and [ErrStale].
	Commit(ctx context.Context, change CatalogChange) error
}

// CatalogListing is what a [Catalog] holds.
type CatalogListing struct {
	Nodes []CatalogNode
	// Leads is nil unless processes elect the writer of each source. It is then true for the sources that this one writes.
	Leads map[string]bool
	// Terms has the sources that this process leads.
	Terms map[string]Term
}

// Term is how far the elected leader of a source may trust its files.
type Term struct {
	// Waits says why it does not write yet, as the rest of a sentence about it.
	Waits string
	// AgreedAt is set while every process has its files. It is the revision at which those came into force.
	AgreedAt uint64
}

// CatalogNode is a node with its services. One that has an agent comes without them.
type CatalogNode struct {
	Node     Node
	HasAgent bool
	Services []CatalogService
	Checks   []CheckState
}

// CatalogService is a service without its checks. Its revision changes whenever it does.
type CatalogService struct {
	Service  Service
	Revision uint64
}

// CatalogChange is a change to one service.
type CatalogChange struct {
	// Source is whose service it is.
	Source string
	// Node is created if need be, and gets the address and the meta that are set here. Its other
	// meta stays. An address is replaced only if it is ListedAddress.
	Node          Node
	ListedAddress string
	// Ref names the service, which must still have the Revision. That is zero for none.
	Ref      Ref
	Revision uint64
	// Service is written with its checks, and nil removes it. Other checks stay, and one that is replaced keeps its status.
	Service *Service
	// DropChecks are removed. TakeChecks may be taken from other services.
	DropChecks, TakeChecks []string
}
