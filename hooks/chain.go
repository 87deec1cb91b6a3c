package hooks

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// Options configure a [Chain].
type Options struct {
	Hooks      []Hook
	Exemptions []Exemption
	// Probes are run by the engine that the chain admits for.
	Probes []model.Probe
	Limits Limits
	// Called, if set, gets every call to a hook as it ends, from many goroutines.
	Called func(Step)
}

// Chain is a fixed set of hooks. It is safe for concurrent use.
type Chain struct {
	// labelNames is [model.Decision.LabelNames].
	labelNames []string

	hooks      []Hook
	exemptions []exemption
	probes     []probe
	limits     Limits
	digest     string
	called     func(Step)
	// id stands in for the digest of a hook that has none.
	id string
}

// NewChain checks the options and puts the hooks in order: by Order, then
// those that are late last, then plugins before policies, then by name.
func NewChain(opts Options) (*Chain, error) {
	c := &Chain{limits: opts.Limits, called: opts.Called, id: rand.Text()}
	known := map[string]bool{}
	for _, h := range opts.Hooks {
		h.Mode, h.Timeout = cmp.Or(h.Mode, Enforce), cmp.Or(h.Timeout, DefaultTimeout)
		if known[h.Name] {
			return nil, fmt.Errorf("two hooks are named %q", h.Name)
		}
		known[h.Name] = true
		if err := h.check(); err != nil {
			return nil, fmt.Errorf("hook %q: %w", h.Name, err)
		}
		if h.Mode != Off {
			c.hooks = append(c.hooks, h)
		}
	}
	slices.SortFunc(c.hooks, func(a, b Hook) int {
		return cmp.Or(cmp.Compare(a.Order, b.Order), cmp.Compare(a.lateness(), b.lateness()), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})

	sum := sha256.New()
	for _, h := range c.hooks {
		_, _ = fmt.Fprintf(sum, "%q %q %q %d %#v\n", h.Name, h.Digest, h.Mode, h.Timeout, h.MayChange)
		if h.Kind != Policy && h.RunsWithoutNode {
			_, _ = fmt.Fprintln(sum, "runs without the node")
		}
		if !h.Baseline.isEmpty() {
			sum.Write(h.Baseline.digest[:])
		}
	}
	for _, e := range opts.Exemptions {
		if !known[e.Hook] {
			return nil, fmt.Errorf("exemption from %q: no hook has that name", e.Hook)
		}
		compiled, err := compileExemption(e)
		if err != nil {
			return nil, fmt.Errorf("exemption from %q: %w", e.Hook, err)
		}
		c.exemptions = append(c.exemptions, compiled)
		_, _ = fmt.Fprintf(sum, "%q %q %q %d\n", e.Hook, e.Services, e.Reason, e.Expires.Unix())
		for _, message := range e.Messages {
			_, _ = fmt.Fprintf(sum, "%q\n", message)
		}
	}
	for _, p := range opts.Probes {
		compiled, err := compileProbe(p)
		if err != nil {
			return nil, fmt.Errorf("probe %q: %w", p.Name, err)
		}
		c.probes = append(c.probes, compiled)
		p.Dir = "" // a digest is the same wherever the configuration is
		sum.Write(jsontree.Raw(p))
	}
	c.digest = fmt.Sprintf("%x", sum.Sum(nil)[:8])
	for _, h := range c.hooks {
		c.labelNames = append(c.labelNames, h.LabelNames...)
	}
	slices.Sort(c.labelNames)
	return c, nil
}

func (h Hook) lateness() int {
	if h.IsLate {
		return 1
	}
	return 0
}

func (h Hook) check() error {
	if err := h.Mode.Check(); err != nil {
		return err
	}
	switch {
	case h.Name == "":
		return errors.New("it needs a name")
	case h.Mutator == nil && h.Validator == nil && h.Mode != Off:
		return errors.New("it neither mutates nor validates")
	case h.Timeout < 0:
		return fmt.Errorf("timeout %s is negative", h.Timeout)
	}
	return checkMayChange(h.MayChange)
}

// Hooks returns the hooks that are on, in order.
func (c *Chain) Hooks() []Hook { return slices.Clone(c.hooks) }

// Digest identifies the hooks in force with their settings and exemptions.
func (c *Chain) Digest() string { return c.digest }

// Admit implements [model.Admitter].
func (c *Chain) Admit(ctx context.Context, req model.Request) model.Decision {
	return (&admission{chain: c}).runWithProbes(ctx, req).decision
}

// Validate judges a service as it stands: no hook mutates it, and it is not
// held to the rules for new registrations.
func (c *Chain) Validate(ctx context.Context, req model.Request) model.Decision {
	return (&admission{chain: c, validateOnly: true}).run(ctx, req).decision
}

// Explain is Admit with a record of every call to a hook. With results of probes, they are the calls that had those.
func (c *Chain) Explain(ctx context.Context, req model.Request) (model.Decision, []Step) {
	a := (&admission{chain: c, tracing: true}).runWithProbes(ctx, req)
	return a.decision, a.steps
}

// Phase is one of the two passes over the hooks.
type Phase string

// The phases, in the order in which they run.
const (
	Mutate   Phase = "mutate"
	Validate Phase = "validate"
)

// Step is one call to a hook. Secrets in its messages and changes are redacted.
type Step struct {
	Hook  string
	Mode  Mode
	Phase Phase
	// Input is the request as the hook saw it. It is not redacted.
	Input   model.Request
	Changes []model.Change
	// Validation has as warnings what the mode [Ratchet] tolerates.
	Validation Validation
	Err        error
	// Printed is the hook's debugging output. Only [Chain.Explain] collects it.
	Printed []string
	Took    time.Duration
}
