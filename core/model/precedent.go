package model

import (
	"context"
	"time"
)

// Violation is a denial, or a rejected check, as it is compared among the instances of one service.
type Violation struct {
	// Service is the name after edits. A sidecar has its own.
	Service, Namespace, Hook string
	// Message has placeholders, such as <id>, for what differs from one instance to the next.
	Message string
	// Mode is the hook's.
	Mode      string
	KnownFrom KnownFrom
}

// KnownFrom says why the mode ratchet tolerates a violation. It is empty if it does not.
type KnownFrom string

// The ways in which a violation is known.
const (
	FromBaseline KnownFrom = "baseline"
	// FromUnseen: the catalog cannot show it, and the baseline was written from the catalog alone.
	FromUnseen    KnownFrom = "unseen"
	FromPrecedent KnownFrom = "precedent"
)

// Waiver is a message that an exemption has hidden. Reason and Expires are the exemption's.
type Waiver struct {
	Hook, Message, Reason string
	Expires               time.Time
	// Sidecar is set if it is about the service's sidecar.
	Sidecar bool
}

// Precedent is a service that runs or ran. The mode ratchet tolerates what today's hooks find in one of the same name.
type Precedent struct {
	Request
	// Listed is set if the request is only what Consul shows: it has no caller, and only those checks whose definitions can be read.
	Listed bool
	// Edited is set if the request's service has passed hooks already.
	Edited bool
	// Checks are those that are registered, the sidecar's too. If nil, they are those of the request.
	Checks []CheckState
	// Labelled are versions whose labels a submission has been registered with. They stand for the results of its probes, which are not kept.
	Labelled []Service
}

// A PrecedentFinder returns the precedents that have one of some names, before or after edits.
type PrecedentFinder func(ctx context.Context, namespace string, names []string) ([]Precedent, error)
