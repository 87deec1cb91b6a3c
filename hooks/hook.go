// Package hooks runs services through a chain of policies and plugins.
//
// Every [Hook] mutates once, in order; then every hook validates the result.
// A [Chain] is a [core.Admitter].
package hooks

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

// A Mutator edits services. It must be safe for concurrent use, return when ctx
// ends, and answer from its input alone. A call that goes on is abandoned, and while
// it runs the hook is not asked about the same input, nor at all after four such calls.
type Mutator interface {
	Mutate(ctx context.Context, in *Input) (Mutation, error)
}

// A Validator judges services, under the same contract as a [Mutator].
type Validator interface {
	Validate(ctx context.Context, in *Input) (Validation, error)
}

// Kind says what implements a hook. At equal order, plugins run before policies.
type Kind string

// The kinds of hook.
const (
	Plugin Kind = "plugin"
	Policy Kind = "policy"
)

// Mode says how much of a hook's answer takes effect.
type Mode string

// The modes of a hook.
const (
	// Enforce applies the whole answer. It is the default.
	Enforce Mode = "enforce"
	// Ratchet enforces, but turns a denial or a rejected check into a warning if it is known for
	// the service's name: from the hook's [Baseline], or from a [model.Precedent].
	Ratchet Mode = "ratchet"
	// Warn keeps the edits, and turns denials and rejected checks into warnings.
	Warn Mode = "warn"
	// DryRun only records what the hook would have done.
	DryRun Mode = "dryrun"
	// Off skips the hook.
	Off Mode = "off"
)

// Check returns an error unless m is one of the modes.
func (m Mode) Check() error {
	if !slices.Contains([]Mode{Enforce, Ratchet, Warn, DryRun, Off}, m) {
		return fmt.Errorf("mode %q is not one of enforce, ratchet, warn, dryrun, off", m)
	}
	return nil
}

// Enforces reports whether a hook in this mode can deny a service or reject a check.
func (m Mode) Enforces() bool { return m == Enforce || m == Ratchet }

// DefaultTimeout bounds one call to a hook that sets no timeout.
const DefaultTimeout = time.Second

// Hook is one link of a chain. It has a Mutator, a Validator or both.
type Hook struct {
	Name string
	Kind Kind
	// Digest identifies the hook's code and parameters. It must change whenever its answers may.
	Digest string
	// Prepare, unless nil, does before each call what must not count towards its timeout, and bounds its own time.
	// The call gets the context that it returns. release is called once, perhaps while an abandoned call still runs.
	Prepare func(context.Context) (_ context.Context, release func(), _ error)
	// Params is the JSON object that the hook sees as input.params, for showing it.
	Params    json.RawMessage
	Mutator   Mutator
	Validator Validator
	// IsLate puts the hook after the others of its Order.
	IsLate bool
	// NeverClaims spares the Validator the calls that only ask what a registered service claims, and those about
	// services that are exempt from it. It is not for a hook with firm or unwaivable denials.
	NeverClaims bool
	// EditsExempt has the hook edit and validate even a service that is exempt from it, so that the service cannot choose its own team.
	EditsExempt bool
	// ReadsOnlyListing promises that the catalog shows all that the hook reads: no definition of a check, caller, source or previous version.
	ReadsOnlyListing bool
	// LabelNames are the labels of a container that the hook is known to read. A recorded request has the values of no others.
	LabelNames []string
	// Baseline may be nil.
	Baseline *Baseline

	Settings
}

// Settings are an operator's choices for one hook.
type Settings struct {
	Mode Mode
	// Order places the hook in the chain; lower runs first.
	Order   int
	Timeout time.Duration
	// MayChange, unless nil, lists the fields that the hook may edit: "tags", or
	// with a key, "meta.team".
	MayChange []string
	// RunsWithoutNode has the hook asked even while the environment has a Refusal: it reads neither the node nor the version, or
	// fails by itself where it would, as a policy does. Any other hook then fails without being asked.
	RunsWithoutNode bool
}
